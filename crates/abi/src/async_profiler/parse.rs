//! Reads the words and `key=value` pairs of a command, which commas separate.

use super::{Action, Event, NativeFrames, Objection, Options, Output, values};

const UNSUPPORTED_EVENT: &str = "this event is not supported, and is not recorded; \
    there are cpu, itimer, ctimer, wall, alloc, nativemem, lock and nativelock";
const LONGEST_NAME: usize = 16;

pub(super) fn split(option: &str) -> (&str, Option<&str>) {
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

fn required(value: Option<&str>) -> Result<&str, &'static str> {
    value.filter(|value| !value.is_empty()).ok_or("it needs a value")
}

impl<'a> Options<'a> {
    /// Refuses only a wrong value that async-profiler refuses too.
    pub fn parse(text: &'a str) -> Result<Self, Objection<'a>> {
        let mut options = Self { text, ..Self::default() };
        for option in text.split(',') {
            options.add(option).map_err(|why| (option, why))?;
        }
        Ok(options)
    }

    /// Only the `log` of a command that is refused, which is where the refusal goes.
    pub fn log_alone(text: &'a str) -> Self {
        let log = Self { text, ..Self::default() }.values_of("log").last();
        Self { log: log.filter(|path| !path.is_empty()), ..Self::default() }
    }

    /// Each option that is unknown, or that does less here than it does in async-profiler.
    pub fn warnings(&self) -> impl Iterator<Item = Objection<'a>> {
        let own = |option| Some((option, Self::default().add(option).ok()??));
        let options = *self;
        let is_left_out = move |option: &&str| {
            let mut alone = Self::default();
            let is_event =
                alone.add(option).is_ok() && !split(option).0.eq_ignore_ascii_case("all");
            let event = alone.event();
            is_event
                && (event.is_of_memory() || event.is_of_locks() || alone.wall_ns.is_some())
                && !options.records(event)
        };
        let second_event = self.text.split(',').filter(is_left_out);
        let why = "only a JFR file holds a second event, so this one is not recorded";
        self.text.split(',').filter_map(own).chain(second_event.map(move |option| (option, why)))
    }

    /// Takes in one option, and gives the warning about it, if there is one.
    fn add(&mut self, option: &'a str) -> Result<Option<&'static str>, &'static str> {
        let (name, value) = split(option);
        let mut buffer = [0; LONGEST_NAME];
        let length = buffer.iter_mut().zip(name.bytes()).map(|(to, from)| *to = from).count();
        buffer.make_ascii_lowercase();
        let name = str::from_utf8(&buffer[..length]).unwrap_or("?");
        if self.add_action(name) || self.add_output(name, value) || self.add_switch(name) {
            let why = "the file has softstep's samples, and none of the JVM's own events";
            return Ok((name == "jfrsync").then_some(why));
        }
        match name {
            "event" => {
                let event = match required(value)? {
                    "cpu" | "cpu-clock" | "itimer" | "ctimer" => Event::Cpu,
                    "wall" => Event::Wall,
                    "alloc" => {
                        self.alloc_bytes.get_or_insert(0);
                        self.event.unwrap_or(Event::Alloc)
                    }
                    "nativemem" => {
                        self.nativemem_bytes.get_or_insert(0);
                        self.event.unwrap_or(Event::NativeMemory)
                    }
                    "lock" => {
                        self.lock = true;
                        self.event.unwrap_or(Event::Lock)
                    }
                    "nativelock" => {
                        self.nativelock = true;
                        self.event.unwrap_or(Event::NativeLock)
                    }
                    _ => {
                        self.event.get_or_insert(Event::Unsupported);
                        return Ok(Some(UNSUPPORTED_EVENT));
                    }
                };
                self.event = Some(event);
            }
            "cpu" => self.event = Some(Event::Cpu),
            "wall" => self.wall_ns = Some(value.map_or(Ok(0), values::interval_ns).unwrap_or(0)),
            "all" => {
                self.event.get_or_insert(Event::Cpu);
                self.wall_ns.get_or_insert(0);
                self.alloc_bytes.get_or_insert(0);
                self.nativemem_bytes.get_or_insert(0);
                (self.live, self.lock, self.nativelock) = (true, true, true);
            }
            "alloc" => self.alloc_bytes = Some(value.map_or(Ok(0), values::bytes)?),
            "nativemem" => self.nativemem_bytes = Some(value.map_or(Ok(0), values::bytes)?),
            // Their value thins out async-profiler's events, and softstep's are samples already.
            "lock" => self.lock = true,
            "nativelock" => self.nativelock = true,
            "trace" => {
                self.has_unsupported_event = true;
                return Ok(Some(UNSUPPORTED_EVENT));
            }
            "interval" => {
                let ns = Some(values::interval_ns(required(value)?)?).filter(|&ns| ns > 0);
                self.interval_ns = Some(ns.ok_or("expected a time above 0")?);
                self.interval_bytes = values::bytes(required(value)?).ok();
            }
            "timeout" => self.timeout = values::time(required(value)?)?,
            "loop" => self.repeat = values::time(required(value)?)?,
            "jstackdepth" => self.depth = Some(values::depth(required(value)?)?),
            "file" => self.file = Some(required(value)?),
            "log" => self.log = required(value).ok(),
            "loglevel" => {
                let level = required(value)?;
                self.hides_errors = level.eq_ignore_ascii_case("none");
                self.hides_warnings = self.hides_errors || level.eq_ignore_ascii_case("error");
            }
            "title" => self.title = value,
            "filter" => self.filter = Some(value.unwrap_or_default()),
            "cstack" => {
                self.native_frames = match value {
                    None => self.native_frames,
                    Some("fp" | "dwarf" | "lbr" | "vm") => {
                        self.native_frames.or(Some(NativeFrames::Called))
                    }
                    Some("vmx") => Some(NativeFrames::All),
                    Some(_) => Some(NativeFrames::None),
                }
            }
            "features" => {
                let has = |feature: &str| value.unwrap_or_default().contains(feature);
                if has("mixed") {
                    self.native_frames = Some(NativeFrames::All);
                }
                let adds_output = ["stats", "vtable", "comptask", "pcaddr"].into_iter().any(has);
                return Ok(adds_output.then_some("only the feature mixed is supported"));
            }
            // These are read when the file is written.
            "include" | "exclude" => {}
            // These tune the way in which async-profiler gets samples that softstep has anyway.
            "" | "tlab" | "alluser" | "signal" | "clock" | "nobatch" | "fdtransfer" | "mcache"
            | "memlimit" | "chunksize" | "chunktime" | "framebuf" | "safemode" => {}
            "proc" | "ratelimit" | "sched" | "record-cpu" | "target-cpu" | "begin" | "end"
            | "nostop" | "ttsp" | "allkernel" | "server" | "minwidth" | "inverted" | "width"
            | "height" => {
                return Ok(Some("this option is not supported, and has no effect"));
            }
            _ => return Ok(Some("this option is unknown, and has no effect")),
        }
        Ok(None)
    }

    fn add_action(&mut self, name: &str) -> bool {
        self.action = Some(match name {
            "start" => Action::Start,
            "resume" => Action::Resume,
            "stop" => Action::Stop,
            "dump" => Action::Dump,
            "status" => Action::Status,
            "list" => Action::List,
            "version" => Action::Version,
            _ => return false,
        });
        true
    }

    fn add_output(&mut self, name: &str, value: Option<&str>) -> bool {
        let (flat, traces) = match self.output {
            Some(Output::Text { flat, traces }) => (flat, traces),
            _ => (0, 0),
        };
        self.output = Some(match name {
            // `asprof metrics` names an output as well.
            _ if self.output == Some(Output::Metrics)
                && Self::default().add_output(name, value) =>
            {
                Output::Metrics
            }
            "metrics" => Output::Metrics,
            "collapsed" | "folded" => Output::Collapsed,
            "flamegraph" | "html" | "tree" => Output::Page,
            "svg" => Output::Svg,
            "jfr" | "jfrsync" | "jfropts" => Output::Jfr,
            "otlp" => Output::Otlp,
            "summary" => Output::Text { flat, traces },
            "flat" => Output::Text { flat: values::rows(value), traces },
            "traces" => Output::Text { flat, traces: values::rows(value) },
            _ => return false,
        });
        // Version 1 took the counter as an output's value.
        self.total |= value == Some("total");
        true
    }

    fn add_switch(&mut self, name: &str) -> bool {
        let switch = match name {
            "samples" | "total" => &mut self.total,
            "live" => &mut self.live,
            "nofree" => &mut self.nofree,
            "quiet" => &mut self.quiet,
            "threads" => &mut self.threads,
            "reverse" => &mut self.reverse,
            "simple" => &mut self.simple,
            "sig" => &mut self.sig,
            "ann" => &mut self.ann,
            "lib" => &mut self.lib,
            "dot" => &mut self.dot,
            "norm" => &mut self.norm,
            _ => return false,
        };
        *switch = name != "samples";
        true
    }
}
