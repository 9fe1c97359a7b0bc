//! What softstep adds to the files that it writes.

use serde::{Deserialize, Serialize};
use softstep_profile::model::{Measure, Mode, Unit};

/// What the weights stand for, which the format has no place for. softstep writes it under a key
/// of its own, as it does each profile's process and thread, and speedscope passes over those.
#[derive(Serialize, Deserialize)]
pub struct Meaning {
    mode: String,
    period_ns: u64,
    /// Unless it is CPU or wall time.
    measure: Option<OtherMeasure>,
}

#[derive(Serialize, Deserialize)]
struct OtherMeasure {
    name: String,
    unit: String,
}

impl Meaning {
    pub fn of(measure: &Measure) -> Self {
        let other = OtherMeasure { name: measure.name.clone(), unit: measure.unit.word().into() };
        let mode = measure.mode.unwrap_or(Mode::Cpu).word().into();
        Self { mode, period_ns: measure.period, measure: (!measure.is_time()).then_some(other) }
    }

    pub fn into_measure(self) -> Measure {
        match self.measure {
            Some(other) => Measure::new(other.name, Unit::from_word(&other.unit.to_lowercase())),
            None => Measure::time(Mode::from_word(&self.mode.to_lowercase()), self.period_ns),
        }
    }
}
