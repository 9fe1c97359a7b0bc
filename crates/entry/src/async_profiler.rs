//! async-profiler's options. The agent checks them and starts the scope, and the recorder reads
//! them again to shape the file.

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;
/// How many rows and stacks text has, unless told.
const DEFAULT_ROWS: usize = 200;

/// What to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Output {
    Text { flat: usize, traces: usize },
    Collapsed,
    FlameGraph,
    Jfr,
}

/// Which native frames to keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NativeFrames {
    /// None in a stack that has Java frames.
    None,
    /// All but those that led to the first Java frame.
    #[default]
    Called,
    /// All.
    All,
}

/// The options, each under its own name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Options<'a> {
    text: &'a str,
    output: Option<Output>,
    interval_ns: Option<u64>,
    pub start: bool,
    pub wall: bool,
    pub file: Option<&'a str>,
    pub title: Option<&'a str>,
    pub timeout_ns: Option<u64>,
    pub loop_ns: Option<u64>,
    pub depth: Option<usize>,
    pub native_frames: NativeFrames,
    pub threads: bool,
    pub total: bool,
    pub simple: bool,
    pub sig: bool,
    pub ann: bool,
    pub lib: bool,
    pub dot: bool,
    pub norm: bool,
}

/// An option as it was given, and what is wrong with it.
pub type Refusal<'a> = (&'a str, &'static str);

fn split(option: &str) -> (&str, Option<&str>) {
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

fn with_unit(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let (_, unit) =
        units.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text[number.len()..]))?;
    number.parse::<u64>().ok()?.checked_mul(*unit).filter(|&ns| ns > 0)
}

fn interval_ns(text: &str) -> Result<u64, &'static str> {
    let units = [
        ("", 1),
        ("ns", 1),
        ("us", 1000),
        ("k", 1000),
        ("ms", MILLISECOND),
        ("m", MILLISECOND),
        ("s", SECOND),
        ("g", SECOND),
    ];
    with_unit(text, &units).ok_or("expected nanoseconds, or a time such as 10ms")
}

fn duration_ns(text: &str) -> Result<u64, &'static str> {
    let units = [
        ("", SECOND),
        ("s", SECOND),
        ("m", 60 * SECOND),
        ("h", 3600 * SECOND),
        ("d", 86400 * SECOND),
    ];
    with_unit(text, &units)
        .ok_or("expected seconds, or a length of time such as 5m; a time of day is not supported")
}

fn count(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("expected a number above 0")
}

impl<'a> Options<'a> {
    /// Reads words and `key=value` pairs, separated by commas. Nothing is ever ignored.
    pub fn parse(text: &'a str) -> Result<Self, Refusal<'a>> {
        let mut options = Self { text, ..Self::default() };
        for option in text.split(',').filter(|option| !option.is_empty()) {
            options.add(option).map_err(|why| (option, why))?;
        }
        let find = |name| text.split(',').find(|option| split(option).0 == name);
        let event = find("event").filter(|event| *event != "event=wall");
        if let Some(wall) = find("wall").filter(|_| event.is_some()) {
            Err((wall, "one event is recorded at a time; event=wall includes running time"))
        } else if options.file.is_none()
            && (options.loop_ns.is_some() || options.output() == Output::Jfr)
        {
            Err((find("loop").unwrap_or("jfr"), "it needs file=PATH"))
        } else if !options.start && !text.is_empty() {
            Err((text, "it needs the word start, since profiling cannot be started later"))
        } else {
            Ok(options)
        }
    }

    fn add(&mut self, option: &'a str) -> Result<(), &'static str> {
        let (flat, traces) = if let Some(Output::Text { flat, traces }) = self.output {
            (flat, traces)
        } else {
            (0, 0)
        };
        match split(option) {
            ("start" | "resume", None) => self.start = true,
            ("event", Some("cpu" | "itimer" | "ctimer")) => self.wall = false,
            ("event", Some("wall")) | ("wall", None) => self.wall = true,
            ("event", _) => {
                return Err("this event is not supported; use cpu, itimer, ctimer or wall");
            }
            ("wall", Some(value)) => {
                (self.wall, self.interval_ns) = (true, Some(interval_ns(value)?))
            }
            ("interval", Some(value)) => self.interval_ns = Some(interval_ns(value)?),
            ("timeout", Some(value)) => self.timeout_ns = Some(duration_ns(value)?),
            ("loop", Some(value)) => self.loop_ns = Some(duration_ns(value)?),
            ("jstackdepth", Some(value)) => self.depth = Some(count(value)?),
            ("file" | "include" | "exclude", Some("")) => return Err("it needs a value"),
            ("file", Some(value)) => self.file = Some(value),
            ("title", Some(value)) => self.title = Some(value),
            ("include" | "exclude", Some(_)) | ("quiet", None) => {}
            ("cstack", Some("no")) => self.native_frames = NativeFrames::None,
            ("cstack", Some("fp" | "dwarf" | "vm")) => self.native_frames = NativeFrames::Called,
            ("cstack", Some("vmx")) => self.native_frames = NativeFrames::All,
            ("collapsed" | "folded", None) => self.output = Some(Output::Collapsed),
            ("flamegraph" | "html", None) => self.output = Some(Output::FlameGraph),
            ("jfr", None) => self.output = Some(Output::Jfr),
            ("flat", rows) => {
                self.output =
                    Some(Output::Text { flat: rows.map_or(Ok(usize::MAX), count)?, traces })
            }
            ("traces", rows) => {
                self.output =
                    Some(Output::Text { flat, traces: rows.map_or(Ok(usize::MAX), count)? })
            }
            ("samples", None) => self.total = false,
            ("total", None) => self.total = true,
            ("threads", None) => self.threads = true,
            ("simple", None) => self.simple = true,
            ("sig", None) => self.sig = true,
            ("ann", None) => self.ann = true,
            ("lib", None) => self.lib = true,
            ("dot", None) => self.dot = true,
            ("norm", None) => self.norm = true,
            ("alloc" | "live" | "lock" | "nativemem" | "nativelock", _) => {
                return Err("allocation and lock events are not supported; leave it out");
            }
            _ => return Err("this option is not supported; leave it out"),
        }
        Ok(())
    }

    /// The time that a sample stands for.
    pub fn period_ns(&self) -> u64 {
        self.interval_ns.unwrap_or(if self.wall { 50 * MILLISECOND } else { 10 * MILLISECOND })
    }

    /// What was named, or else what the file's name implies.
    pub fn output(&self) -> Output {
        let suffix =
            self.file.and_then(|file| file.rsplit_once('.')).map_or("", |(_, suffix)| suffix);
        let by_suffix = [
            ("html", Output::FlameGraph),
            ("jfr", Output::Jfr),
            ("collapsed", Output::Collapsed),
            ("folded", Output::Collapsed),
        ];
        let implied = by_suffix.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(suffix));
        self.output
            .or(implied.map(|(_, output)| output))
            .unwrap_or(Output::Text { flat: DEFAULT_ROWS, traces: DEFAULT_ROWS })
    }

    /// The patterns of `include` or `exclude`.
    pub fn patterns(&self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.text
            .split(',')
            .map(split)
            .filter(move |(found, _)| *found == name)
            .filter_map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_follow_the_event_and_the_file() {
        let cpu = Options::parse("start,file=a.HTML").unwrap();
        assert_eq!((cpu.period_ns(), cpu.output()), (10 * MILLISECOND, Output::FlameGraph));
        let wall = Options::parse("start,event=wall,file=a.html,flat=5,traces,loop=2m").unwrap();
        assert_eq!((wall.period_ns(), wall.loop_ns), (50 * MILLISECOND, Some(120 * SECOND)));
        assert_eq!(wall.output(), Output::Text { flat: 5, traces: usize::MAX });
        assert_eq!(Options::parse("start,interval=250us").unwrap().period_ns(), 250_000);
    }

    #[test]
    fn what_cannot_be_done_is_refused_by_name() {
        for option in [
            "alloc=512k",
            "lock",
            "event=alloc",
            "reverse",
            "interval=0",
            "timeout=12:00",
            "wall=5ms",
            "threads=1",
            "loop=1s",
        ] {
            assert_eq!(Options::parse(&format!("start,event=cpu,{option}")).unwrap_err().0, option);
        }
        assert!(Options::parse("event=cpu").is_err() && Options::parse("").is_ok());
    }
}
