//! The times of the threads whose critical path is wanted.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::timelines::start_ns;
use crate::filter::Filter;
use crate::model::{LabelSetId, ProcessId, Profile, ThreadId};

pub struct Span {
    pub thread: ThreadId,
    pub time_ns: Range<u64>,
    /// Those that it was chosen for, if it was.
    pub labels: Option<LabelSetId>,
}

/// The profile's samples must be those that the filter keeps. Unless that names threads or labels, only
/// main threads count; and unless it names processes, only each recording's first.
pub fn spans(profile: &Profile, filter: &Filter) -> Vec<Span> {
    let mut first_processes = FxHashMap::default();
    for (id, process) in profile.processes.iter() {
        first_processes.entry(process.recording).or_insert(id);
    }
    let place = |thread: ThreadId| {
        (profile.images[profile.threads[thread].image].process, profile.threads[thread].tid)
    };
    let is_chosen = |thread| {
        let (id, tid) = place(thread);
        let process = &profile.processes[id];
        !(filter.threads.is_empty() && filter.labels.is_empty())
            || tid == process.pid
                && (!filter.processes.is_empty() || first_processes[&process.recording] == id)
    };
    let (mut extents, mut label_sets) =
        (BTreeMap::<ThreadId, Range<u64>>::new(), FxHashSet::default());
    for sample in
        profile.samples().filter(|sample| profile.has_time(sample) && is_chosen(sample.thread))
    {
        let from_ns = start_ns(&sample).max(profile.recording_of(&sample).start_ns);
        let extent = extents.entry(sample.thread).or_insert(from_ns..sample.time_ns);
        *extent = extent.start.min(from_ns)..extent.end.max(sample.time_ns);
        label_sets.insert(sample.labels);
    }
    if !filter.labels.is_empty() {
        return labelled(profile, &extents, &label_sets);
    }
    let mut spans = Vec::from_iter(extents.into_iter().map(|(thread, time_ns)| Span {
        thread,
        time_ns,
        labels: None,
    }));
    spans.sort_by_key(|span| (place(span.thread), span.time_ns.end));
    // A main thread goes on through `exec`, under a new id.
    for at in 1..spans.len() {
        let [earlier, later] = [at - 1, at].map(|at| spans[at].thread);
        if place(earlier) == place(later)
            && profile.threads[earlier].image != profile.threads[later].image
        {
            spans[at].time_ns.start = spans[at - 1].time_ns.end;
        }
    }
    if filter.threads.is_empty() && filter.processes.is_empty() {
        for own in spans.chunk_by_mut(|a, b| place(a.thread) == place(b.thread)) {
            extend_to_life(profile, place(own[0].thread).0, filter, own);
        }
    }
    spans
}

/// A process has no samples while it starts and ends, and that is part of the elapsed time too.
fn extend_to_life(profile: &Profile, process: ProcessId, filter: &Filter, spans: &mut [Span]) {
    /// A main thread that has ended longer than this before its process has left it to other threads.
    const MOST_NS: u64 = 250_000_000;
    let process = &profile.processes[process];
    let recording = &profile.recordings[process.recording];
    let start_ns = process.start_ns.max(recording.start_ns).max(filter.from_ns.unwrap_or(0));
    let end_ns = process.end_ns.unwrap_or(recording.end_ns).min(filter.to_ns.unwrap_or(u64::MAX));
    if let Some(Span { time_ns, .. }) = spans.first_mut()
        && time_ns.start.wrapping_sub(start_ns) < MOST_NS
    {
        time_ns.start = start_ns;
    }
    if let Some(Span { time_ns, .. }) = spans.last_mut()
        && end_ns.wrapping_sub(time_ns.end) < MOST_NS
    {
        time_ns.end = end_ns;
    }
}

/// Each run of samples that have one of these sets of labels.
fn labelled(
    profile: &Profile,
    extents: &BTreeMap<ThreadId, Range<u64>>,
    wanted: &FxHashSet<LabelSetId>,
) -> Vec<Span> {
    let samples =
        profile.unfiltered_samples().filter(|sample| extents.contains_key(&sample.thread));
    let mut samples =
        Vec::from_iter(samples.map(|it| (it.thread, it.time_ns, start_ns(&it), it.labels)));
    samples.sort_unstable();
    let (mut spans, mut previous) = (Vec::new(), None);
    for run in samples.chunk_by(|a, b| (a.0, a.3) == (b.0, b.3)) {
        let (thread, end_ns, _, labels) = run[run.len() - 1];
        let earlier_ns =
            previous.replace((thread, end_ns)).filter(|it| it.0 == thread).map_or(0, |it| it.1);
        let start_ns = run.iter().map(|it| it.2).min().unwrap_or(end_ns).max(earlier_ns);
        let time_ns = start_ns.max(extents[&thread].start)..end_ns.min(extents[&thread].end);
        if wanted.contains(&labels) && !time_ns.is_empty() {
            spans.push(Span { thread, time_ns, labels: Some(labels) });
        }
    }
    spans
}
