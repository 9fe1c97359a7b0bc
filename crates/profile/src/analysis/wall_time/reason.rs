//! The things that a thread can be doing, and how much each matters.

/// How likely some time is to be why a program is slow, the most likely first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Relevance {
    /// The thread has work, and does it or is held up.
    Busy,
    /// It waits for another thread or process of the tree, whose own time tells more.
    Dependent,
    /// It has nothing to do.
    Idle,
    /// It is a runtime's own, and is asleep.
    Housekeeping,
}

/// What a thread is doing, as far as its state and its stack tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)] // `Reason::text` describes each.
pub enum Reason {
    Running,
    Queued,
    InterpreterLock,
    /// A task waits in the user's code.
    Suspended,
    Ready,
    Lock,
    Peer,
    Disk,
    /// `read` and `write` do not say whether a peer or a disk is behind them.
    InputOutput,
    Runtime,
    /// A sleep that the user's code asked for.
    Sleep,
    /// Asleep in a way that is none of the others.
    Blocked,
    Thread,
    Child,
    /// A sleep that only library code asked for, such as that of a periodic task.
    Timer,
    Events,
    /// Asleep on a futex, with nothing in the stack to say why.
    Wakeup,
    Work,
    Housekeeping,
}

impl Reason {
    /// One word for programs, and the phrase for people.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Running => ("running", "running"),
            Self::Queued => ("cpu", "waiting for a CPU"),
            Self::InterpreterLock => ("interpreter-lock", "waiting for the interpreter lock"),
            Self::Suspended => ("suspended", "suspended"),
            Self::Ready => ("ready", "ready, and waiting for its thread"),
            Self::Lock => ("lock", "waiting for a lock"),
            Self::Peer => ("peer", "waiting for a peer"),
            Self::Disk => ("disk", "waiting for a disk"),
            Self::InputOutput => ("input-output", "waiting for a peer or a disk"),
            Self::Runtime => ("runtime", "stopped by the runtime"),
            Self::Sleep => ("sleep", "sleeping"),
            Self::Blocked => ("other", "asleep"),
            Self::Thread => ("thread", "waiting for another thread"),
            Self::Child => ("child", "waiting for a child process"),
            Self::Timer => ("timer", "waiting for a timer"),
            Self::Events => ("events", "waiting for events"),
            Self::Wakeup => ("wakeup", "waiting to be woken"),
            Self::Work => ("work", "waiting for work"),
            Self::Housekeeping => ("housekeeping", "waiting in the runtime"),
        }
    }

    /// As in JSON.
    pub fn word(self) -> &'static str {
        self.words().0
    }

    /// As in a sentence about a thread.
    pub fn text(self) -> &'static str {
        self.words().1
    }

    /// How much it matters.
    pub fn relevance(self) -> Relevance {
        match self {
            Self::Thread | Self::Child => Relevance::Dependent,
            Self::Timer | Self::Events | Self::Wakeup | Self::Work => Relevance::Idle,
            Self::Housekeeping => Relevance::Housekeeping,
            _ => Relevance::Busy,
        }
    }
}

impl Relevance {
    /// As in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Dependent => "dependent",
            Self::Idle => "idle",
            Self::Housekeeping => "housekeeping",
        }
    }
}
