//! What a file's events measure.

use softstep_abi::async_profiler::{DEFAULT_CPU_NS, DEFAULT_WALL_NS};
use softstep_profile::file::event::{Measure, Mode, Unit};

use super::state;
use super::value::{File, Value};
use crate::Error;

/// Events whose weights can be added up. The first that a file has is its main measure.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    CpuTime,
    Execution,
    Wall,
    /// async-profiler's samples of a perf event or of calls to one method.
    Counter,
    /// The CPU samples of Datadog's profiler, whose period is not read.
    Datadog,
    NativeMethod,
    AllocationSamples,
    TlabAllocations,
    Malloc,
    Locks,
}

/// What a chunk says about how its samples were taken.
#[derive(Clone, Default)]
pub struct Settings {
    /// The JDK's periods for threads in Java and in native methods.
    java_period_ns: Option<u64>,
    native_period_ns: Option<u64>,
    /// async-profiler's options of these names.
    event: String,
    interval: Option<u64>,
    wall_ns: Option<u64>,
    pub pid: u32,
}

/// As the JDK spells it: `20 ms`.
fn timespan_ns(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    let units =
        [("ns", 1), ("us", 1_000), ("ms", 1_000_000), ("s", 1_000_000_000), ("m", 60_000_000_000)];
    let (_, unit_ns) = units.into_iter().find(|(name, _)| *name == unit.trim())?;
    number.parse::<u64>().ok()?.checked_mul(unit_ns).filter(|&ns| ns > 0)
}

impl Settings {
    /// Those of each chunk. One that has none keeps those of the chunk before.
    pub fn of<'a>(file: &'a File<'a>) -> Result<Vec<Self>, Error> {
        let mut all = Vec::<Self>::new();
        for chunk in 0..file.chunks.len() {
            let earlier = all.last().cloned().unwrap_or_default();
            let (mut own, mut pid) = (None::<Self>, earlier.pid);
            for event in file.events(chunk) {
                match &*event.kind.name {
                    "jdk.ActiveSetting" => own.get_or_insert_default().add(event)?,
                    "jdk.JVMInformation" => pid = event.number("pid")?.unwrap_or(0) as u32,
                    _ => {}
                }
            }
            all.push(Self { pid, ..own.unwrap_or(earlier) });
        }
        Ok(all)
    }

    fn add(&mut self, setting: Value<'_>) -> Result<(), Error> {
        let value = setting.text("value")?;
        let subject = setting.number("id")?.and_then(|id| setting.chunk().types.get(id).ok());
        match (&*setting.text("name")?, subject.map_or("", |kind| &kind.name)) {
            ("period", "jdk.ExecutionSample") => {
                self.java_period_ns = self.java_period_ns.or(timespan_ns(&value));
            }
            ("period", "jdk.NativeMethodSample") => {
                self.native_period_ns = self.native_period_ns.or(timespan_ns(&value));
            }
            ("event", _) => self.event = format!("{value:.255}"),
            ("interval", _) => self.interval = value.parse().ok(),
            ("wall", _) => self.wall_ns = value.parse().ok(),
            _ => {}
        }
        Ok(())
    }

    /// Whether the JDK's own sampler took the execution samples.
    pub fn is_from_jdk(&self) -> bool {
        self.event.is_empty() && self.java_period_ns.is_some()
    }

    pub fn series_of(&self, event: Value<'_>) -> Result<Option<Series>, Error> {
        Ok(Some(match &*event.kind.name {
            "jdk.CPUTimeSample" => Series::CpuTime,
            "jdk.ExecutionSample" => match &*self.event {
                "wall" => Series::Wall,
                _ if self.wall_ns.is_some() && event.text("state")? != state::ON_CPU => {
                    Series::Wall
                }
                "" | "cpu" | "cpu-clock" | "itimer" | "ctimer" => Series::Execution,
                _ => Series::Counter,
            },
            "profiler.WallClockSample" => Series::Wall,
            "datadog.ExecutionSample" => Series::Datadog,
            "jdk.NativeMethodSample" => Series::NativeMethod,
            "jdk.ObjectAllocationSample" => Series::AllocationSamples,
            "jdk.ObjectAllocationInNewTLAB" | "jdk.ObjectAllocationOutsideTLAB" => {
                Series::TlabAllocations
            }
            "profiler.Malloc" => Series::Malloc,
            "jdk.JavaMonitorEnter" | "jdk.ThreadPark" | "profiler.NativeLock" => Series::Locks,
            _ => return Ok(None),
        }))
    }

    /// What one of the event's samples stands for, in the unit of its series, if the file says.
    pub fn weight(&self, series: Series, event: Value<'_>) -> Result<Option<u64>, Error> {
        // async-profiler's settings say 0 for its default interval.
        let or_default = |ns: u64, default_ns| if ns == 0 { default_ns } else { ns };
        let ticks = |name| Ok(event.number(name)?.map(|ticks| event.chunk().nanoseconds(ticks)));
        let bytes = |name| Ok(event.number(name)?.map(|bytes| bytes.cast_signed().max(0) as u64));
        match series {
            Series::CpuTime => ticks("samplingPeriod"),
            Series::Execution => {
                Ok(self.interval.map(|ns| or_default(ns, DEFAULT_CPU_NS)).or(self.java_period_ns))
            }
            Series::Wall => {
                Ok(self.wall_ns.or(self.interval).map(|ns| or_default(ns, DEFAULT_WALL_NS)))
            }
            Series::Counter => Ok(self.interval.filter(|&count| count > 0)),
            Series::Datadog => Ok(None),
            Series::NativeMethod => Ok(self.native_period_ns),
            Series::AllocationSamples => bytes("weight"),
            Series::TlabAllocations => match bytes("tlabSize")? {
                None | Some(0) => bytes("allocationSize"),
                size => Ok(size),
            },
            Series::Malloc => bytes("size"),
            Series::Locks => ticks("duration"),
        }
    }

    /// What a series measures, and the weight of every sample if the file does not give it.
    pub fn measure(&self, series: Series, period: Option<u64>) -> (Measure, Option<u64>) {
        let measure = match (series, period) {
            (Series::Counter, None) => {
                return (Measure::new(format!("samples of {}", self.event), Unit::Count), Some(1));
            }
            (_, None) => return (Measure::samples(), Some(Unit::Samples.scale())),
            (Series::CpuTime | Series::Execution | Series::Datadog, Some(period_ns)) => {
                Measure::time(Mode::Cpu, period_ns)
            }
            (Series::Wall, Some(period_ns)) => Measure::time(Mode::Wall, period_ns),
            (Series::Counter, _) => Measure::new(&self.event, Unit::Count),
            (Series::NativeMethod, _) => Measure::new("time in native methods", Unit::Nanoseconds),
            (Series::AllocationSamples | Series::TlabAllocations, _) => {
                Measure::new("allocations", Unit::Bytes)
            }
            (Series::Malloc, _) => Measure::new("native allocations", Unit::Bytes),
            (Series::Locks, _) => Measure::new("delay", Unit::Nanoseconds),
        };
        (measure, None)
    }
}

impl Series {
    /// The name of its measure, where an earlier series has the usual one.
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuTime => "cpu",
            Self::Execution => "execution",
            Self::Wall => "wall",
            Self::Counter => "counter",
            Self::Datadog => "datadog",
            Self::NativeMethod => "native methods",
            Self::AllocationSamples => "allocation samples",
            Self::TlabAllocations => "TLAB allocations",
            Self::Malloc => "malloc",
            Self::Locks => "locks",
        }
    }
}
