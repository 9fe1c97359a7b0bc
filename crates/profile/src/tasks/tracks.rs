//! Gives tasks threads of their own, for the views that have a row for each thread.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::groups::groups;
use crate::model::*;

/// How many tracks a [group](super::TaskGroup) of tasks has in each process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracks {
    /// One, for sums.
    One,
    /// As many as it has tasks at one time, for a timeline.
    SideBySide,
}

/// Moves each sample that has a task to a new thread, which is named after the task's group. It does
/// nothing unless the profile is [by task](super::show). Call it after all filters.
pub fn give_tracks(profile: &mut Profile, tracks: Tracks) {
    if !profile.is_by_task() {
        return;
    }
    let mut lives = profile.tasks.map(|_| (u64::MAX, 0, None));
    for sample in profile.samples() {
        let Some((start_ns, end_ns, thread)) = sample.task.map(|task| &mut lives[task]) else {
            continue;
        };
        *start_ns = sample.start_ns().min(*start_ns);
        (*end_ns, *thread) = (sample.time_ns.max(*end_ns), Some(sample.thread));
    }

    let (mut new_threads, mut of_task) = (Vec::new(), profile.tasks.map(|_| None));
    for mut group in groups(profile) {
        let name = match (tracks, group.tasks.len()) {
            (Tracks::One, count @ 2..) => format!("{} ×{count}", group.title()),
            _ => group.title(),
        };
        group.tasks.sort_by_key(|&task| lives[task].0);
        // For each image its tracks, by the time from which each is free.
        let mut free = FxHashMap::<ImageId, BinaryHeap<Reverse<(u64, ThreadId)>>>::default();
        for task in group.tasks {
            let (start_ns, end_ns, Some(thread)) = lives[task] else { continue };
            let Thread { image, tid, .. } = profile.threads[thread];
            let own = free.entry(image).or_default();
            let is_free =
                own.peek().is_some_and(|first| tracks == Tracks::One || first.0.0 <= start_ns);
            let track =
                is_free.then(|| own.pop()).flatten().map(|it| it.0.1).unwrap_or_else(|| {
                    new_threads.push(Thread { image, tid, names: vec![(0, name.clone())] });
                    ThreadId::from_index(profile.threads.len() + new_threads.len() - 1)
                });
            own.push(Reverse((end_ns, track)));
            of_task[task] = Some(track);
        }
    }
    profile.first_track = Some(ThreadId::from_index(profile.threads.len()));
    new_threads.into_iter().for_each(|thread| _ = profile.threads.push(thread));
    profile.map_samples(move |sample| {
        let thread = sample.task.and_then(|task| of_task[task]).unwrap_or(sample.thread);
        Some(Sample { thread, ..sample })
    });
}
