//! Entries that a test writes to a spool in memory, and the events that are built from them.

use std::sync::atomic::AtomicU64;

use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{
    self, Ending, Event, Language, Marker, Place, Sample, Unfollowed,
};
use softstep_profile::filter::Glob;
use softstep_spool::{
    Author, Batch, End, Frame, Measure, Obstacle, Reader, Record, SampleHeader, Spool, StackBuffer,
    State, Tier,
};

use super::{EventBuilder, PendingSample};
use crate::Threads;
use crate::time::{MILLISECOND as MS, Origin, SECOND};

/// No real process has such an id.
const PID: u32 = 1 << 30;
const IMAGE: u64 = 1001;
const THREAD: u64 = 1002;

struct Fixture {
    memory: Vec<AtomicU64>,
    reader: Reader,
    builder: EventBuilder,
    /// Each entry is a millisecond later than the last.
    time_ns: u64,
}

impl Fixture {
    /// One process, with one thread that is named `main`.
    fn new(wanted: Threads) -> Self {
        let memory = Vec::from_iter((0..1 << 16).map(|_| AtomicU64::new(0)));
        let reader = Reader::new(Spool::over(&memory).unwrap(), 0);
        let builder = EventBuilder::new(Origin::default(), wanted);
        let mut fixture = Self { memory, reader, builder, time_ns: 0 };
        fixture.enter(IMAGE, PID, None, b"app\0--flag\0");
        fixture.emit(IMAGE, Record::Thread { thread: THREAD, tid: PID }, b"main");
        fixture
    }

    fn next(&mut self, image: u64) -> (Spool<'_>, Author) {
        self.time_ns += MS;
        (Spool::over(&self.memory).unwrap(), Author { image, time_ns: self.time_ns })
    }

    fn emit(&mut self, image: u64, record: Record, text: &[u8]) {
        let (spool, author) = self.next(image);
        assert!(spool.write_record(author, record, [text].into_iter()));
    }

    fn enter(&mut self, image: u64, pid: u32, forked_from: Option<u64>, command: &[u8]) {
        let record = Record::Entered {
            pid,
            namespace: 0,
            parent_pid: PID,
            forked_from,
            cpu_ns: None,
            inherited_max_rss: None,
        };
        self.emit(image, record, command);
    }

    /// A millisecond of a thread's time, under these frames, leaf first.
    fn sample(&mut self, thread: u64, state: State, end: End, frames: &[Frame]) {
        let mut stack = Box::<StackBuffer>::default();
        frames.iter().for_each(|&frame| stack.push(frame));
        let (measure, value) = (Measure::Time, MS);
        let header = SampleHeader {
            thread,
            measure,
            value,
            state,
            labels: 0,
            object: 0,
            refused: false,
            end,
        };
        let (spool, author) = self.next(IMAGE);
        assert!(spool.write_sample(author, header, &stack));
    }

    fn tick(&mut self, frames: &[Frame]) {
        self.sample(THREAD, State::Running, End::Root, frames);
    }

    /// Reads the spool, and gives all events so far.
    fn read(&mut self) -> &[Event] {
        let (spool, mut batch) = (Spool::over(&self.memory).unwrap(), Batch::default());
        self.reader.read(spool, &mut batch);
        self.builder.add_records(&mut batch, spool.control());
        for entry in &batch.samples {
            self.builder.add_sample(&PendingSample::of(&batch, entry, Origin::default()));
        }
        &self.builder.events
    }
}

/// The events of one kind, or a part of each.
macro_rules! all {
    ($events:expr, $pattern:pat => $part:expr) => {
        Vec::from_iter($events.iter().filter_map(|event| match event {
            $pattern => Some($part),
            _ => None,
        }))
    };
}

fn native(module: u64, address: u64) -> Frame {
    Frame::Native { module, address }
}

fn at(module: u64, address: u64) -> Place {
    Place::Native { module, address }
}

/// Each sample's places, root first.
fn stacks(events: &[Event]) -> Vec<Vec<Place>> {
    let nodes = all!(events, Event::Stack(stack) => stack);
    let places = all!(events, Event::Location { id, place } => (*id, place));
    let node = |id| *nodes.iter().find(|node| node.id == id).unwrap();
    let place = |id| places.iter().find(|place| place.0 == id).unwrap().1.clone();
    let unfold = |sample: &&Sample| {
        let path = std::iter::successors(Some(node(sample.stack)), |it| it.caller.map(node));
        Vec::from_iter(Vec::from_iter(path).into_iter().rev().map(|it| place(it.location)))
    };
    all!(events, Event::Sample(sample) => sample).iter().map(unfold).collect()
}

fn process(events: &[Event], pid: u32) -> event::Process {
    let mut processes = all!(events, Event::Process(process) => process).into_iter();
    processes.rfind(|process| process.pid == pid).unwrap().clone()
}

#[test]
fn stacks_share_their_callers_and_each_place_is_stored_once() {
    let mut fixture = Fixture::new(Threads::All);
    for leaf in [30, 31, 30] {
        fixture.tick(&[native(7, leaf), native(7, 20), native(8, 10)]);
    }
    let events = fixture.read();
    assert_eq!(stacks(events), [30, 31, 30].map(|leaf| [at(8, 10), at(7, 20), at(7, leaf)]));
    assert_eq!(all!(events, Event::Stack(_) => ()).len(), 4);
    assert_eq!(all!(events, Event::Location { .. } => ()).len(), 4);
}

#[test]
fn a_stack_that_is_not_whole_has_its_reason_at_the_root() {
    let mut fixture = Fixture::new(Threads::All);
    fixture.sample(THREAD, State::Running, End::NoUnwindInfo, &[native(7, 1), Frame::Gap]);
    fixture.sample(THREAD, State::Blocked(None), End::Denied, &[]);
    fixture.sample(THREAD, State::Queued, End::Root, &[]);
    fixture.sample(THREAD, State::InKernel, End::Root, &[]);
    let cut = vec![Place::Marker(Marker::NoUnwindInfo), Place::Marker(Marker::Gap), at(7, 1)];
    let [denied, unobserved, in_kernel] =
        [Marker::ProcDenied, Marker::Unobserved, Marker::InKernel]
            .map(|it| vec![Place::Marker(it)]);
    assert_eq!(stacks(fixture.read()), [cut, denied, unobserved, in_kernel]);
}

#[test]
fn the_agents_wrappers_are_left_out_unless_the_time_was_spent_in_one() {
    let mut fixture = Fixture::new(Threads::All);
    let agent =
        Record::Module { key: 9, start: 0, loaded_by_ns: 0, build_id_bytes: 0, is_agent: true };
    fixture.emit(IMAGE, agent, b"/nowhere/libsoftstep.so");
    fixture.tick(&[native(7, 2), native(9, 5), native(7, 1)]);
    fixture.tick(&[native(9, 5), native(7, 1)]);
    assert_eq!(stacks(fixture.read()), [[at(7, 1), at(7, 2)], [at(7, 1), at(9, 5)]]);
}

#[test]
fn a_wait_keeps_its_system_call_by_name_and_is_no_cpu_time() {
    let mut fixture = Fixture::new(Threads::All);
    fixture.tick(&[native(7, 1)]);
    fixture.sample(
        THREAD,
        State::Blocked(Some(libc::SYS_futex as u16)),
        End::Root,
        &[native(7, 1)],
    );
    fixture.sample(THREAD, State::InterpreterLock, End::Root, &[native(7, 1)]);
    let states = all!(fixture.read(), Event::Sample(sample) => sample.state);
    use event::State::{InterpreterLock, Running};
    assert_eq!(states, [Running, event::State::blocked_in("futex"), InterpreterLock]);
    assert_eq!(fixture.builder.tree.cpu_ns(), MS);

    let mut stored = StoredRecording::new(1);
    stored.extend(fixture.builder.events.drain(..));
    assert_eq!(EventBuilder::resume(Origin::default(), Threads::All, &stored).tree.cpu_ns(), MS);
}

#[test]
fn a_function_of_any_language_may_be_named_after_its_first_sample() {
    let mut fixture = Fixture::new(Threads::All);
    fixture.tick(&[Frame::Runtime { function: 5, line: 12, tier: Some(Tier::Inlined) }]);
    let line = all!(fixture.read(), Event::Name { lines, .. } => lines[0].clone()).remove(0);
    assert_eq!((line.line, line.tier), (12, Some(event::Tier::Inlined)));

    fixture.emit(IMAGE, Record::Function { function: 5, first_line: 10 }, b"PHP\0main\0index.php");
    let functions = all!(fixture.read(), Event::Function(function) => function.clone());
    assert_eq!(Vec::from_iter(functions.iter().map(|it| it.id)), [line.function; 2]);
    assert_eq!(functions[0].name, "[unnamed runtime function]");
    let event::Function { name, file, first_line, language, .. } = &functions[1];
    assert_eq!((&name[..], file.as_deref(), *first_line), ("main", Some("index.php"), 10));
    assert_eq!(*language, Language::new("php"));
}

#[test]
fn a_thread_is_kept_only_while_its_name_matches() {
    let mut fixture = Fixture::new(Threads::Named("work*".parse::<Glob>().unwrap()));
    for (name, address) in [("pool", 1), ("worker", 2), ("idle", 3)] {
        fixture.emit(IMAGE, Record::Thread { thread: 2000, tid: PID + 1 }, name.as_bytes());
        fixture.sample(2000, State::Running, End::Root, &[native(7, address)]);
        fixture.tick(&[native(7, 9)]);
    }
    let events = fixture.read();
    assert_eq!(stacks(events), [[at(7, 2)]]);
    assert_eq!(all!(events, Event::Thread(thread) => thread.id), [2000]);
}

#[test]
fn a_child_that_runs_another_program_is_one_process_and_its_time_is_not_its_parents() {
    let (mut fixture, child) = (Fixture::new(Threads::All), PID + 1);
    fixture.enter(2000, child, Some(IMAGE), b"");
    fixture.emit(
        2000,
        Record::Launching {
            pid: child,
            obstacle: None,
            cpu_ns: None,
            inherited_max_rss: None,
            thread: None,
        },
        b"cc\0",
    );
    fixture.enter(3000, child, None, b"cc\0");
    let killed = libc::SIGKILL as u32;
    let reaped = Record::Reaped {
        pid: child,
        status: killed,
        cpu_ns: Some(30 * MS),
        kernel_ns: Some(0),
        max_rss: None,
        thread: None,
    };
    fixture.emit(IMAGE, reaped, b"");
    let exiting = Record::Exiting {
        status: 3,
        cpu_ns: Some(5 * MS),
        children_cpu_ns: Some(30 * MS),
        max_rss: None,
        peak_resident_bytes: None,
    };
    fixture.emit(IMAGE, exiting, b"");

    let events = fixture.read();
    let images = all!(events, Event::Image(it) => (it.process, it.forked, it.command.join(" ")));
    let expected = [(IMAGE, false, "app --flag"), (2000, true, "app --flag"), (2000, false, "cc")];
    assert_eq!(
        images,
        expected.map(|(process, forked, command)| (process, forked, command.into()))
    );
    let (parent, child) = (process(events, PID), process(events, child));
    assert_eq!((parent.ending, parent.cpu_ns), (Some(Ending::Exited(3)), Some(5 * MS)));
    assert_eq!((child.ending, child.cpu_ns), (Some(Ending::Killed(9)), Some(30 * MS)));
    assert_eq!((child.parent, fixture.builder.tree.cpu_ns()), (Some(IMAGE), 35 * MS));
}

#[test]
fn a_program_that_never_reports_in_is_listed_with_its_reason() {
    let mut fixture = Fixture::new(Threads::All);
    for (pid, obstacle) in [(PID + 1, Some(Obstacle::Static)), (PID + 2, None), (PID + 3, None)] {
        fixture.emit(
            IMAGE,
            Record::Launching {
                pid,
                obstacle,
                cpu_ns: None,
                inherited_max_rss: None,
                thread: None,
            },
            b"tool\0",
        );
    }
    let launched_ns = fixture.time_ns;
    fixture.emit(IMAGE, Record::LaunchFailed { pid: PID + 3, launched_ns }, b"");
    fixture.read();
    let mut reasons_by = |time_ns| {
        let EventBuilder { tree, events, .. } = &mut fixture.builder;
        tree.settle_launches(time_ns, events);
        all!(events, Event::Image(event::Image { unfollowed: Some(reason), .. }) => *reason)
    };
    assert_eq!(reasons_by(SECOND), [Unfollowed::Static]);
    assert_eq!(reasons_by(60 * SECOND), [Unfollowed::Static, Unfollowed::Silent]);
}

#[test]
fn of_the_programs_that_threads_launch_at_once_only_the_one_that_did_not_fail_is_listed() {
    let commands = ["a", "b", "c"];
    for (failures, survivor) in [([0, 1], 2), ([1, 0], 2), ([2, 0], 1), ([2, 1], 0)] {
        let mut fixture = Fixture::new(Threads::All);
        let times_ns = commands.map(|command| {
            let record = Record::Launching {
                pid: PID,
                obstacle: Some(Obstacle::Static),
                cpu_ns: None,
                inherited_max_rss: None,
                thread: None,
            };
            fixture.emit(IMAGE, record, format!("{command}\0").as_bytes());
            fixture.time_ns
        });
        for launched_ns in failures.map(|index: usize| times_ns[index]) {
            fixture.emit(IMAGE, Record::LaunchFailed { pid: PID, launched_ns }, b"");
        }
        fixture.read();
        let EventBuilder { tree, events, .. } = &mut fixture.builder;
        tree.settle_launches(SECOND, events);
        let listed = all!(events, Event::Image(image) => &image.command[0][..]);
        assert_eq!(listed, ["app", commands[survivor]]);
    }
}

#[test]
fn a_program_whose_agent_is_still_to_come_is_waited_for() {
    let mut fixture = Fixture::new(Threads::All);
    for (pid, obstacle, command) in [
        (PID + 1, Some(Obstacle::Sanitizer), &b"tool\0"[..]),
        (PID + 2, Some(Obstacle::Static), b"/lib/ld-musl-x86_64.so.1\0tool\0"),
    ] {
        let record = Record::Launching {
            pid,
            obstacle,
            cpu_ns: None,
            inherited_max_rss: None,
            thread: None,
        };
        fixture.emit(IMAGE, record, command);
    }
    fixture.read();
    let mut count_by = |time_ns| {
        let EventBuilder { tree, events, .. } = &mut fixture.builder;
        tree.settle_launches(time_ns, events);
        all!(events, Event::Image(event::Image { unfollowed: Some(reason), .. }) => *reason).len()
    };
    assert_eq!([SECOND, 60 * SECOND].map(&mut count_by), [0, 2]);
}

#[test]
fn a_notice_is_given_once_however_many_images_give_it() {
    let mut fixture = Fixture::new(Threads::All);
    for (image, text) in [(IMAGE, "one"), (2000, "one"), (2000, "two")] {
        fixture.emit(image, Record::Notice { warning: true }, text.as_bytes());
    }
    assert_eq!(all!(fixture.read(), Event::Notice(notice) => &notice.text[..]), ["one", "two"]);
}

#[test]
fn a_store_that_a_kill_cut_short_repeats_no_sample() {
    let mut fixture = Fixture::new(Threads::All);
    fixture.tick(&[native(1, 0x10)]);
    fixture.tick(&[native(1, 0x20)]);
    let mut stored = StoredRecording::new(1);
    stored.extend(fixture.read().iter().cloned());
    // The file has the blocks up to 2, and the last of this store is 3.
    stored.next_sequence = 3;
    fixture.reader.stage(Spool::over(&fixture.memory).unwrap(), 3);
    fixture.tick(&[native(1, 0x30)]);

    let spool = Spool::over(&fixture.memory).unwrap();
    fixture.builder = EventBuilder::resume(Origin::default(), Threads::All, &stored);
    fixture.builder.skip_stored(&stored, spool);
    fixture.reader = Reader::new(spool, stored.next_sequence);
    assert_eq!(stacks(fixture.read()), [[at(1, 0x30)]]);
}
