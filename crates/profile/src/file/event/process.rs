//! Who ran: processes, their programs, threads and tasks.

use minicbor::{Decode, Encode};

use crate::word::named_enum;

/// A process, from its creation to its end and across every `exec`.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Process {
    /// The process's id in this recording.
    #[n(0)]
    pub id: u64,
    /// The process id that it saw for itself.
    #[n(1)]
    pub pid: u32,
    /// The PID namespace of `pid`, or 0 for the recorder's own.
    #[n(2)]
    pub namespace: u64,
    /// The id of the process that created it, if that is in the recording.
    #[n(3)]
    pub parent: Option<u64>,
    /// The process id of its parent, or 0 if unknown.
    #[n(4)]
    pub parent_pid: u32,
    /// When it was first seen.
    #[n(5)]
    pub start_ns: u64,
    /// When it ended; `None` if it was still running when last seen.
    #[n(6)]
    pub end_ns: Option<u64>,
    /// How it ended, if anyone saw.
    #[n(7)]
    pub ending: Option<Ending>,
    /// The CPU time that the kernel charged to it, its children aside.
    #[n(8)]
    pub cpu_ns: Option<u64>,
    /// The largest resident size that it is known to have had, its children aside.
    #[n(9)]
    pub peak_resident_bytes: Option<u64>,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub enum Ending {
    /// It exited with this status.
    #[n(0)]
    Exited(#[n(0)] u8),
    /// This signal killed it.
    #[n(1)]
    Killed(#[n(0)] u8),
}

/// One program in one process: it starts at `fork` or `exec` and lasts until the next `exec`.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Image {
    /// The image's id.
    #[n(0)]
    pub id: u64,
    /// The id of its process.
    #[n(1)]
    pub process: u64,
    /// When it began.
    #[n(2)]
    pub start_ns: u64,
    /// Whether it is a forked copy of its parent's program.
    #[n(3)]
    pub forked: bool,
    /// Its arguments, program first; empty if unknown.
    #[n(4)]
    pub command: Vec<String>,
    /// Why it has no samples, or none after some point, if that is so.
    #[n(5)]
    pub unfollowed: Option<Unfollowed>,
}

named_enum! {
    /// Why a program was not sampled.
    Unfollowed {
        /// It is statically linked, so nothing can be preloaded.
        Static = "static",
        /// It is a 32-bit program, or one for another architecture.
        OtherArchitecture = "other-architecture",
        /// It gains privileges (setuid, setgid or file capabilities), and the loader ignores preloads.
        Privileged = "setuid",
        /// It is built with a sanitizer, whose runtime must be loaded first.
        Sanitizer = "sanitizer",
        /// It runs under a root, or in a sandbox, from which the agent or the spool cannot be reached.
        AgentUnreachable = "unreachable",
        /// A seccomp filter forbids a system call that sampling needs.
        Sandboxed = "sandboxed",
        /// It was created by a raw `clone` system call, which libc does not announce.
        RawClone = "raw-clone",
        /// Only the first process was asked for.
        NotAsked = "not-asked",
        /// Another softstep records it.
        OtherRecorder = "other-recorder",
        /// Its environment had no room left for the agent's variables.
        EnvironmentFull = "environment-full",
        /// The agent should have started there, but never reported.
        Silent = "silent",
    }
}

named_enum! {
    /// Why CPU time of a process that was followed has no samples. Where several causes apply, each
    /// explains what those before it have left.
    Unsampled {
        /// It passed before the agent had started, or after it had ended.
        StartAndExit = "start-and-exit",
        /// It passed in the kernel, which the clocks could not see.
        KernelTime = "kernel-time",
        /// A limit or a sandbox left some threads no clock.
        NoClock = "no-clock",
        /// A thread asked to be traced.
        Traced = "traced",
        /// A thread ran, and the agent's ticks did not reach it.
        SilentThread = "silent-thread",
        /// The recording was paused.
        Paused = "paused",
        /// The process was polled, and threads of it ended between two polls.
        BetweenPolls = "between-polls",
    }
}

named_enum! {
    /// A heap whose allocations cannot be sampled.
    UnseenHeap {
        /// The program has an allocator linked into it, whose calls pass through no import.
        StaticAllocator = "static-allocator",
        /// Go's collected heap.
        Go = "go",
        /// PyPy's collected heap.
        PyPy = "pypy",
        /// The collected heap of V8, as in Node.js.
        V8 = "v8",
        /// The heap in which PHP keeps its values.
        Php = "php",
        /// The heap of a JVM that is older than 11, or that gives its samples to another agent.
        Java = "java",
        /// The objects of a Ruby that cannot be hooked.
        Ruby = "ruby",
        /// The C library's heap, where the system forbids redirecting calls of `malloc`.
        Malloc = "malloc",
    }
}

/// A thread of one image.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Thread {
    /// The thread's id in this recording.
    #[n(0)]
    pub id: u64,
    /// The id of its image.
    #[n(1)]
    pub image: u64,
    /// The thread id that it saw for itself.
    #[n(2)]
    pub tid: u32,
}

/// A unit of work that a runtime moves on and off threads: a coroutine, greenlet, fiber or virtual thread.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Task {
    /// The task's id in this recording; never 0.
    #[n(0)]
    pub id: u64,
    /// The id of its image.
    #[n(1)]
    pub image: u64,
    /// The runtime's name for it; empty if it has none.
    #[n(2)]
    pub name: String,
    /// The id of the last task that was seen to await it.
    #[n(3)]
    pub awaited_by: Option<u64>,
}
