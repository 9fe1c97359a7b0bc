//! The words for the model's enums, which are the same in every report and export.

use std::fmt;

use syscalls::x86_64::Sysno;

use super::{Clock, Ending, FunctionKind, Marker, Mode, State, Unfollowed, Unsampled};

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
            Self::Damaged => "[damaged]",
        }
    }
}

impl FunctionKind {
    /// One word, for legends and scripts.
    pub fn word(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Unnamed => "unnamed",
            Self::Jit => "jit",
            Self::Python => "python",
            Self::Ruby => "ruby",
            Self::Java => "java",
        }
    }
}

impl Mode {
    /// As on the command line.
    pub fn word(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
        }
    }
}

impl Clock {
    /// As on the command line.
    pub fn word(self) -> &'static str {
        match self {
            Self::Perf => "perf",
            Self::Timer => "timer",
        }
    }
}

impl State {
    /// As on the command line, without the system call.
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Queued => "queued",
            Self::Blocked(_) => "blocked",
            Self::InterpreterLock => "interpreter-lock",
        }
    }

    /// The name of the system call that the thread slept in, or its number if it has no name.
    pub fn system_call(self) -> Option<String> {
        let Self::Blocked(Some(number)) = self else {
            return None;
        };
        Some(Sysno::new(number.into()).map_or(number.to_string(), |call| call.name().into()))
    }

    /// The inverse of [`Self::word`] and [`Self::system_call`].
    pub fn from_words(word: &str, system_call: Option<&str>) -> Option<Self> {
        match (word, system_call) {
            ("running", None) => Some(Self::Running),
            ("queued", None) => Some(Self::Queued),
            ("interpreter-lock", None) => Some(Self::InterpreterLock),
            ("blocked", None) => Some(Self::Blocked(None)),
            ("blocked", Some(name)) => {
                let number = match name.parse::<Sysno>() {
                    Ok(call) => call.id().try_into().ok()?,
                    Err(()) => name.parse().ok()?,
                };
                Some(Self::Blocked(Some(number)))
            }
            _ => None,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.system_call() {
            Some(call) => write!(f, "{} in {call}", self.word()),
            None => f.write_str(self.word()),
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
    /// One word, for scripts.
    pub fn word(self) -> &'static str {
        match self {
            Self::StartAndExit => "start-and-exit",
            Self::KernelTime => "kernel-time",
            Self::NoClock => "no-clock",
            Self::Traced => "traced",
            Self::SilentThread => "silent-thread",
        }
    }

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
        }
    }
}

impl Unfollowed {
    /// One word, for scripts.
    pub fn word(self) -> &'static str {
        match self {
            Self::Static => "static",
            Self::OtherArchitecture => "other-architecture",
            Self::Privileged => "setuid",
            Self::Sanitizer => "sanitizer",
            Self::AgentUnreachable => "unreachable",
            Self::Sandboxed => "sandboxed",
            Self::RawClone => "raw-clone",
            Self::NotAsked => "not-asked",
            Self::OtherRecorder => "other-recorder",
            Self::EnvironmentFull => "environment-full",
            Self::Silent => "silent",
        }
    }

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
                "it is a 32-bit program or one for another architecture; build it for x86-64"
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
        }
    }
}
