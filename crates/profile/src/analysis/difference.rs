//! What changed between two profiles.

use rustc_hash::FxHashMap;

use super::flat::FlatProfile;
use crate::model::Profile;
use crate::names::FunctionNames;

/// Sampling alone raises a figure by this many standard errors in one comparison out of a hundred.
const NOISE_IN_STANDARD_ERRORS: f64 = 2.33;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// Time, or whatever else was measured.
    Amounts,
    /// Shares of each profile's own total.
    Shares,
}

/// A part of each of two profiles. Growth and noise are fractions: of the first profile's total
/// where amounts are compared, and otherwise of each one's own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shift {
    /// Its value in the first profile and in the second.
    pub values: [u64; 2],
    /// Negative if it shrank.
    pub growth: f64,
    /// How far sampling alone could set the two apart.
    pub noise: f64,
}

impl Shift {
    /// Whether sampling alone does not explain it.
    pub fn is_significant(self) -> bool {
        self.growth.abs() > self.noise
    }

    /// Whether it grew by more than `limit`, and by more than the rounding of the arithmetic.
    pub fn exceeds(self, limit: f64) -> bool {
        self.growth > limit + 1e-9
    }
}

/// How one function moved.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The function's name.
    pub name: String,
    /// By itself.
    pub own: Shift,
    /// With its callees.
    pub total: Shift,
}

/// How a profile differs from an earlier one.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// All of each profile.
    pub whole: Shift,
    /// Every function of either, by how far it moved by itself and then with its callees.
    pub changes: Vec<Change>,
    /// How many equal, independent samples would be as noisy as each profile.
    pub effective_samples: [f64; 2],
}

impl Difference {
    /// Compares two profiles. Only a heap may be empty, and growth from one that is empty is a
    /// fraction of the second.
    pub fn of(before: &Profile, after: &Profile, by: Comparison) -> Self {
        let profiles = [before, after];
        let names = FunctionNames::for_comparison(profiles);
        let flat = [0, 1].map(|side| {
            FlatProfile::new(profiles[side], &names[side], &profiles[side].sums().by_stack)
        });
        let mut values: FxHashMap<&str, [[u64; 2]; 2]> = FxHashMap::default();
        for (side, flat) in flat.iter().enumerate() {
            for cost in flat.costs() {
                let [own, total] = values.entry(cost.name).or_default();
                (own[side], total[side]) = (cost.self_value, cost.total);
            }
        }

        let totals = profiles.map(Profile::total);
        let base = if totals[0] == 0 { totals[1] } else { totals[0] };
        let [old_total, new_total] = [base, totals[1]].map(|total| total.max(1) as f64);
        let effective_samples = profiles.map(effective_samples);
        let [old_samples, new_samples] = effective_samples;
        let is_of_heap = profiles.iter().all(|profile| profile.heap_measure().is_some());
        let known =
            is_of_heap.then(|| [0, 1].map(|side| Variances::of(profiles[side], &names[side])));
        let shift = |values: [u64; 2], variance_in: &dyn Fn(&Variances) -> f64| {
            let (old, new) = (values[0] as f64 / old_total, values[1] as f64 / new_total);
            let (growth, variance) = match (by, &known) {
                (Comparison::Amounts, Some([before, after])) => (
                    new * new_total / old_total - old,
                    (variance_in(before) + variance_in(after)) / (old_total * old_total),
                ),
                (Comparison::Shares, Some([before, after])) => {
                    let of_share = |share: f64, side: &Variances, total: f64| {
                        let inside = variance_in(side);
                        let outside = (side.whole - inside).max(0.0);
                        (inside * (1.0 - share).powi(2) + outside * share.powi(2)) / (total * total)
                    };
                    (new - old, of_share(old, before, old_total) + of_share(new, after, new_total))
                }
                // The number of samples in a function varies as that of any rare events does.
                (Comparison::Amounts, None) => {
                    let scale = new_total / old_total;
                    (new * scale - old, old / old_samples + new * scale * scale / new_samples)
                }
                (Comparison::Shares, None) => {
                    let pooled =
                        (old * old_samples + new * new_samples) / (old_samples + new_samples);
                    let spread = (pooled * (1.0 - pooled)).max(0.0);
                    (new - old, spread * (1.0 / old_samples + 1.0 / new_samples))
                }
            };
            Shift { values, growth, noise: NOISE_IN_STANDARD_ERRORS * variance.sqrt() }
        };
        let mut changes = Vec::from_iter(values.into_iter().map(|(name, [own, total])| Change {
            name: name.into(),
            own: shift(own, &|side| side.of_function(name)[0]),
            total: shift(total, &|side| side.of_function(name)[1]),
        }));
        let by = |a: Shift, b: Shift| b.growth.abs().total_cmp(&a.growth.abs());
        changes
            .sort_by(|a, b| by(a.own, b.own).then(by(a.total, b.total)).then(a.name.cmp(&b.name)));
        Self { whole: shift(totals, &|side| side.whole), changes, effective_samples }
    }
}

/// The variances of a measure of the heap. They do not follow from the sums, as those of time do:
/// one large block is known exactly, and the same bytes in small blocks are not.
struct Variances {
    whole: f64,
    /// Of each function's self value and total.
    functions: FxHashMap<String, [f64; 2]>,
}

impl Variances {
    fn of(profile: &Profile, names: &FunctionNames) -> Self {
        let mut by_stack = profile.stacks.map(|_| 0.0);
        profile.samples().for_each(|sample| by_stack[sample.stack] += sample.variance());
        let whole: f64 = by_stack.values().sum();
        // A flat profile sums integers.
        let unit = (whole * f64::EPSILON).max(1.0);
        let by_stack = by_stack.map(|variance| (variance / unit) as u64);
        let flat = FlatProfile::new(profile, names, &by_stack);
        let functions = (flat.costs().into_iter())
            .map(|it| (it.name.into(), [it.self_value, it.total].map(|sum| sum as f64 * unit)));
        Self { whole, functions: functions.collect() }
    }

    fn of_function(&self, name: &str) -> [f64; 2] {
        self.functions.get(name).copied().unwrap_or_default()
    }
}

/// How many equal, independent samples would be as noisy as these; at least 1.
///
/// A tick is one observation, however long it stands for. A wait was measured, and an imported
/// sample is a sum, so those count once for each period.
pub fn effective_samples(profile: &Profile) -> f64 {
    if let Some(error) = profile.standard_error() {
        return (profile.total() as f64 / error.max(1.0)).powi(2).max(1.0);
    }
    let (mut sum, mut squares) = (0.0, 0.0);
    for sample in profile.samples() {
        let recording = profile.recording_of(&sample);
        let is_tick = sample.is_running() && recording.clock.is_some();
        let observation = if is_tick { sample.value } else { recording.measure.period };
        sum += sample.value as f64;
        squares += sample.value as f64 * observation as f64;
    }
    (sum * sum / squares).max(1.0)
}
