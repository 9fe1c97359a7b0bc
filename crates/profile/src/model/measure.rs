//! What weights stand for, and how they read in their own unit.

use super::{DEFAULT_PERIOD_NS, Measure, Mode, Profile, Unit};
use crate::file::StoredRecording;
use crate::file::event::Event;

impl Unit {
    /// The weight of one of it.
    pub fn weight(self) -> u64 {
        if self == Self::Samples { DEFAULT_PERIOD_NS } else { 1 }
    }

    /// Its name in pprof and in JSON.
    pub fn word(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Samples => "samples",
            Self::Bytes => "bytes",
            Self::Count => "count",
        }
    }

    /// A weight for people. All of one unit have one scale, so that rows are easy to compare.
    pub fn text(self, weight: u64) -> String {
        match self {
            Self::Nanoseconds => format!("{:.1} ms", weight as f64 / 1e6),
            Self::Samples => {
                ((weight as f64 / self.weight() as f64 * 1e2).round() / 1e2).to_string()
            }
            Self::Bytes => format!("{weight} B"),
            Self::Count => weight.to_string(),
        }
    }
}

impl Measure {
    /// Samples of which nothing more is known.
    pub fn samples() -> Self {
        Self { name: "samples".into(), unit: Unit::Samples }
    }

    /// What is measured, as it is called in a sentence. `None` is time.
    pub fn describe(measure: Option<&Self>) -> String {
        match measure {
            None => "CPU or wall time".into(),
            Some(Self { unit: Unit::Samples, .. }) => "samples of unknown length".into(),
            Some(Self { name, unit }) => format!("{name} ({})", unit.word()),
        }
    }
}

impl Profile {
    /// What the first recording measures, unless that is CPU or wall time.
    pub fn measure(&self) -> Option<&Measure> {
        self.recordings.values().next()?.measure.as_ref()
    }

    /// The unit of the weights.
    pub fn unit(&self) -> Unit {
        self.measure().map_or(Unit::Nanoseconds, |measure| measure.unit)
    }

    /// A total with what it is of, such as `12.0 ms of CPU time`.
    pub fn amount(&self, weight: u64) -> String {
        let number = self.unit().text(weight);
        match (self.measure(), self.mode()) {
            (None, Mode::Cpu) => format!("{number} of CPU time"),
            (None, Mode::Wall) => format!("{number} of wall time, summed over threads"),
            (Some(Measure { unit: Unit::Samples, .. }), _) => {
                format!("{number} samples of unknown length")
            }
            (Some(Measure { name, unit: Unit::Count }), _) => format!("{number} {name}"),
            (Some(Measure { name, .. }), _) => format!("{number} of {name}"),
        }
    }
}

impl StoredRecording {
    /// What it measures, unless that is CPU or wall time.
    pub fn measure(&self) -> Option<&Measure> {
        self.events.iter().find_map(|event| match event {
            Event::Measure(measure) => Some(measure),
            _ => None,
        })
    }

    /// If it holds samples of unknown length, makes each stand for this much CPU time.
    pub fn assume_period(&mut self, period_ns: u64) {
        if self.measure().is_none_or(|measure| measure.unit != Unit::Samples) {
            return;
        }
        self.events.retain(|event| !matches!(event, Event::Measure(_)));
        for event in &mut self.events {
            if let Event::Begin(begin) = event {
                begin.period_ns = period_ns;
            }
        }
        for sample in &mut self.samples {
            let weight = u128::from(sample.weight_ns) * u128::from(period_ns);
            let weight_ns = weight / u128::from(Unit::Samples.weight());
            sample.weight_ns = weight_ns.try_into().unwrap_or(u64::MAX);
        }
    }
}
