//! The events that a recording has many of. Each is small and `Copy`, and is stored in columns.

use std::fmt;

use super::measure::Measure;
use crate::arch;
use crate::word::Word;

/// One location, called from a shorter stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack {
    /// The stack's id.
    pub id: u64,
    /// The rest of the stack, or `None` at the root.
    pub caller: Option<u64>,
    /// The leaf.
    pub location: u64,
}

/// One observation of one measure. A sample of time covers the time just before `time_ns`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The id of its measure.
    pub measure: u32,
    /// When it was taken, or 0 if that is unknown.
    pub time_ns: u64,
    /// The thread's id.
    pub thread: u64,
    /// How much it stands for, in the unit of its measure.
    pub value: u64,
    /// What the thread was doing.
    pub state: State,
    /// The id of its label set, or 0 for none.
    pub labels: u64,
    /// The id of its stack.
    pub stack: u64,
    /// The id of the task that the thread was running or working for, or 0 for none.
    pub task: u64,
    /// The id of that task's stack: its own frames, under those of the tasks that await it.
    pub task_stack: u64,
    /// What a [`Lifetime`] calls it, or 0 if none does.
    pub id: u64,
    /// For an allocation, the size of the block that was sampled; otherwise 0.
    pub size: u64,
    /// The id of the lock that the thread waited for, or if it was running, held; or 0.
    pub object: u64,
}

impl Sample {
    /// The sample with which a later file repeats this one, if it is of a block whose free is tracked.
    pub fn carried(&self) -> Option<Self> {
        let is_block = matches!(self.measure, Measure::ALLOCATED_ID | Measure::CARRIED_ID);
        (is_block && self.id != 0).then_some(Self { measure: Measure::CARRIED_ID, ..*self })
    }
}

/// How long a sampled allocation lived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    /// The [`Sample::id`] of the allocation.
    pub allocation: u64,
    /// When it was freed, or `None` if it was still live when its process was last seen.
    pub freed_ns: Option<u64>,
}

/// One sleep of a thread, and who ended it. Samples say how much time went where, and waits say why.
///
/// A wait in the state [`State::Running`] has no length. It is a thread's start, and its waker is
/// the thread that created it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    /// The id of the thread that waited.
    pub thread: u64,
    /// When it began to wait.
    pub start_ns: u64,
    /// When it stopped.
    pub end_ns: u64,
    /// How it waited.
    pub state: State,
    /// The id of its stack, or 0 for none.
    pub stack: u64,
    /// The id of what it waited for, or 0 if that is unknown.
    pub object: u64,
    /// Whether only one poll saw it. Like a sample, it then stands for the sleeps around it too, and
    /// its times are those of all of them together.
    pub is_brief: bool,
    /// Who ended the wait, if that is known.
    pub waker: Option<Waker>,
}

/// A process's resident size, from this time until its next such row or its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resident {
    /// The id of the process.
    pub process: u64,
    /// When it was read.
    pub time_ns: u64,
    /// All of the process's memory that was in RAM, shared pages too.
    pub bytes: u64,
}

/// The thread that ended another's wait, or that held the lock which it waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waker {
    /// The thread's id.
    pub thread: u64,
    /// The id of its stack as it woke the other, or 0 for none.
    pub stack: u64,
    /// Whether it is only the likeliest of several.
    pub is_guess: bool,
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum State {
    /// On a CPU.
    #[default]
    Running,
    /// Ready, and waiting for a CPU.
    Queued,
    /// Asleep, in the system call with this name if that is known.
    Blocked(Option<Word>),
    /// Waiting for an interpreter's global lock.
    InterpreterLock,
    /// Of a task: suspended until another task ends.
    AwaitsTask,
    /// A state that only a newer softstep knows.
    Other(Word),
}

impl State {
    /// Asleep in the system call with this name.
    pub const fn blocked_in(call: &str) -> Self {
        Self::Blocked(Some(Word::new(call)))
    }

    /// Asleep in the system call that has this number on this machine.
    pub fn blocked_in_number(number: u16) -> Self {
        match arch::system_call(number) {
            Some(call) => Self::blocked_in(call),
            None => Self::blocked_in(&number.to_string()),
        }
    }

    /// Whether any architecture that softstep knows has a system call of this name.
    pub fn is_system_call(name: &str) -> bool {
        arch::is_system_call(name)
    }

    /// As on the command line, without the system call.
    pub fn word(&self) -> &str {
        match self {
            Self::Running => "running",
            Self::Queued => "queued",
            Self::Blocked(_) => "blocked",
            Self::InterpreterLock => "interpreter-lock",
            Self::AwaitsTask => "awaits-task",
            Self::Other(word) => word.as_str(),
        }
    }

    /// The name of the system call that the thread slept in, or its number if it has no name.
    pub fn system_call(&self) -> Option<&str> {
        match self {
            Self::Blocked(Some(call)) => Some(call.as_str()),
            _ => None,
        }
    }

    /// The inverse of [`Self::word`] and [`Self::system_call`].
    pub fn from_words(word: &str, system_call: Option<&str>) -> Self {
        match word {
            "running" => Self::Running,
            "queued" => Self::Queued,
            "blocked" => Self::Blocked(system_call.map(Word::new)),
            "interpreter-lock" => Self::InterpreterLock,
            "awaits-task" => Self::AwaitsTask,
            other => Self::Other(Word::new(other)),
        }
    }

    /// As in the file and on the command line: `running`, `blocked:futex`.
    pub fn spelling(&self) -> String {
        let word = self.word();
        self.system_call().map_or(word.into(), |call| format!("{word}:{call}"))
    }

    /// The inverse of [`Self::spelling`].
    pub fn from_spelling(text: &str) -> Self {
        match text.split_once(':') {
            Some((word, call)) => Self::from_words(word, Some(call)),
            None => Self::from_words(text, None),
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

/// [`Event`](super::Event) derives its encoding as a whole, but these variants of it are only ever
/// stored in columns. As a record, each is refused.
macro_rules! only_in_columns {
    ($($row:ty),*) => {$(
        impl<C> minicbor::Encode<C> for $row {
            fn encode<W: minicbor::encode::Write>(
                &self,
                _: &mut minicbor::Encoder<W>,
                _: &mut C,
            ) -> Result<(), minicbor::encode::Error<W::Error>> {
                Err(minicbor::encode::Error::message("it is stored in columns"))
            }
        }

        impl<C> minicbor::Decode<'_, C> for $row {
            fn decode(
                _: &mut minicbor::Decoder<'_>,
                _: &mut C,
            ) -> Result<Self, minicbor::decode::Error> {
                Err(minicbor::decode::Error::message("it is stored in columns"))
            }
        }
    )*};
}
only_in_columns!(Stack, Sample, Lifetime, Wait, Resident);
