//! The model to one chunk of sample events. Those have no weights, so there is one for each period.

use std::hash::Hash;
use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::Profile;
use softstep_profile::model::{Language, Line, Mode, Place, StackId, State, Tier};
use softstep_profile::names::FunctionNames;

use super::schema::{self, Bytes, Type};
use super::{CHECKPOINT_EVENT, HEADER_BYTES, MAGIC, Method, NO_SIGNATURE, state};
use crate::periods::PeriodCounter;

/// Major and minor: 2.0.
const VERSION: &[u8] = &[0, 2, 0, 0];
/// A long wall recording of many threads would make a file that nothing can open.
const MAX_EVENTS: u64 = 100_000_000;
/// `PID_MAX_LIMIT`: no thread id reaches it.
const TID_LIMIT: u64 = 1 << 22;
const STATES: [&str; 3] = [state::ON_CPU, state::RUNNABLE, state::SLEEPING];
/// In the order that async-profiler's readers assume.
const FRAME_TYPES: [&str; 7] =
    ["Interpreted", "JIT compiled", "Inlined", "Native", "C++", "Kernel", "C1 compiled"];

type Code<'a> = (&'a Profile, &'a FunctionNames);

/// The values of one type that events refer to by key.
struct Pool<K> {
    keys: FxHashMap<K, u64>,
    entries: Bytes,
}

impl<K> Default for Pool<K> {
    fn default() -> Self {
        Self { keys: FxHashMap::default(), entries: Bytes::default() }
    }
}

impl<K: Eq + Hash> Pool<K> {
    fn key(&mut self, value: K, write: impl FnOnce(&mut Bytes) -> &mut Bytes) -> u64 {
        self.key_or(self.keys.len() as u64 + 1, value, write)
    }

    /// The key that the value already has, or else `next`.
    fn key_or(&mut self, next: u64, value: K, write: impl FnOnce(&mut Bytes) -> &mut Bytes) -> u64 {
        *self.keys.entry(value).or_insert_with(|| (write(self.entries.numbers(&[next])), next).1)
    }

    fn finish(self, kind: Type) -> Vec<u8> {
        let mut head = Bytes::default();
        head.numbers(&[kind as u64, self.keys.len() as u64]);
        [head.0, self.entries.0].concat()
    }
}

#[derive(Default)]
struct Pools<'a> {
    symbols: Pool<&'a str>,
    packages: Pool<&'a str>,
    classes: Pool<&'a str>,
    methods: Pool<Method<'a>>,
    stacks: Pool<StackId>,
    threads: Pool<(u64, &'a str)>,
    tids: FxHashSet<u64>,
}

impl<'a> Pools<'a> {
    fn symbol(&mut self, text: &'a str) -> u64 {
        self.symbols.key(text, |out| out.text(text))
    }

    /// `jfrconv` shows a thread's key as its id, so the first thread with an id has it for its key.
    fn thread(&mut self, tid: u64, name: &'a str) -> u64 {
        let is_free = (1..TID_LIMIT).contains(&tid) && self.tids.insert(tid);
        let next = if is_free { tid } else { TID_LIMIT + self.threads.keys.len() as u64 };
        (self.threads).key_or(next, (tid, name), |out| {
            out.text(name).numbers(&[tid]).text(name).numbers(&[tid])
        })
    }

    fn method(&mut self, method: Method<'a>) -> u64 {
        let package = method.class.rsplit_once('/').map_or("", |(package, _)| package);
        let [package_name, class_name, name, signature] =
            [package, method.class, method.name, method.signature].map(|text| self.symbol(text));
        let package = self.packages.key(package, |out| out.numbers(&[package_name]));
        let class = self.classes.key(method.class, |out| out.numbers(&[0, class_name, package, 0]));
        self.methods.key(method, |out| out.numbers(&[class, name, signature, 0, 0]))
    }

    fn frame(&mut self, (profile, names): Code<'a>, place: Place, line: &Line) -> [u64; 4] {
        let function = &profile.functions[line.function];
        let java = Method::of(function);
        let kind = match (function.language, line.tier) {
            (_, Some(Tier::Interpreted)) => "Interpreted",
            (_, Some(Tier::Inlined)) => "Inlined",
            (_, Some(Tier::Baseline)) => "C1 compiled",
            // Java's native methods too, since `jfrconv` leaves out the class of a native frame.
            (_, Some(_)) | (Some(Language::JAVA | Language::JIT), _) => "JIT compiled",
            _ if function.is_runtime() => "Interpreted",
            _ if function.name.contains("::") => "C++",
            _ => "Native",
        };
        let class = match (place, kind) {
            (Place::Native { module, .. }, "C++" | "Native") => profile.modules[module].name(),
            _ => "",
        };
        let name = names.text_of(line.function);
        let method = java.unwrap_or(Method { class, name, signature: NO_SIGNATURE });
        [self.method(method), line.line.into(), 0, fixed_key(&FRAME_TYPES, kind)]
    }

    fn stack(&mut self, code @ (profile, _): Code<'a>, stack: StackId) -> u64 {
        if let Some(&key) = self.stacks.keys.get(&stack) {
            return key;
        }
        let locations = profile.locations_of(stack).map(|location| &profile.locations[location]);
        let lines =
            locations.flat_map(|location| location.lines.iter().map(|line| (location.place, line)));
        let frames = Vec::from_iter(lines.map(|(place, line)| self.frame(code, place, line)));
        self.stacks
            .key(stack, |out| out.numbers(&[0, frames.len() as u64]).numbers(frames.as_flattened()))
    }
}

fn fixed_key(names: &[&str], name: &str) -> u64 {
    names.iter().position(|known| *known == name).unwrap_or(0) as u64
}

fn fixed_pool(kind: Type, names: &[&str]) -> Vec<u8> {
    let mut pool = Bytes::default();
    pool.numbers(&[kind as u64, names.len() as u64]);
    (0..).zip(names).for_each(|(key, name)| _ = pool.numbers(&[key]).text(name));
    pool.0
}

/// What the samples measure, in async-profiler's words. Pyroscope needs this before the samples.
fn settings(profile: &Profile, event: Mode) -> Bytes {
    let period_ns = profile.measure.period.to_string();
    let wall = (profile.is_wall()).then_some(("wall", &*period_ns));
    let mut events = Bytes::default();
    for (name, value) in [("event", event.word()), ("interval", &period_ns)].into_iter().chain(wall)
    {
        // The event's type and time, and the type that the setting is for.
        let head = [Type::Setting as u64, 0, Type::Sample as u64];
        events.event(&Bytes::default().numbers(&head).text(name).text(value).0);
    }
    events
}

/// Writes every sample, whatever its language.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write_series(profile, &[(profile.mode(), Type::Sample)], out)
}

/// Writes a wall profile as async-profiler does when it is given both events: the running time as
/// CPU samples, and all the time again as wall-clock samples.
pub fn write_cpu_and_wall(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write_series(profile, &[(Mode::Cpu, Type::Sample), (Mode::Wall, Type::WallSample)], out)
}

/// Adds an event of this type for each period of this kind of time.
fn add_samples<'a>(
    code @ (profile, _): Code<'a>,
    (mode, kind): (Mode, Type),
    pools: &mut Pools<'a>,
    events: &mut Bytes,
) {
    let period_ns = profile.measure.period;
    let mut counter = PeriodCounter::new(period_ns);
    // Like samples are neighbours, so rounding keeps each thread's stacks within one event.
    for sample in profile.samples_sorted_by(|sample| (sample.thread, sample.stack)) {
        let state = match (mode, profile.states[sample.state]) {
            (Mode::Wall, State::Running | State::Queued) => state::RUNNABLE,
            (Mode::Wall, _) => state::SLEEPING,
            _ if sample.is_running() || !profile.is_wall() => state::ON_CPU,
            _ => continue,
        };
        let count @ 1.. = counter.count(sample.value) else { continue };
        let thread = &profile.threads[sample.thread];
        let thread = pools.thread(thread.tid.into(), thread.name_at(u64::MAX));
        let (stack, state) = (pools.stack(code, sample.stack), fixed_key(&STATES, state));
        // The number of samples that a wall-clock event stands for.
        let batch: &[u64] = if kind == Type::WallSample { &[1] } else { &[] };
        for earlier in (0..count).rev() {
            let time_ns = sample.time_ns.saturating_sub(earlier * period_ns);
            let fields = [kind as u64, time_ns, thread, stack, state];
            events.event(&Bytes::default().numbers(&fields).numbers(batch).0);
        }
    }
}

/// The first series is the file's `event`.
fn write_series(profile: &Profile, series: &[(Mode, Type)], out: &mut dyn Write) -> io::Result<()> {
    if profile.total() / profile.measure.period > MAX_EVENTS {
        let why = format!(
            "JFR would need over {MAX_EVENTS} events; narrow the profile with --state, --thread or --from"
        );
        return Err(io::Error::other(why));
    }
    let names = FunctionNames::of(profile);
    let (mut pools, mut events) = (Pools::default(), settings(profile, series[0].0));
    series.iter().for_each(|&one| add_samples((profile, &names), one, &mut pools, &mut events));

    let Pools { symbols, packages, classes, methods, stacks, threads, .. } = pools;
    let mut pools =
        vec![fixed_pool(Type::FrameKind, &FRAME_TYPES), fixed_pool(Type::ThreadState, &STATES)];
    // The JDK refuses an empty pool.
    if !stacks.keys.is_empty() {
        pools.extend([
            threads.finish(Type::Thread),
            stacks.finish(Type::StackTrace),
            methods.finish(Type::Method),
        ]);
        pools.extend([
            classes.finish(Type::Class),
            packages.finish(Type::Package),
            symbols.finish(Type::Symbol),
        ]);
    }
    let pool_offset = (HEADER_BYTES + events.0.len()) as u64;
    // The event's type, start and duration, the way back to an earlier one, and its kind.
    events.event(
        &[
            &Bytes::default().numbers(&[CHECKPOINT_EVENT, 0, 0, 0, 1, pools.len() as u64]).0[..],
            &pools.concat(),
        ]
        .concat(),
    );
    let metadata_offset = (HEADER_BYTES + events.0.len()) as u64;
    events.event(&schema::metadata());

    let (size, ticks_per_second) = ((HEADER_BYTES + events.0.len()) as u64, 1_000_000_000);
    let fields = [
        size,
        pool_offset,
        metadata_offset,
        profile.unix_time_ns,
        profile.duration_ns(),
        0,
        ticks_per_second,
    ];
    out.write_all(
        &[MAGIC, VERSION, fields.map(u64::to_be_bytes).as_flattened(), &1u32.to_be_bytes()]
            .concat(),
    )?;
    out.write_all(&events.0)
}
