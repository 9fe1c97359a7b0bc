//! What changed between two profiles, in shares of each one's total.

use rustc_hash::FxHashMap;

use super::CallTree;
use crate::model::{Profile, State};

/// Sampling alone raises a share by this many standard errors in one comparison out of a hundred.
const NOISE_IN_STANDARD_ERRORS: f64 = 2.33;

/// A part of the total, from 0 to 1, in each of two profiles.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    /// In the first profile.
    pub before: f64,
    /// In the second.
    pub after: f64,
    /// How far sampling alone could set the two apart.
    pub noise: f64,
}

impl Shift {
    /// How much the share grew; negative if it shrank.
    pub fn growth(self) -> f64 {
        self.after - self.before
    }

    /// Whether sampling alone does not explain it.
    pub fn is_significant(self) -> bool {
        self.growth().abs() > self.noise
    }

    /// Whether it grew by more than `limit`, and by more than the rounding of the arithmetic.
    pub fn exceeds(self, limit: f64) -> bool {
        self.growth() > limit + 1e-9
    }
}

/// How one function's shares moved.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The function's name.
    pub name: String,
    /// Its share by self time.
    pub own: Shift,
    /// Its share with its callees.
    pub total: Shift,
}

/// Every function of either profile, by how far its self share moved and then its total share.
pub fn changes(before: &Profile, after: &Profile) -> Vec<Change> {
    let trees = [before, after].map(CallTree::of);
    let mut shares: FxHashMap<&str, [[f64; 2]; 2]> = FxHashMap::default();
    for (side, tree) in trees.iter().enumerate() {
        let whole = tree.total_ns() as f64;
        for cost in tree.costs() {
            let [own, total] = shares.entry(cost.name).or_default();
            own[side] = cost.self_ns as f64 / whole;
            total[side] = cost.total_ns as f64 / whole;
        }
    }

    let [first, second] = [before, after].map(effective_samples);
    let shift = |[before, after]: [f64; 2]| {
        let pooled = (before * first + after * second) / (first + second);
        let variance = (pooled * (1.0 - pooled)).max(0.0) * (1.0 / first + 1.0 / second);
        Shift { before, after, noise: NOISE_IN_STANDARD_ERRORS * variance.sqrt() }
    };
    let mut changes: Vec<Change> = (shares.into_iter())
        .map(|(name, [own, total])| Change {
            name: name.into(),
            own: shift(own),
            total: shift(total),
        })
        .collect();
    let by = |a: Shift, b: Shift| b.growth().abs().total_cmp(&a.growth().abs());
    changes.sort_by(|a, b| by(a.own, b.own).then(by(a.total, b.total)).then(a.name.cmp(&b.name)));
    changes
}

/// How many equal, independent samples would be as noisy as these; at least 1.
///
/// A tick is one observation, however long it stands for. A wait was measured, and an imported
/// sample is a sum, so those count once for each period.
pub fn effective_samples(profile: &Profile) -> f64 {
    let (mut sum, mut squares) = (0.0, 0.0);
    for sample in &profile.samples {
        let recording = profile.recording_of(sample);
        let is_tick = sample.state == State::Running && recording.clock.is_some();
        let observation_ns = if is_tick { sample.weight_ns } else { recording.period_ns };
        sum += sample.weight_ns as f64;
        squares += sample.weight_ns as f64 * observation_ns as f64;
    }
    (sum * sum / squares).max(1.0)
}
