//! The times of the threads whose critical path is wanted.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Edge, Graph};
use crate::filter::Filter;
use crate::model::{LabelSetId, ProcessId, Profile, Sample, ThreadId};

pub struct Span {
    pub thread: ThreadId,
    pub time_ns: Range<u64>,
    /// Those that it was chosen for, if it was.
    pub labels: Option<LabelSetId>,
}

/// The profile's samples must be those that the filter keeps. Unless that names threads or labels, only
/// main threads count; and unless it names processes, only each recording's first.
pub fn spans(profile: &Profile, filter: &Filter, graph: &Graph) -> Vec<Span> {
    let spans = of_threads(profile, filter, graph).into_iter();
    let mut main_tasks = FxHashMap::default();
    let waited_ns = |task| {
        let edges = graph.edges[graph.tasks.id_of(task)].iter();
        edges.filter(|edge| edge.wait.waker.is_some()).map(Edge::length_ns).sum()
    };
    let mut parts = Vec::new();
    for Span { thread, time_ns: Range { mut start, end }, labels } in spans {
        let is_real = graph.tasks.task_of(thread).is_none();
        let find = || {
            if is_real { graph.tasks.main_tasks(profile, thread, waited_ns) } else { Vec::new() }
        };
        let mut add = |thread, until_ns: u64| {
            let time_ns = start..until_ns.clamp(start, end.max(start));
            start = time_ns.end;
            parts.extend((!time_ns.is_empty()).then_some(Span { thread, time_ns, labels }));
        };
        for (task, life) in main_tasks.entry(thread).or_insert_with(find) {
            add(thread, life.start);
            add(graph.tasks.id_of(*task), life.end);
        }
        add(thread, end);
    }
    parts
}

/// The same, before a thread's time is given to its main tasks.
fn of_threads(profile: &Profile, filter: &Filter, graph: &Graph) -> Vec<Span> {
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
        let from_ns = sample.start_ns().max(profile.recording_of(&sample).start_ns);
        let extent = extents.entry(sample.thread).or_insert(from_ns..sample.time_ns);
        *extent = extent.start.min(from_ns)..extent.end.max(sample.time_ns);
        label_sets.insert(sample.labels);
    }
    if !filter.labels.is_empty() {
        let mut spans = labelled(profile, &extents, &label_sets);
        spans.extend(labelled_tasks(profile, graph, (&extents, &label_sets), &spans));
        return spans;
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
    let samples = profile
        .unfiltered_samples()
        .filter(|it| !it.is_suspended && extents.contains_key(&it.thread));
    let mut samples = Vec::from_iter(
        samples.map(|it| (it.thread, it.time_ns, it.start_ns(), it.labels, it.task)),
    );
    samples.sort_unstable();
    // By task, a task's own labels are on its samples and on those of its callbacks.
    let of_tasks = samples.iter().filter(|it| profile.is_by_task() && it.4.is_some());
    let of_tasks = FxHashSet::from_iter(of_tasks.map(|it| it.3));
    let (mut spans, mut previous) = (Vec::new(), None);
    for run in samples.chunk_by(|a, b| (a.0, a.3) == (b.0, b.3)) {
        let (thread, end_ns, _, labels, last_task) = run[run.len() - 1];
        let encloses_tasks =
            run[0].4.or(last_task).is_none() && run.iter().any(|it| it.4.is_some());
        let is_own = encloses_tasks || !of_tasks.contains(&labels);
        let earlier_ns =
            previous.replace((thread, end_ns)).filter(|it| it.0 == thread).map_or(0, |it| it.1);
        let start_ns = run.iter().map(|it| it.2).min().unwrap_or(end_ns).max(earlier_ns);
        let time_ns = start_ns.max(extents[&thread].start)..end_ns.min(extents[&thread].end);
        if is_own && wanted.contains(&labels) && !time_ns.is_empty() {
            spans.push(Span { thread, time_ns, labels: Some(labels) });
        }
    }
    spans
}

/// Each run of a task's samples that have one of these sets of labels. A task is left out where the path
/// comes to it anyway: from the one that awaits it, or from its thread's own spans.
fn labelled_tasks(
    profile: &Profile,
    graph: &Graph,
    (extents, wanted): (&BTreeMap<ThreadId, Range<u64>>, &FxHashSet<LabelSetId>),
    of_threads: &[Span],
) -> Vec<Span> {
    let (tasks, mut spans) = (&graph.tasks, Vec::new());
    let is_chosen = |task| {
        tasks.lives[task]
            .as_ref()
            .is_some_and(|it| it.samples.iter().any(|it| wanted.contains(&it.labels)))
    };
    let chosen = FxHashSet::from_iter(tasks.lives.ids().filter(|&task| is_chosen(task)));
    for (task, life) in tasks.iter().filter(|it| chosen.contains(&it.0)) {
        let awaiter = profile.tasks[task].awaited_by;
        let Some(extent) =
            extents.get(&life.thread).filter(|_| !awaiter.is_some_and(|it| chosen.contains(&it)))
        else {
            continue;
        };
        let mut previous_ns = 0;
        for run in life.samples.chunk_by(|a, b| a.labels == b.labels) {
            let (labels, end_ns) = (run[0].labels, run[run.len() - 1].time_ns);
            let start_ns =
                run.iter().map(Sample::start_ns).min().unwrap_or(end_ns).max(previous_ns);
            previous_ns = end_ns;
            let time_ns = start_ns.max(extent.start)..end_ns.min(extent.end);
            let later = of_threads
                .partition_point(|it| (it.thread, it.time_ns.end) < (life.thread, time_ns.end));
            let is_covered = of_threads
                .get(later)
                .is_some_and(|it| it.thread == life.thread && it.time_ns.start <= time_ns.start);
            if wanted.contains(&labels) && !time_ns.is_empty() && !is_covered {
                spans.push(Span { thread: tasks.id_of(task), time_ns, labels: Some(labels) });
            }
        }
    }
    spans
}
