//! What every reader of a foreign format needs to build a recording.

use std::hash::{BuildHasher, RandomState};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use softstep_profile::file::event::{
    Begin, Event, Function, Image, Language, Line, Measure, Module, Notice, Place, Process, Sample,
    Stack, State, Thread,
};
use softstep_profile::file::{Stored, StoredRecording};
use softstep_profile::model::MAX_STACK_DEPTH;

use crate::Error;

/// The name of a frame that has none, and the stack of a sample that has none.
pub const UNKNOWN: &str = "[unknown]";

/// The id of the measure that an import shows unless asked for another.
pub const MAIN_MEASURE: u32 = 0;
const MAX_MEASURES: u32 = 64;

/// Who a sample belongs to. Most formats do not say, which is the default.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub pid: u32,
    pub program: String,
    pub tid: u32,
    pub thread_name: String,
}

/// What a sample carries beside its stack and value.
#[derive(Clone, Copy)]
pub struct Context {
    pub measure: u32,
    pub thread: u64,
    pub state: State,
    pub labels: u64,
}

impl Context {
    /// For the main measure of a format that has neither states nor labels.
    pub fn running(thread: u64) -> Self {
        Self { measure: MAIN_MEASURE, thread, state: State::Running, labels: 0 }
    }
}

/// A function of which only the name is known.
pub fn named(name: &str, language: Language) -> Function {
    Function::named(if name.is_empty() { UNKNOWN } else { name }, language)
}

/// One of an import's measures.
struct Series {
    name: String,
    /// The sum of its samples; `None` once it has been given up.
    total: Option<i64>,
}

#[derive(Default)]
pub struct Import {
    pub recording: StoredRecording,
    measures: Vec<Series>,
    /// The keys have the id 0.
    functions: FxHashMap<Function, u64>,
    location_count: u64,
    modules: FxHashMap<(String, Vec<u8>), u64>,
    locations: FxHashMap<Line, u64>,
    stacks: FxHashMap<(Option<u64>, u64), u64>,
    processes: FxHashMap<u32, u64>,
    images: FxHashMap<(u32, String), u64>,
    threads: FxHashMap<Owner, u64>,
}

impl Import {
    /// An empty recording, with its main measure.
    pub fn new(measure: Measure, unix_time_ns: u64) -> Self {
        // Equal files may be different runs, so each import is a recording of its own.
        let random = || u128::from(RandomState::new().hash_one(()));
        let mut recording = StoredRecording::new(random() << 64 | random());
        recording.push(Event::Begin(Begin { unix_time_ns, ..Begin::default() }));
        let mut import = Self { recording, ..Self::default() };
        import.add_measure(measure, "");
        import
    }

    /// Adds a measure and returns its id, unless there are too many. If its name is taken, it gets
    /// `other_name`, with a number if that is taken too.
    pub fn add_measure(&mut self, measure: Measure, other_name: &str) -> Option<u32> {
        let id = self.measures.len() as u32;
        if id >= MAX_MEASURES {
            let text =
                format!("the file has over {MAX_MEASURES} measures, and the rest were left out");
            let warning = Event::Notice(Notice { warning: true, text });
            self.recording
                .events
                .extend((!self.recording.events.contains(&warning)).then_some(warning));
            return None;
        }
        let numbered = (2..).map(|number| format!("{other_name} {number}"));
        let mut names = [measure.name.clone(), other_name.into()].into_iter().chain(numbered);
        let name = names.find(|name| self.measures.iter().all(|taken| taken.name != *name))?;
        self.measures.push(Series { name: name.clone(), total: Some(0) });
        self.recording.push(Event::Measure(Measure { id, name, ..measure }));
        Some(id)
    }

    /// Fails with `why` for the main measure. Any other is left out, with a warning.
    pub fn give_up(&mut self, measure: u32, why: Error) -> Result<(), Error> {
        let series = &mut self.measures[measure as usize];
        if measure == MAIN_MEASURE {
            return Err(why);
        } else if series.total.take().is_some() {
            let text = format!("the measure {:.80} was left out: {why}", series.name);
            self.recording
                .events
                .retain(|it| !matches!(it, Event::Measure(it) if it.id == measure));
            self.warn(text);
        }
        Ok(())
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

    /// The id of a function, which is defined if it is new. Its own id must be 0.
    pub fn function(&mut self, function: Function) -> u64 {
        let id = self.functions.len() as u64;
        *self.functions.entry(function).or_insert_with_key(|function| {
            self.recording.push(Event::Function(Function { id, ..function.clone() }));
            id
        })
    }

    pub fn module(&mut self, path: &str, build_id: &[u8]) -> u64 {
        let id = self.modules.len() as u64;
        *self.modules.entry((path.into(), build_id.into())).or_insert_with_key(|key| {
            let (path, build_id) = key.clone();
            let module = Module { id, path, build_id, seen_ns: 0, advice: None };
            self.recording.push(Event::Module(module));
            id
        })
    }

    /// Defines a location, whose innermost inlined function is first.
    pub fn location_at(&mut self, place: Place, lines: Vec<Line>) -> u64 {
        let id = self.location_count;
        self.location_count += 1;
        self.recording.extend([Event::Location { id, place }, Event::Name { location: id, lines }]);
        id
    }

    /// The id of a line in a function, for a format whose frames have no addresses.
    pub fn location(&mut self, function: u64, line: u32) -> u64 {
        self.location_of(Line::new(function, line))
    }

    /// The same, for a line of which more is known.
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
        let id = self.stacks.len() as u64;
        *self.stacks.entry((caller, location)).or_insert_with(|| {
            self.recording.stacks.push(Stack { id, caller, location });
            id
        })
    }

    /// The stack of the samples that have none.
    pub fn unknown_stack(&mut self) -> u64 {
        let location = self.frame(named(UNKNOWN, Language::NATIVE));
        self.callee(None, location)
    }

    pub fn thread(&mut self, owner: Owner) -> u64 {
        if let Some(&id) = self.threads.get(&owner) {
            return id;
        }
        let id = self.threads.len() as u64;
        let (image, tid) = (self.image(&owner), owner.tid);
        self.recording.push(Event::Thread(Thread { id, image, tid }));
        self.recording.push(Event::ThreadName {
            thread: id,
            time_ns: 0,
            name: owner.thread_name.clone(),
        });
        self.threads.insert(owner, id);
        id
    }

    fn image(&mut self, owner: &Owner) -> u64 {
        let id = self.processes.len() as u64;
        let process = *self.processes.entry(owner.pid).or_insert_with(|| {
            self.recording.push(Event::Process(Process {
                id,
                pid: owner.pid,
                namespace: 0,
                parent: None,
                parent_pid: 0,
                start_ns: 0,
                end_ns: None,
                ending: None,
                cpu_ns: None,
                peak_resident_bytes: None,
            }));
            id
        });
        let id = self.images.len() as u64;
        *(self.images.entry((owner.pid, owner.program.clone()))).or_insert_with(|| {
            self.recording.push(Event::Image(Image {
                id,
                process,
                start_ns: 0,
                forked: false,
                command: Vec::from_iter((!owner.program.is_empty()).then(|| owner.program.clone())),
                unfollowed: None,
            }));
            id
        })
    }

    pub fn sample(&mut self, stack: u64, value: u64, context: Context) -> Result<(), Error> {
        self.sample_at(0, stack, value, context)
    }

    /// A sample that ended at this time since the recording began.
    pub fn sample_at(
        &mut self,
        time_ns: u64,
        stack: u64,
        value: u64,
        context: Context,
    ) -> Result<(), Error> {
        let Context { measure, thread, state, labels } = context;
        let total = &mut self.measures[measure as usize].total;
        let Some(sum) = total.and_then(|total| total.checked_add_unsigned(value)) else {
            return self.give_up(measure, Error::TooHeavy);
        };
        *total = Some(sum);
        if value > 0 {
            let sample = Sample {
                measure,
                time_ns,
                thread,
                value,
                state,
                labels,
                stack,
                ..Sample::default()
            };
            self.recording.samples.push(sample);
        }
        Ok(())
    }

    pub fn finish(mut self, duration_ns: u64) -> Stored {
        let time_ns = duration_ns;
        self.recording.push(Event::End { time_ns });
        self.recording.into()
    }
}
