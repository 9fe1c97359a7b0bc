//! What a recording says, one event at a time. These types are the stored format.
//!
//! The number in each `#[n(..)]` is the tag of a field or variant in the file, and a reader skips
//! tags that it does not know. So variants and `Option` fields may be added under new numbers, and
//! no number may change or be used again.
//!
//! Ids are private to one recording and need not be dense. An event may name an id that a later
//! event defines, except that a stack follows its caller. Defining an id again replaces it.
//! Times are nanoseconds since the recording began.

mod code;
mod measure;
mod object;
mod process;
mod rows;

use std::path::PathBuf;

pub use code::{Fingerprint, Function, Language, Line, Marker, Module, Place, Tier};
pub use measure::{DEFAULT_PERIOD_NS, Measure, Mode, Unit};
use minicbor::{Decode, Encode};
pub use object::{Object, ObjectKind};
pub use process::{Ending, Image, Process, Task, Thread, Unfollowed, Unsampled, UnseenHeap};
pub use rows::{Lifetime, Resident, Sample, Stack, State, Wait, Waker};

pub use crate::word::Word;
use crate::word::named_enum;

/// One fact about a recording. Stacks, samples, lifetimes, waits and resident sizes are numerous, so
/// they are stored in columns; the others are the recording's *definitions*.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub enum Event {
    /// Opens the recording.
    #[n(0)]
    Begin(#[n(0)] Begin),
    /// A process, as far as it is known.
    #[n(1)]
    Process(#[n(0)] Process),
    /// A program that a process ran.
    #[n(2)]
    Image(#[n(0)] Image),
    /// A thread, as far as it is known.
    #[n(3)]
    Thread(#[n(0)] Thread),
    /// A thread had this name from this time on. Its first name also covers earlier times.
    #[n(4)]
    ThreadName {
        /// The thread's id.
        #[n(0)]
        thread: u64,
        /// When the name was first seen.
        #[n(1)]
        time_ns: u64,
        /// The name.
        #[n(2)]
        name: String,
    },
    /// An executable or shared library.
    #[n(5)]
    Module(#[n(0)] Module),
    /// A place that stacks pass through.
    #[n(6)]
    Location {
        /// The location's id.
        #[n(0)]
        id: u64,
        /// Where it is.
        #[n(1)]
        place: Place,
    },
    /// A function that locations may be named after.
    #[n(7)]
    Function(#[n(0)] Function),
    /// The name of a location, which is usually learnt when the recording ends.
    #[n(8)]
    Name {
        /// The location's id.
        #[n(0)]
        location: u64,
        /// The innermost inlined function first, and the function that holds the code last.
        #[n(1)]
        lines: Vec<Line>,
    },
    /// A set of labels that samples may carry.
    #[n(9)]
    Labels {
        /// The set's id.
        #[n(0)]
        id: u64,
        /// Keys and values.
        #[n(1)]
        pairs: Vec<(String, String)>,
    },
    /// Running totals for the whole recording. Each replaces the last.
    #[n(10)]
    Totals(#[n(0)] Totals),
    /// Something that the user should know when reading the profile.
    #[n(11)]
    Notice(#[n(0)] Notice),
    /// Closes the recording. One without this is still running, or its recorder died.
    #[n(12)]
    End {
        /// When it ended.
        #[n(0)]
        time_ns: u64,
    },
    /// An image was sampled from outside.
    #[n(13)]
    Outside {
        /// The image's id.
        #[n(0)]
        image: u64,
        /// What kept the agent from sampling it, if the agent was to.
        #[n(1)]
        reason: Option<Unfollowed>,
    },
    /// Something that samples measure.
    #[n(14)]
    Measure(#[n(0)] Measure),
    /// Some of a process's CPU time has no samples. A later event for the same cause replaces it.
    #[n(15)]
    Unsampled {
        /// The process's id.
        #[n(0)]
        process: u64,
        /// Why not.
        #[n(1)]
        cause: Unsampled,
        /// How much: measured for [`Unsampled::StartAndExit`], and an upper bound for the others.
        #[n(2)]
        cpu_ns: u64,
    },
    /// A coroutine, greenlet, fiber or virtual thread.
    #[n(16)]
    Task(#[n(0)] Task),
    /// What a source file held.
    #[n(17)]
    Fingerprint(#[n(0)] Fingerprint),
    /// An image has a heap whose allocations were not sampled, though memory was asked for.
    #[n(18)]
    UnseenHeap {
        /// The image's id.
        #[n(0)]
        image: u64,
        /// Which heap.
        #[n(1)]
        heap: UnseenHeap,
    },
    /// Something that threads wait for.
    #[n(19)]
    Object(#[n(0)] Object),
    /// One location, called from a shorter stack.
    #[n(100)]
    Stack(#[n(0)] Stack),
    /// One observation of one measure.
    #[n(101)]
    Sample(#[n(0)] Sample),
    /// When a sampled allocation was freed.
    #[n(102)]
    Lifetime(#[n(0)] Lifetime),
    /// One wait of a thread, and who ended it.
    #[n(103)]
    Wait(#[n(0)] Wait),
    /// The resident size of a process at one time.
    #[n(104)]
    Resident(#[n(0)] Resident),
}

/// How a recording was set up.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Begin {
    /// The profiled command and its arguments.
    #[n(0)]
    pub command: Vec<String>,
    /// The machine's name.
    #[n(1)]
    pub host: String,
    /// The wall-clock time of time zero, in nanoseconds since 1970.
    #[n(2)]
    pub unix_time_ns: u64,
    /// What drove the samples, if softstep took them.
    #[n(3)]
    pub clock: Option<Clock>,
    /// The folder that holds samples which are not yet in the file.
    #[n(4)]
    pub spool: Option<PathBuf>,
    /// The processor's architecture, such as `x86_64`, if it is known.
    #[n(5)]
    pub architecture: Option<Word>,
    /// Whether it is of one task and those that it started, and so is always shown by task.
    #[n(6)]
    pub is_of_task: Option<bool>,
    /// The time from which it has been kept, if all before has been dropped. Readers count from there.
    #[n(7)]
    pub kept_from_ns: Option<u64>,
}

impl Begin {
    /// The architecture that this softstep runs on, and so records.
    pub const OWN_ARCHITECTURE: Word = Word::new(std::env::consts::ARCH);
}

named_enum! {
    /// What interrupts a running thread to sample it.
    Clock {
        /// A perf event at the full rate, with a CPU timer beside it for kernel time.
        Perf = "perf",
        /// A CPU timer alone, which fires at most once per kernel tick.
        Timer = "timer",
        /// Nothing: the recorder polls it from outside.
        Poll = "poll",
    }
}

/// What the kernel and the agent counted, to set beside the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Totals {
    /// The CPU time that the kernel charged to the whole tree, if known.
    #[n(0)]
    pub cpu_ns: Option<u64>,
    /// Samples that were taken but found no room.
    #[n(1)]
    pub dropped_samples: u64,
    /// The time that those samples stood for.
    #[n(2)]
    pub dropped_ns: u64,
    /// Records other than samples that found no room or made no sense.
    #[n(3)]
    pub dropped_records: u64,
    /// The bytes that the dropped samples of allocations stood for, if there were any.
    #[n(4)]
    pub dropped_bytes: Option<u64>,
}

/// A sentence for the user, with the remedy if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Notice {
    /// Whether the profile is poorer than the user would assume.
    #[n(0)]
    pub warning: bool,
    /// The sentence, without a `warning:` prefix.
    #[n(1)]
    pub text: String,
}
