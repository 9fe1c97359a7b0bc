//! The one model of a profile. Every id in it is valid, a stack's caller has a lower id than the
//! stack, and the weights of all samples sum to at most `i64::MAX`. Times are nanoseconds since
//! the earliest recording began.

mod build;
mod build_code;
mod build_tasks;
mod measure;
mod table;
mod words;

use std::collections::BTreeMap;

pub use crate::file::event::{
    Clock, Ending, FunctionKind, Marker, Measure, Mode, Notice, State, Totals, Unfollowed, Unit,
    Unsampled,
};
pub(crate) use table::id;
pub use table::{Id, Interner, Table};

/// The period of a profile that does not state one.
pub const DEFAULT_PERIOD_NS: u64 = 1_000_000;

/// The most locations in one stack. A deeper stack loses its root, with a warning.
pub const MAX_STACK_DEPTH: usize = 65_536;

/// The most functions that are inlined at one location. More are left out, with a warning.
pub const MAX_INLINE_DEPTH: usize = 1_024;

id! {
    /// Names a [`Recording`].
    RecordingId
}
id! {
    /// Names a [`Process`].
    ProcessId
}
id! {
    /// Names an [`Image`].
    ImageId
}
id! {
    /// Names a [`Thread`].
    ThreadId
}
id! {
    /// Names a [`Module`].
    ModuleId
}
id! {
    /// Names a [`Function`].
    FunctionId
}
id! {
    /// Names a [`Location`].
    LocationId
}
id! {
    /// Names a [`Stack`].
    StackId
}
id! {
    /// Names a [`LabelSet`].
    LabelSetId
}

/// Any number of recordings, joined.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// The wall-clock time of time zero, in nanoseconds since 1970, or 0 if unknown.
    pub unix_time_ns: u64,
    /// The recordings.
    pub recordings: Table<RecordingId, Recording>,
    /// Every process, sampled or not.
    pub processes: Table<ProcessId, Process>,
    /// The programs that they ran.
    pub images: Table<ImageId, Image>,
    /// Their threads.
    pub threads: Table<ThreadId, Thread>,
    /// Executables and libraries.
    pub modules: Table<ModuleId, Module>,
    /// Functions, each once.
    pub functions: Table<FunctionId, Function>,
    /// Locations, each once.
    pub locations: Table<LocationId, Location>,
    /// The tree of stacks.
    pub stacks: Table<StackId, Stack>,
    /// Sets of labels, each once.
    pub label_sets: Table<LabelSetId, LabelSet>,
    /// The samples, in no particular order.
    pub samples: Vec<Sample>,
    /// Sentences about damage to the file and about unfinished recordings.
    pub warnings: Vec<String>,
}

/// One run of the recorder, or one imported file.
#[derive(Clone, Debug, PartialEq)]
pub struct Recording {
    /// The profiled command; empty if unknown.
    pub command: Vec<String>,
    /// The machine's name; empty if unknown.
    pub host: String,
    /// When it began.
    pub start_ns: u64,
    /// When it ended, or when it was last heard from.
    pub end_ns: u64,
    /// Whether it was closed properly.
    pub finished: bool,
    /// The time that one sample was asked to stand for; never 0.
    pub period_ns: u64,
    /// What was measured.
    pub mode: Mode,
    /// What was measured instead, if it was not time. The weights and the period are in its unit.
    pub measure: Option<Measure>,
    /// What drove the samples, if softstep took them.
    pub clock: Option<Clock>,
    /// What the kernel and the agent counted.
    pub totals: Totals,
    /// What the recorder had to say.
    pub notices: Vec<Notice>,
}

/// A process, across every `exec`.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    /// The recording that saw it.
    pub recording: RecordingId,
    /// The process id that it saw for itself, or 0 if unknown.
    pub pid: u32,
    /// The PID namespace of `pid`, or 0 for the recorder's own.
    pub namespace: u64,
    /// The process that created it. In a damaged file these links may form a cycle.
    pub parent: Option<ProcessId>,
    /// The process id of its parent, or 0 if unknown.
    pub parent_pid: u32,
    /// When it was first seen.
    pub start_ns: u64,
    /// When it ended, if it did.
    pub end_ns: Option<u64>,
    /// How it ended, if anyone saw.
    pub ending: Option<Ending>,
    /// The CPU time that the kernel charged to it, its children aside.
    pub cpu_ns: Option<u64>,
    /// What is known of the part of that which has no samples, by cause.
    pub unsampled: BTreeMap<Unsampled, u64>,
    /// The programs that it ran, in order.
    pub images: Vec<ImageId>,
}

/// One program in one process.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// Its process.
    pub process: ProcessId,
    /// When it began.
    pub start_ns: u64,
    /// Whether it is a forked copy of its parent's program.
    pub forked: bool,
    /// Its arguments, program first; empty if unknown.
    pub command: Vec<String>,
    /// Why it has no samples, or none after some point.
    pub unfollowed: Option<Unfollowed>,
    /// Whether it was sampled from outside.
    pub is_outside: bool,
    /// If so, what kept the agent from sampling it.
    pub outside_because: Option<Unfollowed>,
}

/// A thread of one image.
#[derive(Clone, Debug, PartialEq)]
pub struct Thread {
    /// Its image.
    pub image: ImageId,
    /// The thread id that it saw for itself, or 0 if unknown.
    pub tid: u32,
    /// Its names, each with the time from which it held, in order.
    pub names: Vec<(u64, String)>,
}

/// An executable or shared library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    /// Its path as the program saw it.
    pub path: String,
    /// Its GNU build id; empty if it has none.
    pub build_id: Vec<u8>,
    /// Why some of its frames have no name, and what would name them.
    pub advice: Option<String>,
}

/// A function, or the words that stand in a stack for a marker or for code without a name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The name for people.
    pub name: String,
    /// The linker's name, where it differs.
    pub linkage_name: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line of its declaration, or 0.
    pub first_line: u32,
    /// What kind of code it is; `None` for a marker.
    pub kind: Option<FunctionKind>,
}

/// A place that stacks pass through.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// Where it is.
    pub place: Place,
    /// The innermost inlined function first; never empty.
    pub lines: Vec<Line>,
}

/// Where a location is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// Machine code in a file.
    Native {
        /// The file.
        module: ModuleId,
        /// The virtual address in the ELF file.
        address: u64,
    },
    /// Machine code in no file.
    Generated {
        /// The address in the memory of the process that ran it.
        address: u64,
    },
    /// A frame that is known only by its name.
    Symbolic,
    /// A remark about the stack.
    Marker(Marker),
}

/// A position in the source of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// The function.
    pub function: FunctionId,
    /// The line, or 0.
    pub line: u32,
    /// The DWARF discriminator; usually 0.
    pub discriminator: u32,
}

/// One location, called from a shorter stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The rest of the stack, or `None` at the root.
    pub caller: Option<StackId>,
    /// The leaf.
    pub location: LocationId,
}

/// Keys and values, sorted; perhaps none.
pub type LabelSet = Vec<(String, String)>;

/// A stretch of one thread's time, spent under one stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When the stretch ended.
    pub time_ns: u64,
    /// How much time it stands for.
    pub weight_ns: u64,
    /// The thread.
    pub thread: ThreadId,
    /// What the thread was doing.
    pub state: State,
    /// Its labels.
    pub labels: LabelSetId,
    /// Its stack.
    pub stack: StackId,
}

impl Profile {
    /// The shortest period of any recording.
    pub fn period_ns(&self) -> u64 {
        let periods = self.recordings.values().map(|r| r.period_ns);
        periods.min().unwrap_or(DEFAULT_PERIOD_NS)
    }

    /// Wall time if any recording measured it.
    pub fn mode(&self) -> Mode {
        if self.recordings.values().any(|r| r.mode == Mode::Wall) { Mode::Wall } else { Mode::Cpu }
    }

    /// The time from the start of the first recording to the end of the last.
    pub fn duration_ns(&self) -> u64 {
        let ends = self.recordings.values().map(|r| r.end_ns);
        ends.max().unwrap_or(0)
    }

    /// The weight of all samples.
    pub fn sampled_ns(&self) -> u64 {
        self.samples.iter().map(|sample| sample.weight_ns).sum()
    }

    /// The weight of the samples that have exactly each stack.
    pub fn stack_weights(&self) -> Table<StackId, u64> {
        let mut weights = self.stacks.map(|_| 0);
        for sample in &self.samples {
            weights[sample.stack] += sample.weight_ns;
        }
        weights
    }

    /// The samples, thread by thread, and those of one thread in the order of time.
    pub fn samples_by_thread(&self) -> Vec<Sample> {
        let mut samples = self.samples.clone();
        samples.sort_by_key(|sample| (sample.thread, sample.time_ns));
        samples
    }

    /// A stack, and then each shorter one that it was called from.
    pub fn callers_from(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        std::iter::successors(Some(stack), |&stack| self.stacks[stack].caller)
    }

    /// The locations of a stack, leaf first.
    pub fn locations_of(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        self.callers_from(stack).map(|stack| self.stacks[stack].location)
    }

    /// The frames of a stack, inlined ones included, leaf first.
    pub fn lines_of(&self, stack: StackId) -> impl Iterator<Item = &Line> {
        (self.locations_of(stack)).flat_map(|location| &self.locations[location].lines)
    }

    /// The image that a sample was taken in.
    pub fn image_of(&self, sample: &Sample) -> &Image {
        &self.images[self.threads[sample.thread].image]
    }

    /// The recording that a sample belongs to.
    pub fn recording_of(&self, sample: &Sample) -> &Recording {
        &self.recordings[self.processes[self.image_of(sample).process].recording]
    }

    /// Whether a sample says when it was taken. An imported one sits at the very start of its
    /// recording, where no real one can end.
    pub fn has_time(&self, sample: &Sample) -> bool {
        sample.time_ns > self.recording_of(sample).start_ns
    }

    /// The first command that was profiled, as a heading.
    pub fn title(&self) -> String {
        let command = self.recordings.values().map(|r| &r.command).find(|c| !c.is_empty());
        command.map_or("Profile".into(), |command| command.join(" "))
    }

    /// The process id of a process's parent, if that is known.
    pub fn parent_pid(&self, process: ProcessId) -> Option<u32> {
        let process = &self.processes[process];
        let pid = (process.parent).map_or(process.parent_pid, |id| self.processes[id].pid);
        (pid != 0).then_some(pid)
    }

    /// The last program that a process ran.
    pub fn last_image(&self, process: ProcessId) -> Option<&Image> {
        let last = self.processes[process].images.last();
        last.map(|&image| &self.images[image])
    }
}

impl Image {
    /// The program's name, without its folder.
    pub fn program(&self) -> &str {
        Self::program_of(&self.command)
    }

    /// The name of the program that a command runs.
    pub fn program_of(command: &[String]) -> &str {
        match command.first() {
            // A server that rewrites its arguments into a title has no folder to take off.
            Some(title) if title.contains(": ") => title,
            Some(path) if !path.is_empty() => file_name(path),
            _ => "[unknown]",
        }
    }
}

impl Thread {
    /// Its name at a time; empty if it never had one.
    pub fn name_at(&self, time_ns: u64) -> &str {
        (self.names.get(self.name_index_at(time_ns))).map_or("", |(_, name)| name)
    }

    /// The position in `names` of its name at a time; 0 if it never had one.
    pub fn name_index_at(&self, time_ns: u64) -> usize {
        let known = self.names.partition_point(|&(from, _)| from <= time_ns);
        known.saturating_sub(1)
    }
}

impl Module {
    /// Its name, without its folder.
    pub fn name(&self) -> &str {
        file_name(&self.path)
    }

    /// Its build id in hexadecimal.
    pub fn build_id_text(&self) -> String {
        self.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
