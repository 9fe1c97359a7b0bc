//! The words for the model's enums, which are the same in every report and export.

use std::fmt;

use crate::file::event::{Ending, Marker, Unfollowed, Unsampled, UnseenHeap};

impl Marker {
    /// How it reads in a stack.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gap => "[frames left out]",
            Self::NoUnwindInfo => "[cut: no unwind info]",
            Self::BadUnwindInfo => "[cut: bad unwind info]",
            Self::UnreadableStack => "[cut: unreadable stack]",
            Self::TooDeep => "[cut: too deep]",
            Self::Guessed => "[guessed stack]",
            Self::ProcDenied => "[no stack: /proc denied]",
            Self::Unobserved => "[no stack: never observed]",
            Self::PastCopy => "[cut: past the copied stack]",
            Self::Incomplete => "[incomplete stack]",
            Self::Late => "[read after the sample]",
            Self::InKernel => "[no stack: in the kernel]",
            Self::NoRegisters => "[no stack: running, without perf events]",
            Self::Damaged => "[damaged]",
            Self::Awaiter => "[awaits a task]",
            Self::Other(_) => "[unknown remark]",
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit {code}"),
            Self::Killed(signal) => match SIGNALS.get(usize::from(*signal).wrapping_sub(1)) {
                Some(name) => write!(f, "SIG{name}"),
                None => write!(f, "signal {signal}"),
            },
        }
    }
}

/// Linux's signals, from number 1.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

impl Unsampled {
    /// What became of some time, as the rest of a sentence.
    pub fn fate(self) -> &'static str {
        match self {
            Self::StartAndExit => "passed in exec, loading and exit",
            Self::KernelTime => "was kernel time that could not be sampled",
            Self::NoClock => {
                "ran in threads that a limit (`ulimit -i` or -v) or a sandbox left no clock"
            }
            Self::Traced => "ran in threads that were being traced",
            Self::SilentThread => "ran in threads that the agent missed, or that blocked SIGURG",
            Self::Paused => "passed while the recording was paused",
            Self::BetweenPolls => "ran in threads that ended between two polls",
            Self::Other(_) => "has a cause that only a newer softstep knows",
        }
    }
}

impl Unfollowed {
    /// The reason alone.
    pub fn cause(self) -> &'static str {
        self.sentence().split_once(';').map_or(self.sentence(), |(cause, _)| cause)
    }

    /// The reason and the remedy.
    pub fn sentence(self) -> &'static str {
        match self {
            Self::Static => {
                "it is statically linked, so the agent cannot be preloaded; link it dynamically"
            }
            Self::OtherArchitecture => {
                "it is a 32-bit program or one for another architecture; build it as a 64-bit \
                 program for this machine"
            }
            Self::Privileged => {
                "it is setuid, setgid or has file capabilities, so the loader ignores the agent; \
                 run a copy without them"
            }
            Self::Sanitizer => {
                "it is built with a sanitizer, whose runtime must be loaded first; build it without"
            }
            Self::AgentUnreachable => {
                "the agent cannot be reached from its root or sandbox; run softstep inside that root"
            }
            Self::Sandboxed => {
                "its seccomp filter forbids a system call that sampling needs; turn its sandbox off"
            }
            Self::RawClone => {
                "a raw clone system call created it, which libc does not announce; it is followed \
                 again at its next exec"
            }
            Self::NotAsked => "only the first process was asked for; leave out --no-children",
            Self::OtherRecorder => "another softstep records it; read that one's profile",
            Self::EnvironmentFull => {
                "its environment had no room for the agent's variables; shorten its arguments or \
                 environment"
            }
            Self::Silent => {
                "the agent never reported from it; it may have ended while it was being loaded"
            }
            Self::Other(_) => "this softstep does not know the reason; upgrade it",
        }
    }
}

impl UnseenHeap {
    /// What is missing, with the remedy if there is one.
    pub fn sentence(self) -> &'static str {
        match self {
            Self::StaticAllocator => {
                "its allocator is linked into it; link that dynamically, or in Rust wrap it in \
                 softstep::SampledAllocator"
            }
            Self::Go => "Go's objects are not sampled; `report` reads Go's own heap profiles",
            Self::PyPy => "PyPy's objects are not sampled, only what it takes from malloc",
            Self::V8 => "JavaScript's objects are not sampled, only what V8 takes from malloc",
            Self::Php => "PHP's values are not sampled, only what it takes from malloc",
            Self::Java => {
                "Java's objects are not sampled; use Java 11 or later, and no other agent that \
                 samples allocations"
            }
            Self::Ruby => "this Ruby's objects are not sampled, only what it takes from malloc",
            Self::Malloc => "the system forbids redirecting its calls of malloc",
            Self::Other(_) => "it has a heap that only a newer softstep can name",
        }
    }
}
