//! What the user asked for.

use std::path::PathBuf;
use std::time::Duration;

use softstep_profile::file::event::{Clock, Mode};
use softstep_profile::filter::Glob;
use softstep_spool::Arguments;

/// The highest rate that may be asked for. Clocks run slower where the machine cannot keep up.
pub const MAX_RATE_HZ: u32 = 1_000_000;

/// How to record.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The profile's file.
    pub output: PathBuf,
    /// Add to that file rather than replace it.
    pub append: bool,
    /// Samples for each second of a thread's time.
    pub rate_hz: u32,
    /// What to measure.
    pub mode: Mode,
    /// To sample allocations too: the longest mean interval between samples, in bytes.
    pub memory_interval: Option<u64>,
    /// The clock, or `None` for the best that there is.
    pub clock: Option<Clock>,
    /// What takes the samples.
    pub engine: Engine,
    /// Which threads to keep.
    pub threads: Threads,
    /// Whether to sample more than the first process.
    pub children: bool,
    /// What is kept of command lines.
    pub arguments: Arguments,
    /// Go on until every descendant has ended.
    pub wait_all: bool,
    /// Begin paused.
    pub paused: bool,
    /// Begin paused, and resume after this long.
    pub delay: Option<Duration>,
    /// Stop sampling after this long, which counts from the end of the delay.
    pub duration: Option<Duration>,
    /// The size of the spool, or `None` for one that suits the machine.
    pub spool_bytes: Option<u64>,
    /// Hand over the samples at intervals, and keep the file small.
    pub continuous: Option<Continuous>,
}

impl Settings {
    pub(crate) fn period_ns(&self) -> u64 {
        1_000_000_000 / u64::from(self.rate_hz.clamp(1, MAX_RATE_HZ))
    }
}

/// How to record without end.
#[derive(Clone, Copy, Debug)]
pub struct Continuous {
    /// How often to name the frames, hand the samples to the listener, and look at the file's size.
    pub every: Duration,
    /// How the file is kept small.
    pub retention: Retention,
}

/// What becomes of the older samples.
#[derive(Clone, Copy, Debug)]
pub enum Retention {
    /// The file is set aside as `FILE.1`, and that as `FILE.2`.
    Rotate {
        /// From this size on.
        bytes: u64,
        /// How many such files to keep.
        keep: u32,
    },
    /// The file holds this much of the newest time, and up to a fifth more.
    KeepLast(Duration),
}

impl Retention {
    /// A file that keeps the newest time is trimmed so often within that time.
    pub const TRIMS: u32 = 5;
}

/// Which threads to keep.
#[derive(Clone, Debug, Default)]
pub enum Threads {
    /// Every thread.
    #[default]
    All,
    /// The first thread of each process.
    Main,
    /// Those whose name, at each sample, matches this glob.
    Named(Glob),
}

/// What takes the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// The agent, and the outside engine wherever that cannot.
    Auto,
    /// The agent alone.
    Agent,
    /// Perf events alone, or for a running process polls where those are denied. Nothing is loaded.
    Outside,
}
