//! What the samples of a perf event stand for.

use softstep_profile::file::event::{Measure, Mode, Unit};

/// An event as perf prints it, such as `cycles:ppp`. It is empty if `-F` left it out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PerfEvent<'a>(pub &'a str);

impl<'a> PerfEvent<'a> {
    /// The two kinds of core in a hybrid processor count parts of one whole.
    pub fn new(text: &'a str) -> Self {
        let part = ["cpu_core/", "cpu_atom/"].iter().find_map(|pmu| text.strip_prefix(pmu));
        Self(part.unwrap_or(text).trim_end_matches('/'))
    }

    /// Without its modifiers and terms, so that two recordings of it can be compared.
    pub fn name(self) -> &'a str {
        let is_modifiers =
            |text: &str| text.chars().all(|letter| "ukhIGHpPSDWebR".contains(letter));
        let text =
            self.0.rsplit_once(':').filter(|it| is_modifiers(it.1)).map_or(self.0, |it| it.0);
        match text.split_once('/') {
            Some((name, rest))
                if is_modifiers(rest) || matches!(name, "cpu-clock" | "task-clock") =>
            {
                name
            }
            _ => text,
        }
    }

    fn is_clock(self) -> bool {
        matches!(self.name(), "cpu-clock" | "task-clock")
    }

    fn is_cycles(self) -> bool {
        self.name().ends_with("cycles")
    }

    /// Of several events, the one that is nearest to CPU time has the lowest rank.
    pub fn rank(self) -> impl Ord {
        (!self.is_clock(), !matches!(self.name(), "cycles" | "cpu-cycles"))
    }

    /// The period that `--header` states. A frequency fixes the period of a clock only.
    pub fn stated_period(self, text: &str) -> Option<u64> {
        let mut lines = text.lines().filter_map(|line| line.strip_prefix("# event : name = "));
        let line =
            lines.find(|line| PerfEvent::new(line.split(", ").next().unwrap_or("")).0 == self.0)?;
        let (_, rest) = line.split_once("sample_freq } = ")?;
        let number = rest.split(',').next()?.trim().parse::<u64>().ok()?;
        match line.contains(", freq = 1") {
            true => 1_000_000_000u64.checked_div(number).filter(|_| self.is_clock()),
            false => Some(number),
        }
    }

    /// What it measures, and the value of each sample if that is not its period.
    pub fn measure(self, period: Option<u64>) -> (Measure, Option<u64>) {
        let name = self.name();
        match period {
            Some(period_ns) if self.is_clock() => (Measure::time(Mode::Cpu, period_ns), None),
            Some(_) if name == "offcpu-time" => (Measure::new(name, Unit::Nanoseconds), None),
            Some(_) if name.is_empty() => (Measure::new("events", Unit::Count), None),
            Some(_) => (Measure::new(name, Unit::Count), None),
            None if name.is_empty() || self.is_clock() || self.is_cycles() => {
                (Measure::samples(), Some(Unit::Samples.scale()))
            }
            None => (Measure::new(format!("samples of {name}"), Unit::Count), Some(1)),
        }
    }
}
