//! Fills the segments of a path with the samples of their threads.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::Graph;
use super::tracer::Segment;
use crate::model::{Profile, Sample, State, ThreadId};

/// A segment may lack samples for this long just because ticks are rare.
const TICK_GAP_NS: u64 = 10_000_000;
/// The last sample of a sleep is no later than this after the sleep's end.
const POLL_GAP_NS: u64 = 100_000_000;

/// One thread's samples, but for those of its waits.
#[derive(Default)]
struct Timeline {
    /// In the order of their ends.
    samples: Vec<Sample>,
    /// For each, the earliest start of it and all later ones.
    earliest_ns: Vec<u64>,
}

/// Those of the threads that have segments.
pub struct Timelines(FxHashMap<ThreadId, Timeline>);

impl Timelines {
    pub fn of<'a>(
        profile: &Profile,
        graph: &Graph,
        segments: impl Iterator<Item = &'a Segment>,
    ) -> Self {
        let mut extents = FxHashMap::<ThreadId, Range<u64>>::default();
        for Segment { thread, time_ns, .. } in segments.filter(|it| it.wait.is_none()) {
            let extent = extents.entry(*thread).or_insert(time_ns.clone());
            *extent = extent.start.min(time_ns.start)..extent.end.max(time_ns.end);
        }
        let waits = extents.keys().flat_map(|&thread| &graph.edges[thread]).map(|edge| edge.wait);
        let samples =
            waits.filter_map(|wait| Some(profile.with_frames_hidden(wait.to_sample(wait.stack?))));
        let known_sleeps = FxHashSet::from_iter(samples.map(|it| (it.thread, it.stack)));
        let mut last_ticks = FxHashMap::<ThreadId, u64>::default();
        let mut timelines = FxHashMap::<ThreadId, Timeline>::default();
        for sample in profile.unfiltered_samples() {
            let is_near = |it: &Range<u64>| {
                sample.time_ns.saturating_add(TICK_GAP_NS) >= it.start
                    && sample.start_ns() <= it.end.saturating_add(POLL_GAP_NS)
            };
            // A suspended task's time is all in its waits, unless it is ready.
            let is_wait = sample.is_suspended && profile.states[sample.state] != State::Queued;
            let owners = graph.tasks.owners_of(&sample).filter(|_| !is_wait);
            for owner in owners.filter(|owner| extents.get(owner).is_some_and(is_near)) {
                timelines.entry(owner).or_default().samples.push(sample);
                let last_ns = last_ticks.entry(owner).or_default();
                *last_ns = (*last_ns).max(if sample.is_running() { sample.time_ns } else { 0 });
            }
        }

        // A recorder that is killed has stored the samples of the last sleeps, but not their waits.
        let last_ns =
            graph.edges.values().filter_map(|it| Some(it.last()?.wait.end_ns)).max().unwrap_or(0);
        let may_lack_wait = |it: &Sample, owner| {
            it.time_ns > last_ns.saturating_add(POLL_GAP_NS)
                && it.time_ns.saturating_sub(it.value / 2) > last_ticks[&owner]
        };
        let is_of_wait = |it: &Sample, owner| {
            !matches!(profile.states[it.state], State::Running | State::Queued)
                && known_sleeps.contains(&(owner, it.stack))
                && !may_lack_wait(it, owner)
        };
        for (&owner, Timeline { samples, earliest_ns }) in &mut timelines {
            samples.retain(|sample| !is_of_wait(sample, owner));
            samples.sort_by_key(|sample| sample.time_ns);
            earliest_ns.extend(samples.iter().map(Sample::start_ns));
            (1..samples.len())
                .rev()
                .for_each(|at| earliest_ns[at - 1] = earliest_ns[at - 1].min(earliest_ns[at]));
        }
        Self(timelines)
    }

    /// Visits the parts of a segment in the order of time. Each is a sample, or `None` where nothing
    /// is known, with its share of the segment's time. They add up to all of it.
    pub fn fill(
        &self,
        profile: &Profile,
        segment: &Segment,
        mut visit: impl FnMut(Option<Sample>, Range<u64>),
    ) {
        let Range { start, end } = segment.time_ns;
        if let Some(wait) = segment.wait {
            return visit(
                wait.stack.map(|it| profile.with_frames_hidden(wait.to_sample(it))),
                start..end,
            );
        }
        let Some(Timeline { samples, earliest_ns }) = self.0.get(&segment.thread) else {
            return visit(None, start..end);
        };
        let first = samples.partition_point(|sample| sample.time_ns <= start);
        let near = &samples[first..earliest_ns.partition_point(|&it| it < end).max(first)];
        let overlap_ns = |it: &Sample| it.time_ns.min(end).saturating_sub(it.start_ns().max(start));
        let sampled_ns = near.iter().map(overlap_ns).fold(0, u64::saturating_add);
        let length_ns = end - start;
        if sampled_ns == 0 {
            // A tick stands for all CPU time since the one before, and so for this too.
            let next = samples[first..].iter().take(8).find(|it| it.is_running());
            return visit(next.copied().filter(|_| length_ns <= TICK_GAP_NS), start..end);
        }
        let is_short = length_ns.saturating_sub(sampled_ns) > TICK_GAP_NS.max(sampled_ns / 4);
        let known_ns = if is_short { sampled_ns } else { length_ns };
        let (mut sum_ns, mut now_ns) = (0u64, start);
        for sample in near {
            sum_ns = sum_ns.saturating_add(overlap_ns(sample));
            let until_ns =
                start + (u128::from(known_ns) * u128::from(sum_ns) / u128::from(sampled_ns)) as u64;
            if until_ns > now_ns {
                visit(Some(*sample), std::mem::replace(&mut now_ns, until_ns)..until_ns);
            }
        }
        if now_ns < end {
            visit(None, now_ns..end);
        }
    }
}
