//! Recordings whose every answer is known, written as a script of who did what and when.

use std::collections::HashMap;

use softstep_profile::file::event::*;
use softstep_profile::file::{Encoder, FLUSH_BYTES};

const MS: u64 = 1_000_000;
pub const MIB: u64 = 1 << 20;

/// Names that would act on a page, a terminal or a line-based format if they could.
pub const HOSTILE_NAMES: [&str; 7] = [
    "</script><img src=x onerror=\"window.owned=1\">",
    "semi;colon",
    "quote\"s 'and' \\ & ]]> <!--",
    "escape\x1b[31m\u{9b}\u{202e}\u{ffff}",
    "new\nline 7",
    "# @@script@@",
    "größe 12",
];

pub struct Script {
    encoder: Encoder,
    blocks: Vec<u8>,
    ids: HashMap<String, u64>,
    next_id: u64,
    end_ms: u64,
}

impl Script {
    pub fn new(command: &str, mode: Mode) -> Self {
        let id = command.bytes().fold(0u128, |id, byte| id.wrapping_mul(131) ^ u128::from(byte));
        let mut encoder = Encoder::new(id, 0);
        encoder.push(&Event::Begin(Begin {
            command: words(command),
            host: "test".into(),
            unix_time_ns: 1_700_000_000_000 * MS,
            clock: Some(Clock::Perf),
            ..Begin::default()
        }));
        encoder.push(&Event::Measure(Measure::time(mode, MS)));
        Self { encoder, blocks: Vec::new(), ids: HashMap::new(), next_id: 1_000_000, end_ms: 0 }
    }

    pub fn push(&mut self, event: Event) {
        self.encoder.push(&event);
        if self.encoder.pending_bytes() > FLUSH_BYTES {
            self.blocks.extend(self.encoder.take_blocks().1);
        }
    }

    /// A process, whose first image and main thread also have its pid for their ids.
    pub fn process(
        &mut self,
        pid: u64,
        parent: u64,
        command: &str,
        life_ms: (u64, u64),
        end: Ending,
    ) {
        self.end_ms = self.end_ms.max(life_ms.1);
        self.push(Event::Process(Process {
            id: pid,
            pid: pid as u32,
            namespace: 0,
            parent: Some(parent).filter(|&parent| parent != 0),
            parent_pid: parent as u32,
            start_ns: life_ms.0 * MS,
            end_ns: Some(life_ms.1 * MS),
            ending: Some(end),
            cpu_ns: None,
            peak_resident_bytes: None,
        }));
        self.image(pid, pid, command, life_ms.0, None);
    }

    /// An image, and its main thread with the same id.
    pub fn image(&mut self, id: u64, pid: u64, command: &str, at_ms: u64, why: Option<Unfollowed>) {
        let (command, start_ns) = (words(command), at_ms * MS);
        let name = command[0].clone();
        let image = Image { id, process: pid, start_ns, forked: false, command, unfollowed: why };
        self.push(Event::Image(image));
        if why.is_none() {
            self.thread(id, id, pid as u32, &name);
        }
    }

    pub fn thread(&mut self, id: u64, image: u64, tid: u32, name: &str) {
        self.push(Event::Thread(Thread { id, image, tid }));
        self.push(Event::ThreadName { thread: id, time_ns: 0, name: name.into() });
    }

    /// One sample for each millisecond.
    pub fn run(
        &mut self,
        thread: u64,
        (from, to): (u64, u64),
        stack: &str,
        labels: &[(&str, &str)],
    ) {
        let frames = Vec::from_iter(stack.split(';'));
        for ms in from..to {
            self.sample(thread, (ms, ms + 1), &frames, State::Running, labels);
        }
    }

    pub fn wait(&mut self, thread: u64, span_ms: (u64, u64), stack: &str, state: State) {
        self.sample(thread, span_ms, &Vec::from_iter(stack.split(';')), state, &[]);
    }

    /// A sleep with what it was for, and the thread that ended it, or 0.
    pub fn wait_for(
        &mut self,
        thread: u64,
        (from, to): (u64, u64),
        stack: &str,
        (kind, name): (ObjectKind, &str),
        waker: u64,
    ) {
        let object = self.define(format!("object {kind:?} {name}"), |id| {
            let name = Some(name.to_owned()).filter(|name| !name.is_empty());
            vec![Event::Object(Object { id, kind, name, variable: None, address: None })]
        });
        let (state, stack) =
            (State::blocked_in("futex"), self.stack(&Vec::from_iter(stack.split(';'))));
        let (start_ns, end_ns) = (from * MS, to * MS);
        let sample = Sample {
            time_ns: end_ns,
            thread,
            value: end_ns - start_ns,
            state,
            stack,
            ..Sample::default()
        };
        self.push(Event::Sample(Sample {
            object: if kind.is_lock() { object } else { 0 },
            ..sample
        }));
        let waker = (waker != 0).then_some(Waker { thread: waker, stack: 0, is_guess: false });
        self.push(Event::Wait(Wait {
            thread,
            start_ns,
            end_ns,
            state,
            stack,
            object,
            is_brief: false,
            waker,
        }));
    }

    /// Says who has started a thread.
    pub fn created(&mut self, thread: u64, at_ms: u64, creator: u64) {
        let (start_ns, waker) =
            (at_ms * MS, Some(Waker { thread: creator, stack: 0, is_guess: false }));
        let state = State::Running;
        self.push(Event::Wait(Wait {
            thread,
            start_ns,
            end_ns: start_ns,
            state,
            stack: 0,
            object: 0,
            is_brief: false,
            waker,
        }));
    }

    /// A frame is a name, `NAME|FILE|LINE[|LINKAGE]`, the path of a module, or `NAME@/MODULE`.
    /// Its file's extension gives its language.
    pub fn sample(
        &mut self,
        thread: u64,
        (from, to): (u64, u64),
        frames: &[&str],
        state: State,
        labels: &[(&str, &str)],
    ) {
        let stack = self.stack(frames);
        let pairs = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let labels = self.define(format!("{labels:?}"), |id| vec![Event::Labels { id, pairs }]);
        let (time_ns, value) = (to * MS, (to - from) * MS);
        self.push(Event::Sample(Sample {
            time_ns,
            thread,
            value,
            state,
            labels,
            stack,
            ..Sample::default()
        }));
    }

    /// A task of an image, and the one that awaits it, or 0.
    pub fn task(&mut self, id: u64, image: u64, name: &str, awaiter: u64) {
        let awaited_by = Some(awaiter).filter(|&it| it != 0);
        self.push(Event::Task(Task { id, image, name: name.into(), awaited_by }));
    }

    /// Some time of a task. `stacks` are its thread's, and its own with `^` below each awaiter's frames.
    /// Unless it is running it is on no thread, and the first is what keeps that busy.
    pub fn in_task(
        &mut self,
        (thread, task): (u64, u64),
        (from, to): (u64, u64),
        state: State,
        stacks: [&str; 2],
    ) {
        let [stack, task_stack] = stacks.map(|it| self.stack(&Vec::from_iter(it.split(';'))));
        let measure = if state == State::Running { 0 } else { Measure::SUSPENDED_ID };
        let (time_ns, value) = (to * MS, (to - from) * MS);
        let sample = Sample { measure, time_ns, thread, value, state, stack, ..Sample::default() };
        self.push(Event::Sample(Sample { task, task_stack, ..sample }));
    }

    /// A sampled block, which stands for `value` bytes. It is freed at the second time, if any.
    pub fn allocate(
        &mut self,
        thread: u64,
        (at_ms, freed_ms): (u64, Option<u64>),
        stack: &str,
        (value, size): (u64, u64),
    ) {
        self.define("allocated".into(), |_| vec![Event::Measure(Measure::allocated(512 << 10))]);
        let stack = self.stack(&Vec::from_iter(stack.split(';')));
        self.next_id += 1;
        let (measure, time_ns, id) = (Measure::ALLOCATED_ID, at_ms * MS, self.next_id);
        let sample = Sample { measure, time_ns, thread, value, stack, ..Sample::default() };
        self.push(Event::Sample(Sample { id, size, ..sample }));
        if let Some(ms) = freed_ms {
            self.push(Event::Lifetime(Lifetime { allocation: id, freed_ns: Some(ms * MS) }));
        }
    }

    pub fn resident(&mut self, process: u64, at_ms: u64, mib: u64) {
        self.push(Event::Resident(Resident { process, time_ns: at_ms * MS, bytes: mib * MIB }));
    }

    pub fn stack(&mut self, frames: &[&str]) -> u64 {
        let mut caller = None;
        for frame in frames {
            let location = self.location(frame);
            let key = format!("stack {caller:?} {location}");
            caller =
                Some(self.define(key, |id| vec![Event::Stack(Stack { id, caller, location })]));
        }
        caller.unwrap()
    }

    fn location(&mut self, frame: &str) -> u64 {
        if frame == "^" {
            let place = Place::Marker(Marker::Awaiter);
            return self.define("awaiter".into(), |id| vec![Event::Location { id, place }]);
        }
        let (name, module) = match frame.find("@/") {
            Some(at) => (&frame[..at], Some(&frame[at + 1..])),
            None => (frame, Some(frame).filter(|_| frame.starts_with('/') || frame == "[vdso]")),
        };
        let parts = Vec::from_iter(name.split('|'));
        let language = match parts.get(1).and_then(|file| file.rsplit('.').next()) {
            Some("py") => Language::PYTHON,
            _ if parts[0] == "<module>" => Language::PYTHON,
            Some("rb") => Language::RUBY,
            Some("java") => Language::JAVA,
            Some("lua") => Language::new("lua"),
            _ => Language::NATIVE,
        };
        self.define(format!("frame {frame}"), |id| {
            let function = Function {
                id,
                linkage_name: parts.get(3).map(|&symbol| symbol.into()),
                file: parts.get(1).map(|&file| file.into()),
                ..Function::named(parts[0], language)
            };
            let line = parts.get(2).map_or(0, |line| line.parse().unwrap());
            let lines = vec![Line::new(id, line)];
            let mut events = vec![Event::Function(function), Event::Name { location: id, lines }];
            let mut place = Place::Symbolic;
            if let Some(module) = module {
                let (path, build_id) = (module.into(), Vec::new());
                events.push(Event::Module(Module { id, path, build_id, seen_ns: 0, advice: None }));
                place = Place::Native { module: id, address: 0x1000 };
            }
            events.push(Event::Location { id, place });
            events
        })
    }

    fn define(&mut self, key: String, events: impl FnOnce(u64) -> Vec<Event>) -> u64 {
        *self.ids.entry(key).or_insert_with(|| {
            self.next_id += 1;
            events(self.next_id).iter().for_each(|event| self.encoder.push(event));
            self.next_id
        })
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.push(Event::End { time_ns: self.end_ms * MS });
        [self.blocks, self.encoder.take_blocks().1].concat()
    }
}

fn words(command: &str) -> Vec<String> {
    command.split(' ').map(Into::into).collect()
}

/// One second of a shop: 700 ms of work, 50 ms in the run queue and 1,150 ms asleep.
pub fn shop() -> Vec<u8> {
    let mut script = Script::new("sh start.sh", Mode::Wall);
    script.process(10, 0, "sh start.sh", (0, 1000), Ending::Exited(0));
    script.wait(10, (0, 1000), "main;waitproc", State::blocked_in("wait4"));

    script.process(20, 10, "env", (50, 800), Ending::Killed(9));
    script.image(21, 20, "python3 shop.py", 100, None);
    let serve = "main;serve|shop.py|5";
    let (cart, search) = ([("route", "/cart")], [("route", "/search")]);
    script.run(
        21,
        (100, 400),
        &format!("{serve};pack|shop.py|12;deflate|zlib/deflate.c|90"),
        &cart,
    );
    script.run(21, (400, 500), &format!("{serve};pack|shop.py|14"), &search);
    script.wait(21, (500, 650), &format!("{serve};poll"), State::blocked_in("poll"));
    script.wait(21, (650, 700), serve, State::Queued);
    script.thread(22, 21, 22, "logger");
    script.run(22, (500, 700), "start_thread;flush;flush;deflate|zlib/deflate.c|95", &[]);

    for run in 0..5 {
        let (pid, start) = (30 + run, 800 + 30 * run);
        script.process(
            pid,
            10,
            "cc -c x.c",
            (start, start + 25),
            Ending::Exited(u8::from(run == 3)),
        );
        script.run(pid, (start, start + 20), "main;compile", &[]);
    }
    script.process(40, 10, "env", (950, 990), Ending::Exited(0));
    script.image(41, 40, "busybox ls", 955, Some(Unfollowed::Static));
    let totals = Totals { dropped_samples: 3, dropped_ns: 3 * MS, ..Totals::default() };
    script.push(Event::Totals(totals));
    script.finish()
}

/// 25 seconds of a server that leaks until it is killed, and of a child that runs two programs.
///
/// | Function | Allocates | Holds |
/// |---|---|---|
/// | `remember` | 10 MiB at 1 s, 3 s and so on to 23 s | For good |
/// | `parse` | 1 MiB in blocks of 1 KiB, at 2 s and 4 s | For 100 ms |
/// | `prepare` | 16 MiB in the child at 5.5 s | Until its `exec` at 6 s |
/// | `resize` | 200 MiB in the child at 7.5 s | Until 8 s |
/// | `load` | 4 MiB in the child at 6.5 s | Until its end at 9.5 s |
pub fn leaky() -> Vec<u8> {
    let mut script = Script::new("server", Mode::Cpu);
    script.process(1, 0, "server", (0, 25_000), Ending::Killed(9));
    script.process(2, 1, "sh", (5000, 9500), Ending::Exited(0));
    script.image(3, 2, "convert", 6000, None);
    script.run(1, (0, 100), "main;serve", &[]);
    [(1, 0, 90), (2, 7000, 210), (1, 10_000, 170)]
        .into_iter()
        .for_each(|(process, at_ms, mib)| script.resident(process, at_ms, mib));
    let exactly = |mib| (mib * MIB, mib * MIB);
    for at_ms in (500..24_000).step_by(500) {
        let (thread, freed_ms, stack, bytes) = match at_ms {
            2000 | 4000 => (1, Some(at_ms + 100), "main;serve;parse", (MIB, 1024)),
            5500 => (2, None, "main;prepare", exactly(16)),
            6500 => (3, None, "main;load", exactly(4)),
            7500 => (3, Some(8000), "main;resize", exactly(200)),
            _ if at_ms % 2000 == 1000 => {
                (1, None, "main;serve;remember|cache.cpp|7;operator new", exactly(10))
            }
            _ => continue,
        };
        script.allocate(thread, (at_ms, freed_ms), stack, bytes);
    }
    script.finish()
}

/// A language, a state and a measure that softstep has never heard of: 40 ms, and 12 joules.
pub fn novel() -> Vec<u8> {
    let mut script = Script::new("game", Mode::Wall);
    script.process(1, 0, "game", (0, 40), Ending::Exited(0));
    script.run(1, (0, 30), "main;draw|game.lua|3", &[]);
    script.wait(1, (30, 40), "main;idle", State::from_spelling("parked"));
    let energy = Measure { id: 1, ..Measure::new("energy", Unit::from_word("joules")) };
    script.push(Event::Measure(energy));
    for (ms, value, leaf) in [(10, 9, "draw|game.lua|3"), (35, 3, "idle")] {
        let (time_ns, stack) = (ms * MS, script.stack(&["main", leaf]));
        script.push(Event::Sample(Sample {
            measure: 1,
            time_ns,
            thread: 1,
            value,
            stack,
            ..Sample::default()
        }));
    }
    script.finish()
}

/// Each hostile name is a program, a thread, a label, and a function that ran for 10 ms.
pub fn hostile() -> Vec<u8> {
    let mut script = Script::new(&HOSTILE_NAMES.join(" "), Mode::Cpu);
    for (pid, name) in (1..).zip(HOSTILE_NAMES) {
        script.process(pid, 0, name, (0, 100), Ending::Exited(0));
        script.thread(pid, pid, pid as u32, name);
        script.sample(pid, (0, 10), &[name], State::Running, &[(name, name), ("key", name)]);
        script.push(Event::Notice(Notice { warning: true, text: name.into() }));
    }
    script.finish()
}
