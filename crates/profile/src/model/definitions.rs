//! What samples refer to: who ran, and what code.

use std::collections::BTreeMap;

use crate::file::event::{
    Clock, Ending, Fingerprint, Language, Marker, Measure, Notice, ObjectKind, Tier, Totals,
    Unfollowed, Unsampled, UnseenHeap, Word,
};
use crate::table::id;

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
id! {
    /// Names a source file.
    FileId
}
id! {
    /// Names an [`Object`].
    ObjectId
}
id! {
    /// Names a [`Task`].
    TaskId
}
id! {
    /// Names a [`State`](crate::file::event::State).
    StateId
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
    /// Whether it is of one task and those that it started.
    pub is_of_task: bool,
    /// The processor's architecture, if it is known.
    pub architecture: Option<Word>,
    /// Its own form of the profile's measure, or its main measure if it lacks that one. The period
    /// is never 0.
    pub measure: Measure,
    /// The bytes between two samples of allocations that were asked for, if it has those.
    pub allocation_interval: Option<u64>,
    /// What drove the samples, if softstep took them.
    pub clock: Option<Clock>,
    /// What the kernel and the agent counted.
    pub totals: Totals,
    /// The sentences that the recorder stored for the user.
    pub notices: Vec<Notice>,
    /// What the sampled source files held, of those that the recorder could read.
    pub fingerprints: Vec<Fingerprint>,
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
    /// The largest resident size that it is known to have had, its children aside.
    pub peak_resident_bytes: Option<u64>,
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
    /// Its heaps whose allocations could not be sampled.
    pub unseen_heaps: Vec<UnseenHeap>,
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

/// A coroutine, greenlet, fiber or virtual thread.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Its image.
    pub image: ImageId,
    /// The runtime's name for it; empty if it has none.
    pub name: String,
    /// The task that awaits it. In a damaged file these links may form a cycle.
    pub awaited_by: Option<TaskId>,
    /// What it is known by: the outermost of the user's functions in it, or else its outermost. It is
    /// set once the samples are [by task](crate::tasks::show).
    pub function: Option<FunctionId>,
}

/// Something that threads wait for, such as a lock, a pipe or a peer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    /// What it is.
    pub kind: ObjectKind,
    /// Its variable, its class, a path or a peer's address.
    pub name: Option<String>,
    /// Its address in memory, if it is in no variable.
    pub address: Option<u64>,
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
/// Several of these may describe one function; [`FunctionNames`](crate::names::FunctionNames) knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// The name for people.
    pub name: String,
    /// The linker's name, where it differs.
    pub linkage_name: Option<String>,
    /// The source file that declares it.
    pub declared_in: Option<FileId>,
    /// The module that it is in, if no source file is known.
    pub module: Option<ModuleId>,
    /// The line of its declaration, or 0.
    pub first_line: u32,
    /// Its language; `None` for a marker.
    pub language: Option<Language>,
    /// Whether it has no symbol, so that its name is `library+0xoffset`.
    pub is_unnamed: bool,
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
    /// The file that the line is in, which is usually the one that declares the function.
    pub file: Option<FileId>,
    /// How it was being run, if its runtime says.
    pub tier: Option<Tier>,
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

impl Object {
    /// As it follows "waits for", such as `a pipe` or `mutex table_lock`. `is_lock` is what the
    /// waiter's stack says.
    pub fn describe(&self, is_lock: bool) -> String {
        match (self.kind, self.name.as_deref()) {
            (ObjectKind::Futex, name) if is_lock => ObjectKind::Lock.describe(name),
            // Which of a condition variable's words it was says nothing.
            (ObjectKind::Futex, name) => {
                self.kind.describe(name.and_then(|it| it.split("+0x").next()))
            }
            (kind, name) => kind.describe(name),
        }
    }
}

impl Function {
    /// Not code, but a remark that stands in a stack.
    pub fn marker(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Whether an interpreter runs it or a JIT compiler made it.
    pub fn is_runtime(&self) -> bool {
        self.language.is_some_and(Language::is_runtime)
    }

    /// What it is coloured by: its language, or else `unnamed` or `marker`.
    pub fn category(&self) -> &str {
        match &self.language {
            None => "marker",
            Some(_) if self.is_unnamed => "unnamed",
            Some(language) => language.name(),
        }
    }
}

impl Location {
    /// A place of which only the function is known.
    pub fn of_function(place: Place, function: FunctionId) -> Self {
        let line = Line { function, line: 0, discriminator: 0, file: None, tier: None };
        Self { place, lines: vec![line] }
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

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}
