//! async-profiler's commands. The agent reads one to act on it, and the recorder reads it again to
//! shape the file.

mod parse;
#[cfg(test)]
mod tests;
mod values;

use core::ops::RangeInclusive;

pub use values::Time;
use values::{MILLISECOND, SECOND};

/// async-profiler's interval for CPU time, unless told.
pub const DEFAULT_CPU_NS: u64 = 10 * MILLISECOND;
/// The same for wall time.
pub const DEFAULT_WALL_NS: u64 = 50 * MILLISECOND;
/// The same for the bytes between two samples of allocations.
pub const DEFAULT_ALLOCATION_BYTES: u64 = 512 << 10;
/// How often threads are looked at where only their waits for locks are wanted.
const LOCK_PERIOD_NS: u64 = 10 * MILLISECOND;
/// How many rows and stacks text has, unless told.
const DEFAULT_TEXT: Output = Output::Text { flat: 200, traces: 200 };

/// What a command does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Action {
    Start,
    Resume,
    Stop,
    Dump,
    Status,
    List,
    Version,
}

/// What to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Output {
    Text {
        flat: usize,
        traces: usize,
    },
    Collapsed,
    Page,
    Svg,
    Jfr,
    Otlp,
    /// The number of samples.
    Metrics,
}

/// What is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Event {
    Cpu,
    Wall,
    /// Java objects.
    Alloc,
    /// Blocks from `malloc`.
    NativeMemory,
    /// Waits for Java's monitors and locks.
    Lock,
    /// Waits for any other lock.
    NativeLock,
    /// One that softstep does not have. The profile is empty, since time would pass for it.
    Unsupported,
}

impl Event {
    /// Whether its samples are of allocations.
    pub fn is_of_memory(self) -> bool {
        matches!(self, Self::Alloc | Self::NativeMemory)
    }

    /// Whether its samples are of waits for locks.
    pub fn is_of_locks(self) -> bool {
        matches!(self, Self::Lock | Self::NativeLock)
    }
}

/// Which native frames to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeFrames {
    /// None in a stack that has Java frames.
    None,
    /// Those that the innermost Java frame has called.
    Called,
    /// All.
    All,
}

/// The options, each under its own name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Options<'a> {
    text: &'a str,
    action: Option<Action>,
    output: Option<Output>,
    event: Option<Event>,
    /// Whether there is an option such as `trace`, which stands for an event of its own.
    has_unsupported_event: bool,
    interval_ns: Option<u64>,
    /// The value of `wall`, or 0 if it has none.
    wall_ns: Option<u64>,
    /// The value of `interval`, read as bytes.
    interval_bytes: Option<u64>,
    /// The values of `alloc` and `nativemem`, each 0 if it has none.
    alloc_bytes: Option<u64>,
    nativemem_bytes: Option<u64>,
    lock: bool,
    nativelock: bool,
    filter: Option<&'a str>,
    pub file: Option<&'a str>,
    pub log: Option<&'a str>,
    pub hides_warnings: bool,
    pub hides_errors: bool,
    pub quiet: bool,
    pub title: Option<&'a str>,
    pub timeout: Option<Time>,
    pub repeat: Option<Time>,
    /// The most Java frames, and how many are kept of a stack that has more.
    pub depth: Option<(usize, usize)>,
    pub native_frames: Option<NativeFrames>,
    pub threads: bool,
    pub total: bool,
    pub live: bool,
    pub nofree: bool,
    pub reverse: bool,
    pub simple: bool,
    pub sig: bool,
    pub ann: bool,
    pub lib: bool,
    pub dot: bool,
    pub norm: bool,
}

/// An option as it was given, and what there is to say against it.
pub type Objection<'a> = (&'a str, &'static str);

impl<'a> Options<'a> {
    /// These options of a dump, with what `start` settled about the samples themselves.
    pub fn with_recording_of(self, start: &Self) -> Self {
        Self {
            event: Some(start.event()).filter(|event| !event.is_of_memory()),
            wall_ns: None,
            alloc_bytes: start.alloc_bytes.filter(|_| start.records(Event::Alloc)),
            nativemem_bytes: start.nativemem_bytes.filter(|_| start.records(Event::NativeMemory)),
            lock: start.records(Event::Lock),
            nativelock: start.records(Event::NativeLock),
            live: start.live,
            nofree: start.nofree,
            threads: self.threads || start.threads,
            depth: self.depth.or(start.depth),
            native_frames: self.native_frames.or(start.native_frames),
            ..self
        }
    }

    /// A command that names only an output is a dump.
    pub fn action(&self) -> Option<Action> {
        self.action.or(self.named_output().map(|_| Action::Dump))
    }

    /// The event that any output shows. Wall time includes running time, and a JFR file tells the two
    /// apart, so it serves for both.
    pub fn event(&self) -> Event {
        match (self.event, self.wall_ns) {
            (Some(Event::Cpu), Some(_)) if self.output() != Output::Jfr => Event::Cpu,
            (_, Some(_)) => Event::Wall,
            (Some(event @ (Event::Cpu | Event::Wall)), None) => event,
            _ if self.alloc_bytes.is_some() => Event::Alloc,
            _ if self.nativemem_bytes.is_some() => Event::NativeMemory,
            _ if self.lock => Event::Lock,
            _ if self.nativelock => Event::NativeLock,
            (Some(event), None) => event,
            (None, None) if self.has_unsupported_event => Event::Unsupported,
            (None, None) => Event::Cpu,
        }
    }

    /// Whether it is that event, or a kind of allocation or of lock that a JFR file holds beside that.
    pub fn records(&self, event: Event) -> bool {
        let is_asked_for = match event {
            Event::Lock => self.lock,
            Event::NativeLock => self.nativelock,
            _ => self.bytes_of(event).is_some(),
        };
        self.event() == event || self.output() == Output::Jfr && is_asked_for
    }

    /// Whether the threads' sleeps must be observed.
    pub fn needs_wall_time(&self) -> bool {
        [Event::Wall, Event::Lock, Event::NativeLock].into_iter().any(|event| self.records(event))
    }

    fn bytes_of(&self, event: Event) -> Option<u64> {
        match event {
            Event::Alloc => self.alloc_bytes,
            Event::NativeMemory => self.nativemem_bytes,
            _ => None,
        }
    }

    /// The mean bytes between two samples of allocations, if any are recorded.
    pub fn allocation_interval(&self) -> Option<u64> {
        let unless_told = self.interval_bytes.filter(|_| self.event().is_of_memory());
        let recorded =
            [Event::Alloc, Event::NativeMemory].into_iter().filter(|&it| self.records(it));
        let told = recorded.map(|event| self.bytes_of(event).filter(|&bytes| bytes > 0));
        told.map(|bytes| bytes.or(unless_told).unwrap_or(DEFAULT_ALLOCATION_BYTES)).min()
    }

    /// Whether the file is to have CPU samples beside those of wall time.
    pub fn has_both_events(&self) -> bool {
        self.event == Some(Event::Cpu) && self.event() == Event::Wall
    }

    /// The time that a sample stands for.
    pub fn period_ns(&self) -> u64 {
        let cpu_ns = self.interval_ns.unwrap_or(DEFAULT_CPU_NS);
        let wall_ns = self.wall_ns.filter(|&ns| ns > 0);
        match (self.event(), self.event) {
            (Event::Cpu, _) => cpu_ns,
            (Event::Wall, Some(Event::Cpu)) => wall_ns.unwrap_or(cpu_ns).min(cpu_ns),
            (Event::Wall, None | Some(Event::Wall)) => {
                wall_ns.or(self.interval_ns).unwrap_or(DEFAULT_WALL_NS)
            }
            (Event::Wall, Some(_)) => wall_ns.unwrap_or(DEFAULT_WALL_NS),
            _ if self.needs_wall_time() => LOCK_PERIOD_NS,
            _ => SECOND,
        }
    }

    /// The output that is named, or else the one that the file's name implies.
    pub fn named_output(&self) -> Option<Output> {
        let by_suffix = [
            ("html", Output::Page),
            ("svg", Output::Svg),
            ("jfr", Output::Jfr),
            ("collapsed", Output::Collapsed),
            ("folded", Output::Collapsed),
        ];
        let implied = self.file.map(|file| {
            let suffix = file.rsplit_once('.').map_or("", |(_, suffix)| suffix);
            let known = by_suffix.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(suffix));
            known.map_or(DEFAULT_TEXT, |(_, output)| output)
        });
        match (self.output, implied) {
            // Version 1 drew its flame graphs in SVG, and later ones in HTML.
            (Some(Output::Page | Output::Svg), Some(Output::Page | Output::Svg)) => implied,
            _ => self.output.or(implied),
        }
    }

    /// That output, or else text.
    pub fn output(&self) -> Output {
        self.named_output().unwrap_or(DEFAULT_TEXT)
    }

    /// The values of an option that may be repeated, such as `include`.
    pub fn values_of(&self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.named(name).filter_map(|option| parse::split(option).1)
    }

    fn named(&self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.text.split(',').filter(move |option| parse::split(option).0.eq_ignore_ascii_case(name))
    }

    /// If `filter` limits wall time to chosen threads, the ids of those that it chooses itself.
    pub fn chosen_threads(&self) -> Option<impl Iterator<Item = RangeInclusive<u32>>> {
        let id = |text| u32::try_from(values::leading_number(text)?.0).ok();
        let list = self.filter.filter(|_| self.event() == Event::Wall)?;
        Some(list.split(|c: char| c != '-' && !c.is_ascii_alphanumeric()).filter_map(
            move |range| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                Some(id(first)?..=id(last)?)
            },
        ))
    }
}
