//! What every reader of a foreign format needs to build a recording.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use softstep_profile::file::event::{
    Begin, Event, Function, FunctionKind, Image, Line, Measure, Mode, Module, Notice, Place,
    Process, Sample, State, Thread, Unit,
};
use softstep_profile::file::{Stored, StoredRecording, StoredStack};
use softstep_profile::model::MAX_STACK_DEPTH;

use crate::Error;

/// The name of a frame that has none, and the stack of a sample that has none.
pub const UNKNOWN: &str = "[unknown]";

/// Who a sample belongs to. Most formats do not say, which is the default.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Task {
    pub pid: u32,
    pub program: String,
    pub tid: u32,
    pub thread_name: String,
}

/// What a sample carries beside its stack and weight.
#[derive(Clone, Copy)]
pub struct Context {
    pub thread: u64,
    pub state: State,
    pub labels: u64,
}

impl Context {
    /// For a format that has neither states nor labels.
    pub fn running(thread: u64) -> Self {
        Self { thread, state: State::Running, labels: 0 }
    }
}

/// A function of which only the name is known.
pub fn named(name: &str, kind: FunctionKind) -> Function {
    let name = if name.is_empty() { UNKNOWN } else { name }.into();
    Function { id: 0, name, linkage_name: None, file: None, first_line: 0, kind }
}

pub struct Import {
    pub recording: StoredRecording,
    function_count: u64,
    location_count: u64,
    modules: FxHashMap<String, u64>,
    locations: FxHashMap<Line, u64>,
    stacks: FxHashMap<(Option<u64>, u64), u64>,
    processes: FxHashMap<u32, u64>,
    images: FxHashMap<(u32, String), u64>,
    threads: FxHashMap<Task, u64>,
    sampled_ns: i64,
}

impl Import {
    pub fn new(mode: Mode, period_ns: u64, unix_time_ns: u64) -> Self {
        // Equal files may be different runs, so each import is a recording of its own.
        let random = || u128::from(RandomState::new().hash_one(()));
        let mut recording = StoredRecording::new(random() << 64 | random());
        recording.push(Event::Begin(Begin {
            command: Vec::new(),
            host: String::new(),
            unix_time_ns,
            period_ns,
            mode,
            clock: None,
            spool: None,
        }));
        Self {
            recording,
            function_count: 0,
            location_count: 0,
            modules: FxHashMap::default(),
            locations: FxHashMap::default(),
            stacks: FxHashMap::default(),
            processes: FxHashMap::default(),
            images: FxHashMap::default(),
            threads: FxHashMap::default(),
            sampled_ns: 0,
        }
    }

    /// A recording of something other than CPU or wall time.
    pub fn measuring(measure: Measure, unix_time_ns: u64) -> Self {
        let period = if measure.unit == Unit::Nanoseconds { 1000 } else { measure.unit.weight() };
        let mut import = Self::new(Mode::Cpu, period, unix_time_ns);
        import.recording.push(Event::Measure(measure));
        import
    }

    pub fn warn(&mut self, text: String) {
        let warning = true;
        self.recording.push(Event::Notice(Notice { warning, text }));
    }

    /// Says something that `info` shows, and that is no warning.
    pub fn note(&mut self, text: String) {
        let warning = false;
        self.recording.push(Event::Notice(Notice { warning, text }));
    }

    /// Defines a function under the next free id, and returns that.
    pub fn function(&mut self, function: Function) -> u64 {
        let id = self.function_count;
        self.function_count += 1;
        self.recording.push(Event::Function(Function { id, ..function }));
        id
    }

    pub fn module(&mut self, path: &str) -> u64 {
        let id = self.modules.len() as u64;
        *self.modules.entry(path.into()).or_insert_with(|| {
            let (path, build_id) = (path.into(), Vec::new());
            let module = Module { id, path, build_id, seen_ns: 0, advice: None };
            self.recording.push(Event::Module(module));
            id
        })
    }

    /// Defines a location, whose innermost inlined function is first.
    pub fn location_at(&mut self, place: Place, lines: Vec<Line>) -> u64 {
        let id = self.location_count;
        self.location_count += 1;
        (self.recording.events)
            .extend([Event::Location { id, place }, Event::Name { location: id, lines }]);
        id
    }

    /// The id of a line in a function, for a format whose frames have no addresses.
    pub fn location(&mut self, function: u64, line: u32) -> u64 {
        self.location_of(Line { function, line, discriminator: 0 })
    }

    /// The same, for a line that has a discriminator.
    pub fn location_of(&mut self, line: Line) -> u64 {
        if let Some(&id) = self.locations.get(&line) {
            return id;
        }
        let id = self.location_at(Place::Symbolic, vec![line.clone()]);
        self.locations.insert(line, id);
        id
    }

    /// Defines a function that has one location, and returns the location's id.
    pub fn frame(&mut self, function: Function) -> u64 {
        let function = self.function(function);
        self.location(function, 0)
    }

    /// The id of the stack with these locations, root first; `None` if there are none.
    pub fn stack(&mut self, locations: &[u64]) -> Result<Option<u64>, Error> {
        if locations.len() > MAX_STACK_DEPTH {
            return Err(Error::TooDeep);
        }
        Ok(locations.iter().fold(None, |caller, &location| Some(self.callee(caller, location))))
    }

    /// The id of a stack that is one frame longer than another. The reader checks the depth.
    pub fn callee(&mut self, caller: Option<u64>, location: u64) -> u64 {
        let stacks = &mut self.recording.stacks;
        *self.stacks.entry((caller, location)).or_insert_with(|| {
            let id = stacks.len() as u64;
            stacks.push(StoredStack { id, caller, location });
            id
        })
    }

    /// The stack of the samples that have none.
    pub fn unknown_stack(&mut self) -> u64 {
        let location = self.frame(named(UNKNOWN, FunctionKind::Native));
        self.callee(None, location)
    }

    pub fn thread(&mut self, task: Task) -> u64 {
        if let Some(&id) = self.threads.get(&task) {
            return id;
        }
        let id = self.threads.len() as u64;
        let (image, tid) = (self.image(&task), task.tid);
        self.recording.push(Event::Thread(Thread { id, image, tid }));
        self.recording.push(Event::ThreadName {
            thread: id,
            time_ns: 0,
            name: task.thread_name.clone(),
        });
        self.threads.insert(task, id);
        id
    }

    fn image(&mut self, task: &Task) -> u64 {
        let id = self.processes.len() as u64;
        let process = *self.processes.entry(task.pid).or_insert_with(|| {
            self.recording.push(Event::Process(Process {
                id,
                pid: task.pid,
                namespace: 0,
                parent: None,
                parent_pid: 0,
                start_ns: 0,
                end_ns: None,
                ending: None,
                cpu_ns: None,
            }));
            id
        });
        let id = self.images.len() as u64;
        *(self.images.entry((task.pid, task.program.clone()))).or_insert_with(|| {
            self.recording.push(Event::Image(Image {
                id,
                process,
                start_ns: 0,
                forked: false,
                command: Vec::from_iter((!task.program.is_empty()).then(|| task.program.clone())),
                unfollowed: None,
            }));
            id
        })
    }

    pub fn sample(&mut self, stack: u64, weight_ns: u64, context: Context) -> Result<(), Error> {
        self.sample_at(0, stack, weight_ns, context)
    }

    /// A sample that ended at this time since the recording began.
    pub fn sample_at(
        &mut self,
        time_ns: u64,
        stack: u64,
        weight_ns: u64,
        context: Context,
    ) -> Result<(), Error> {
        self.sampled_ns =
            (self.sampled_ns.checked_add_unsigned(weight_ns)).ok_or(Error::TooHeavy)?;
        if weight_ns > 0 {
            self.recording.samples.push(Sample {
                time_ns,
                thread: context.thread,
                weight_ns,
                state: context.state,
                labels: context.labels,
                stack,
            });
        }
        Ok(())
    }

    pub fn finish(mut self, duration_ns: u64) -> Stored {
        let time_ns = duration_ns;
        self.recording.push(Event::End { time_ns });
        self.recording.into()
    }
}
