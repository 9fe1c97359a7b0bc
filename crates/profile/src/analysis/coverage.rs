//! How complete a profile is.

use super::gaps::{Gap, gaps};
use super::sums::sum_by;
use crate::model::{
    Image, ImageId, Marker, ModuleId, Notice, Place, ProcessId, Profile, StackId, Table, Tally,
    Totals, Unfollowed,
};

/// What was sampled in each process.
pub fn process_tallies(profile: &Profile) -> Table<ProcessId, Tally> {
    let mut tallies = profile.processes.map(|_| Tally::default());
    for (thread, &tally) in profile.sums().by_thread.iter() {
        tallies[profile.images[profile.threads[thread].image].process] += tally;
    }
    tallies
}

/// What was sampled, beside what was lost, cut, unnamed or not followed.
pub struct Coverage<'a> {
    /// The sum of all samples.
    pub sampled: u64,
    /// The part of it that was spent on a CPU, if the samples are of time.
    pub running_ns: u64,
    /// The sums over all recordings. The CPU time is known only if all of them know theirs.
    pub totals: Totals,
    /// The sum under stacks that are not whole, by the reason, heaviest first.
    pub cut: Vec<(Marker, u64)>,
    /// The sum under stacks whose innermost frame has no name, by module, heaviest first.
    pub unnamed: Vec<(ModuleId, u64)>,
    /// The images that were not sampled, by the reason.
    pub unfollowed: Vec<(Unfollowed, Vec<ImageId>)>,
    /// The images that were sampled from outside, by the reason why the agent did not sample them.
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
        let values = &profile.sums().by_stack;
        let running = process_tallies(profile).map(|tally| tally.running);
        let unfollowed_cpu_ns = (profile.processes.iter())
            .filter(|(_, p)| (p.images.iter()).any(|&id| profile.images[id].unfollowed.is_some()))
            .map(|(id, process)| process.cpu_ns.unwrap_or(0).saturating_sub(running[id]))
            .fold(0, u64::saturating_add);
        let mut seen = std::collections::HashSet::new();
        let notices = profile.recordings.values().flat_map(|r| &r.notices);
        let (running_ns, mut totals) = (profile.sums().all.running, totals(profile));
        // Only samples of time can be set beside the kernel's figure.
        totals.cpu_ns.take_if(|_| !profile.measure.is_time());
        let known = [running_ns, totals.dropped_ns, unfollowed_cpu_ns];
        let missing_ns = known.into_iter().fold(totals.cpu_ns.unwrap_or(0), u64::saturating_sub);
        Self {
            sampled: profile.total(),
            running_ns,
            totals,
            gaps: gaps(profile, &running, missing_ns),
            cut: cut(profile, values),
            unnamed: unnamed(profile, values),
            unfollowed: by_reason(profile, |image| image.unfollowed),
            outside: by_reason(profile, |image| image.outside_because),
            unfollowed_cpu_ns,
            notices: notices.filter(|notice| seen.insert(&notice.text)).collect(),
        }
    }

    /// The sum under stacks that reach their thread's root.
    pub fn whole(&self) -> u64 {
        self.sampled - self.cut.iter().map(|&(_, value)| value).sum::<u64>()
    }
}

fn totals(profile: &Profile) -> Totals {
    let all = profile.recordings.values().map(|r| r.totals);
    all.reduce(|a, b| Totals {
        cpu_ns: (a.cpu_ns.zip(b.cpu_ns)).map(|(a, b)| a.saturating_add(b)),
        dropped_samples: a.dropped_samples.saturating_add(b.dropped_samples),
        dropped_ns: a.dropped_ns.saturating_add(b.dropped_ns),
        dropped_records: a.dropped_records.saturating_add(b.dropped_records),
        dropped_bytes: a
            .dropped_bytes
            .into_iter()
            .chain(b.dropped_bytes)
            .reduce(u64::saturating_add),
    })
    .unwrap_or_default()
}

fn cut(profile: &Profile, values: &Table<StackId, u64>) -> Vec<(Marker, u64)> {
    let mut roots: Table<StackId, StackId> = Table::default();
    for (id, stack) in profile.stacks.iter() {
        roots.push(stack.caller.map_or(id, |caller| roots[caller]));
    }
    sum_by(values.iter().filter(|&(_, &value)| value > 0).filter_map(|(id, &value)| {
        match profile.locations[profile.stacks[roots[id]].location].place {
            Place::Marker(marker) if marker != Marker::Gap => Some((marker, value)),
            _ => None,
        }
    }))
}

fn unnamed(profile: &Profile, values: &Table<StackId, u64>) -> Vec<(ModuleId, u64)> {
    sum_by(values.iter().filter(|&(_, &value)| value > 0).filter_map(|(id, &value)| {
        let location = &profile.locations[profile.stacks[id].location];
        let Place::Native { module, .. } = location.place else {
            return None;
        };
        profile.functions[location.lines.first()?.function].is_unnamed.then_some((module, value))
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
