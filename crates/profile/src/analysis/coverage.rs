//! How much of the truth a profile holds.

use super::gaps::{Gap, gaps};
use super::sum_by;
use crate::model::{
    FunctionKind, Image, ImageId, Marker, ModuleId, Notice, Place, ProcessId, Profile, StackId,
    State, Table, Totals, Unfollowed,
};

/// A count of samples, and their weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub samples: u64,
    /// Their weight.
    pub sampled_ns: u64,
}

/// What was sampled in each process.
pub fn process_tallies(profile: &Profile) -> Table<ProcessId, Tally> {
    let mut tallies = profile.processes.map(|_| Tally::default());
    for sample in &profile.samples {
        let tally = &mut tallies[profile.image_of(sample).process];
        tally.samples += 1;
        tally.sampled_ns += sample.weight_ns;
    }
    tallies
}

/// What was sampled, beside what was lost, cut, unnamed or not followed.
pub struct Coverage<'a> {
    /// The weight of all samples.
    pub sampled_ns: u64,
    /// The part of it that was spent on a CPU.
    pub running_ns: u64,
    /// The sums over all recordings. The CPU time is known only if all of them know theirs.
    pub totals: Totals,
    /// The time under stacks that are not whole, by the reason, heaviest first.
    pub cut: Vec<(Marker, u64)>,
    /// The time whose innermost frame has no name, by module, heaviest first.
    pub unnamed: Vec<(ModuleId, u64)>,
    /// The images that were not sampled, by the reason.
    pub unfollowed: Vec<(Unfollowed, Vec<ImageId>)>,
    /// Those that were sampled from outside in the agent's stead, likewise.
    pub outside: Vec<(Unfollowed, Vec<ImageId>)>,
    /// The kernel's CPU time for processes with an unsampled image, less what was sampled in them.
    pub unfollowed_cpu_ns: u64,
    /// The CPU time that neither samples, drops nor unfollowed programs account for, by cause.
    pub gaps: Vec<Gap<'a>>,
    /// The recordings' notices, each once.
    pub notices: Vec<&'a Notice>,
}

impl<'a> Coverage<'a> {
    /// Measures a profile.
    pub fn of(profile: &'a Profile) -> Self {
        let weights = profile.stack_weights();
        let mut running = profile.processes.map(|_| 0u64);
        for sample in profile.samples.iter().filter(|s| s.state == State::Running) {
            running[profile.image_of(sample).process] += sample.weight_ns;
        }
        let unfollowed_cpu_ns = (profile.processes.iter())
            .filter(|(_, p)| (p.images.iter()).any(|&id| profile.images[id].unfollowed.is_some()))
            .map(|(id, process)| process.cpu_ns.unwrap_or(0).saturating_sub(running[id]))
            .fold(0, u64::saturating_add);
        let mut seen = std::collections::HashSet::new();
        let notices = profile.recordings.values().flat_map(|r| &r.notices);
        let (running_ns, totals) = (running.values().sum(), totals(profile));
        let known = [running_ns, totals.dropped_ns, unfollowed_cpu_ns];
        let missing_ns = known.into_iter().fold(totals.cpu_ns.unwrap_or(0), u64::saturating_sub);
        Self {
            sampled_ns: weights.values().sum(),
            running_ns,
            totals,
            gaps: gaps(profile, &running, missing_ns),
            cut: cut(profile, &weights),
            unnamed: unnamed(profile, &weights),
            unfollowed: by_reason(profile, |image| image.unfollowed),
            outside: by_reason(profile, |image| image.outside_because),
            unfollowed_cpu_ns,
            notices: notices.filter(|notice| seen.insert(&notice.text)).collect(),
        }
    }

    /// The time under stacks that reach their thread's root.
    pub fn whole_ns(&self) -> u64 {
        self.sampled_ns - self.cut.iter().map(|&(_, ns)| ns).sum::<u64>()
    }
}

fn totals(profile: &Profile) -> Totals {
    let all = profile.recordings.values().map(|r| r.totals);
    all.reduce(|a, b| Totals {
        cpu_ns: (a.cpu_ns.zip(b.cpu_ns)).map(|(a, b)| a.saturating_add(b)),
        dropped_samples: a.dropped_samples.saturating_add(b.dropped_samples),
        dropped_ns: a.dropped_ns.saturating_add(b.dropped_ns),
        dropped_records: a.dropped_records.saturating_add(b.dropped_records),
    })
    .unwrap_or_default()
}

fn cut(profile: &Profile, weights: &Table<StackId, u64>) -> Vec<(Marker, u64)> {
    let mut roots: Table<StackId, Option<Marker>> = Table::default();
    for stack in profile.stacks.values() {
        roots.push(match (stack.caller, profile.locations[stack.location].place) {
            (Some(caller), _) => roots[caller],
            (None, Place::Marker(marker)) if marker != Marker::Gap => Some(marker),
            (None, _) => None,
        });
    }
    let weighty = roots.iter().filter(|&(id, _)| weights[id] > 0);
    sum_by(weighty.filter_map(|(id, &marker)| Some((marker?, weights[id]))))
}

fn unnamed(profile: &Profile, weights: &Table<StackId, u64>) -> Vec<(ModuleId, u64)> {
    sum_by(profile.stacks.iter().filter_map(|(id, stack)| {
        let location = &profile.locations[stack.location];
        let Place::Native { module, .. } = location.place else {
            return None;
        };
        let kind = profile.functions[location.lines.first()?.function].kind;
        (kind == Some(FunctionKind::Unnamed) && weights[id] > 0).then_some((module, weights[id]))
    }))
}

fn by_reason(
    profile: &Profile,
    reason: fn(&Image) -> Option<Unfollowed>,
) -> Vec<(Unfollowed, Vec<ImageId>)> {
    let mut groups: Vec<(Unfollowed, Vec<ImageId>)> = Vec::new();
    for (id, image) in profile.images.iter() {
        let Some(reason) = reason(image) else {
            continue;
        };
        match groups.iter_mut().find(|group| group.0 == reason) {
            Some((_, images)) => images.push(id),
            None => groups.push((reason, vec![id])),
        }
    }
    groups
}
