//! What samples measure, and how a value reads in its unit.

use std::fmt;

use minicbor::{Decode, Encode};

use crate::word::named_enum;

/// The period of a profile that does not state one.
pub const DEFAULT_PERIOD_NS: u64 = 1_000_000;

/// Something that samples measure. Each measure has its own samples.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Measure {
    /// The measure's id. A recording shows the one with the lowest, unless asked for another.
    #[n(0)]
    pub id: u32,
    /// What `--measure` calls it: `time`, or another tool's name, such as `inuse_space`.
    #[n(1)]
    pub name: String,
    /// The unit of its values.
    #[n(2)]
    pub unit: Unit,
    /// The value that one sample was asked to stand for.
    #[n(3)]
    pub period: u64,
    /// Which time it is, if it is known to be CPU time or wall time.
    #[n(4)]
    pub mode: Option<Mode>,
}

named_enum! {
    /// Which of a thread's time is sampled.
    Mode {
        /// Time on a CPU.
        Cpu = "cpu",
        /// All of each thread's life.
        Wall = "wall",
    }
}

named_enum! {
    /// The unit of a value.
    Unit {
        /// Time.
        Nanoseconds = "nanoseconds",
        /// Samples whose length is unknown. Values are in millionths, since counts may be fractions.
        Samples = "samples",
        /// Memory or data.
        Bytes = "bytes",
        /// Objects or events.
        Count = "count",
    }
}

impl Unit {
    /// The value that stands for one of it.
    pub fn scale(self) -> u64 {
        if self == Self::Samples { 1_000_000 } else { 1 }
    }

    /// A value for people. But for bytes, which span too much, all of one unit have one scale, so
    /// that rows are easy to compare.
    pub fn text(self, value: u64) -> String {
        match self {
            Self::Nanoseconds => format!("{:.1} ms", value as f64 / 1e6),
            Self::Samples => ((value as f64 / self.scale() as f64 * 1e2).round() / 1e2).to_string(),
            Self::Bytes => size_text(value),
            Self::Count => value.to_string(),
            Self::Other(word) => format!("{value} {word}"),
        }
    }
}

/// `512 B`, `1.5 MiB`.
fn size_text(bytes: u64) -> String {
    let mut size = bytes as f64;
    for prefix in ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().take_while(|_| bytes >= 1024) {
        size /= 1024.0;
        if size < 1023.95 {
            return format!("{size:.1} {prefix}B");
        }
    }
    format!("{bytes} B")
}

impl Measure {
    /// The name of the measure that softstep records.
    pub const TIME: &str = "time";

    /// CPU time or wall time, with the id 0.
    pub fn time(mode: Mode, period_ns: u64) -> Self {
        Self { period: period_ns, mode: Some(mode), ..Self::new(Self::TIME, Unit::Nanoseconds) }
    }

    /// The name of the measure in which softstep stores allocations.
    pub const ALLOCATED: &str = "allocated";
    /// The id that softstep gives that measure.
    pub const ALLOCATED_ID: u32 = 1;

    /// Allocated bytes, with at most about `interval` of them between two samples.
    pub fn allocated(interval: u64) -> Self {
        Self { id: Self::ALLOCATED_ID, period: interval, ..Self::new(Self::ALLOCATED, Unit::Bytes) }
    }

    /// The id of the samples with which a rotated file repeats the blocks that are still live. They
    /// belong to the measure of allocations, and have no definition of their own.
    pub const CARRIED_ID: u32 = u32::MAX;
    /// The id of the samples of tasks that are on no thread. They belong to the measure of wall time, and
    /// have no definition of their own.
    pub const SUSPENDED_ID: u32 = u32::MAX - 1;

    /// Anything else, with the id 0. Its period is one of the unit, or for a time one microsecond.
    pub fn new(name: impl Into<String>, unit: Unit) -> Self {
        let period = if unit == Unit::Nanoseconds { 1000 } else { unit.scale() };
        Self { id: 0, name: name.into(), unit, period, mode: None }
    }

    /// Samples of which nothing more is known.
    pub fn samples() -> Self {
        Self::new("samples", Unit::Samples)
    }

    /// Whether it is CPU time or wall time.
    pub fn is_time(&self) -> bool {
        self.unit == Unit::Nanoseconds && matches!(self.mode, Some(Mode::Cpu | Mode::Wall))
    }

    /// Whether its values and the other's can be added up.
    pub fn adds_to(&self, other: &Self) -> bool {
        (&self.name, self.unit, self.is_time()) == (&other.name, other.unit, other.is_time())
    }

    /// A total with what it is of, such as `12.0 ms of CPU time`.
    pub fn amount(&self, value: u64) -> String {
        let (number, name) = (self.unit.text(value), &self.name);
        match (self.mode.filter(|_| self.is_time()), self.unit) {
            (Some(Mode::Wall), _) => format!("{number} of wall time, summed over threads"),
            (Some(_), _) => format!("{number} of CPU time"),
            (None, Unit::Samples) => format!("{number} samples of unknown length"),
            (None, Unit::Count) => format!("{number} {name}"),
            (None, _) => format!("{number} of {name}"),
        }
    }
}

/// The measure of a recording that does not say.
impl Default for Measure {
    fn default() -> Self {
        Self::time(Mode::Cpu, DEFAULT_PERIOD_NS)
    }
}

/// What is measured, as it is called in a sentence.
impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unit {
            _ if self.is_time() => f.write_str("CPU or wall time"),
            Unit::Samples => f.write_str("samples of unknown length"),
            unit => write!(f, "{} ({})", self.name, unit.word()),
        }
    }
}
