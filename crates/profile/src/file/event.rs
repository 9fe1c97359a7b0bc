//! What a recording says, one event at a time. These types are the stored format: within a
//! format version, variants may be added at the end of an enum and nothing else may change.
//!
//! Ids are private to one recording and need not be dense. An event may name an id that a later
//! event defines, except that a stack follows its caller. Defining an id again replaces it.
//! Times are nanoseconds since the recording began.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One fact about a recording.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// Opens the recording.
    Begin(Begin),
    /// A process, as far as it is known.
    Process(Process),
    /// A program that a process ran.
    Image(Image),
    /// A thread, as far as it is known.
    Thread(Thread),
    /// A thread had this name from this time on. Its first name also covers earlier times.
    ThreadName {
        /// The thread's id.
        thread: u64,
        /// When the name was first seen.
        time_ns: u64,
        /// The name.
        name: String,
    },
    /// An executable or shared library.
    Module(Module),
    /// A place that stacks pass through.
    Location {
        /// The location's id.
        id: u64,
        /// Where it is.
        place: Place,
    },
    /// A function that locations may be named after.
    Function(Function),
    /// The name of a location, which is usually learnt when the recording ends.
    Name {
        /// The location's id.
        location: u64,
        /// The innermost inlined function first, and the function that holds the code last.
        lines: Vec<Line>,
    },
    /// A stack: one location, called from a shorter stack.
    Stack {
        /// The stack's id.
        id: u64,
        /// The rest of the stack, or `None` at the root.
        caller: Option<u64>,
        /// The leaf.
        location: u64,
    },
    /// A set of labels that samples may carry.
    Labels {
        /// The set's id.
        id: u64,
        /// Keys and values.
        pairs: Vec<(String, String)>,
    },
    /// A stretch of one thread's time.
    Sample(Sample),
    /// Running totals for the whole recording. Each replaces the last.
    Totals(Totals),
    /// Something that the user should know when reading the profile.
    Notice(Notice),
    /// Closes the recording. One without this is still running, or its recorder died.
    End {
        /// When it ended.
        time_ns: u64,
    },
    /// An image was sampled from outside.
    Outside {
        /// The image's id.
        image: u64,
        /// What kept the agent from sampling it, if the agent was to.
        reason: Option<Unfollowed>,
    },
    /// The weights of an imported recording are neither CPU time nor wall time.
    Measure(Measure),
    /// Some of a process's CPU time has no samples. A later event for the same cause replaces it.
    Unsampled {
        /// The process's id.
        process: u64,
        /// Why not.
        cause: Unsampled,
        /// How much: measured for [`Unsampled::StartAndExit`], and an upper bound for the others.
        cpu_ns: u64,
    },
}

/// Why CPU time of a process that was followed has no samples. Where several causes apply, each
/// explains what those before it have left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Unsampled {
    /// It passed before the agent had started, or after it had ended.
    StartAndExit,
    /// It passed in the kernel, which the clocks could not see.
    KernelTime,
    /// A limit or a sandbox left some threads no clock.
    NoClock,
    /// A thread asked to be traced.
    Traced,
    /// A thread ran, and the agent's ticks did not reach it.
    SilentThread,
}

/// What the weights of an imported recording stand for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measure {
    /// As the other tool calls it, such as `inuse_space` or `delay`.
    pub name: String,
    /// Its unit.
    pub unit: Unit,
}

/// The unit of a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Millionths of a sample whose length is unknown.
    Samples,
    /// Memory or data.
    Bytes,
    /// Objects or events.
    Count,
}

/// How a recording was set up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Begin {
    /// The profiled command and its arguments.
    pub command: Vec<String>,
    /// The machine's name.
    pub host: String,
    /// The wall-clock time of time zero, in nanoseconds since 1970.
    pub unix_time_ns: u64,
    /// The time that one sample was asked to stand for.
    pub period_ns: u64,
    /// What was measured.
    pub mode: Mode,
    /// What drove the samples, if softstep took them.
    pub clock: Option<Clock>,
    /// The folder that holds samples which are not yet in the file.
    pub spool: Option<PathBuf>,
}

/// What a recording measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Time on a CPU.
    Cpu,
    /// All of each thread's life.
    Wall,
}

/// What interrupts a running thread to sample it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    /// A perf event at the full rate, with a CPU timer beside it for kernel time.
    Perf,
    /// A CPU timer alone, which fires at most once per kernel tick.
    Timer,
}

/// A process, from its creation to its end and across every `exec`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// The process's id in this recording.
    pub id: u64,
    /// The process id that it saw for itself.
    pub pid: u32,
    /// The PID namespace of `pid`, or 0 for the recorder's own.
    pub namespace: u64,
    /// The id of the process that created it, if that is in the recording.
    pub parent: Option<u64>,
    /// The process id of its parent, or 0 if unknown.
    pub parent_pid: u32,
    /// When it was first seen.
    pub start_ns: u64,
    /// When it ended; `None` if it was still running when last seen.
    pub end_ns: Option<u64>,
    /// How it ended, if anyone saw.
    pub ending: Option<Ending>,
    /// The CPU time that the kernel charged to it, its children aside.
    pub cpu_ns: Option<u64>,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It exited with this status.
    Exited(u8),
    /// This signal killed it.
    Killed(u8),
}

/// One program in one process: it starts at `fork` or `exec` and lasts until the next `exec`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// The image's id.
    pub id: u64,
    /// The id of its process.
    pub process: u64,
    /// When it began.
    pub start_ns: u64,
    /// Whether it is a forked copy of its parent's program.
    pub forked: bool,
    /// Its arguments, program first; empty if unknown.
    pub command: Vec<String>,
    /// Why it has no samples, or none after some point, if that is so.
    pub unfollowed: Option<Unfollowed>,
}

/// Why a program was not sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unfollowed {
    /// It is statically linked, so nothing can be preloaded.
    Static,
    /// It is a 32-bit program, or one for another architecture.
    OtherArchitecture,
    /// It gains privileges (setuid, setgid or file capabilities), and the loader ignores preloads.
    Privileged,
    /// It is built with a sanitizer, whose runtime must be loaded first.
    Sanitizer,
    /// It runs under a root, or in a sandbox, from which the agent or the spool cannot be reached.
    AgentUnreachable,
    /// A seccomp filter forbids a system call that sampling needs.
    Sandboxed,
    /// It was created by a raw `clone` system call, which libc does not announce.
    RawClone,
    /// Only the first process was asked for.
    NotAsked,
    /// Another softstep records it.
    OtherRecorder,
    /// Its environment had no room left for the agent's variables.
    EnvironmentFull,
    /// The agent should have started there, but never reported.
    Silent,
}

/// A thread of one image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// The thread's id in this recording.
    pub id: u64,
    /// The id of its image.
    pub image: u64,
    /// The thread id that it saw for itself.
    pub tid: u32,
}

/// An executable or shared library, wherever it was loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// The module's id.
    pub id: u64,
    /// Its path as the program saw it, or `[vdso]`.
    pub path: String,
    /// Its GNU build id; empty if it has none.
    pub build_id: Vec<u8>,
    /// When it was first met. A file without a build id that is newer than this is another file.
    pub seen_ns: u64,
    /// Why some of its frames have no name and what would name them, as one sentence.
    pub advice: Option<String>,
}

/// Where a location is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// Machine code in a file.
    Native {
        /// The module's id.
        module: u64,
        /// The virtual address in the ELF file. For a caller it lies inside the call instruction.
        address: u64,
    },
    /// Machine code in no file, such as the output of a JIT compiler.
    Generated {
        /// The id of the image that ran it.
        image: u64,
        /// The address in that image's memory.
        address: u64,
    },
    /// A frame that is known only by its name: interpreted, or imported from another tool.
    Symbolic,
    /// Not code, but a remark about the stack.
    Marker(Marker),
}

/// A remark in a stack. One whose root is no marker is whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Marker {
    /// In the middle: frames were left out here because the stack was too deep.
    Gap,
    /// At the root: the walk ended at code that has no unwind information.
    NoUnwindInfo,
    /// At the root: the walk ended at unwind information that made no sense.
    BadUnwindInfo,
    /// At the root: the walk ended at memory that could not be read.
    UnreadableStack,
    /// At the root: the walk gave up, far beyond the depth that is kept.
    TooDeep,
    /// At the root: the walk reached the thread's root, but a step on the way was a guess.
    Guessed,
    /// The whole stack: `/proc` would not say where the thread was waiting.
    ProcDenied,
    /// The whole stack: the time was measured, but the thread was never seen during it.
    Unobserved,
    /// At the root: the rest was defined in a damaged part of the file.
    Damaged,
    /// At the root: the rest lay beyond the part of the stack that was copied from outside.
    PastCopy,
    /// At the root: a runtime has frames, or callers on another stack, that it does not show.
    Incomplete,
    /// At the root: an interpreter's frames alone, as they were a moment after the sample.
    Late,
    /// The whole stack: the thread ran in the kernel, where it may not be sampled.
    InKernel,
}

/// A function, in any language.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// The function's id.
    pub id: u64,
    /// The name for people: demangled, without parameters or hash.
    pub name: String,
    /// The linker's name, where it differs.
    pub linkage_name: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line of its declaration, or 0.
    pub first_line: u32,
    /// What kind of code it is.
    pub kind: FunctionKind,
}

/// What kind of code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FunctionKind {
    /// Compiled ahead of time.
    Native,
    /// Compiled ahead of time, with no symbol: its name is `library+0xoffset`.
    Unnamed,
    /// Generated at run time.
    Jit,
    /// Python, interpreted or compiled at run time.
    Python,
    /// Ruby, interpreted or compiled at run time.
    Ruby,
    /// Java or another language of the JVM, interpreted or compiled at run time.
    Java,
}

/// A position in the source of one function.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    /// The function's id.
    pub function: u64,
    /// The line, or 0.
    pub line: u32,
    /// The DWARF discriminator, which tells apart blocks on one line; usually 0.
    pub discriminator: u32,
}

/// A stretch of one thread's time, spent under one stack.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// When the stretch ended.
    pub time_ns: u64,
    /// The thread's id.
    pub thread: u64,
    /// How much time it stands for.
    pub weight_ns: u64,
    /// What the thread was doing.
    pub state: State,
    /// The id of its label set, or 0 for none.
    pub labels: u64,
    /// The id of its stack.
    pub stack: u64,
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum State {
    /// On a CPU.
    Running,
    /// Ready, and waiting for a CPU.
    Queued,
    /// Asleep, in this x86-64 system call if it is known.
    Blocked(Option<u16>),
    /// Waiting for an interpreter's global lock.
    InterpreterLock,
}

/// What the kernel and the agent counted, to set beside the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// The CPU time that the kernel charged to the whole tree, if known.
    pub cpu_ns: Option<u64>,
    /// Samples that were taken but found no room.
    pub dropped_samples: u64,
    /// The time that those samples stood for.
    pub dropped_ns: u64,
    /// Records other than samples that found no room or made no sense.
    pub dropped_records: u64,
}

/// A sentence for the user, with the remedy if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// Whether the profile is poorer than the user would assume.
    pub warning: bool,
    /// The sentence, without a `warning:` prefix.
    pub text: String,
}
