//! Works out when each program's blocks leave the heap, if it does not free them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{
    Allocations, Heap, ImageId, Profile, Recording, RecordingId, Release, Source, Table,
};

/// The heap of these recordings, each of which comes with its room for values.
pub(super) fn join(profile: &Profile, sources: Vec<(Arc<Source>, u64)>) -> Heap {
    let mut heap = Heap::default();
    if sources.is_empty() {
        return heap;
    }
    let predecessors = predecessors(profile, sources.iter().map(|(source, _)| source.recording));
    let mut is_continued = profile.recordings.map(|_| false);
    predecessors.values().for_each(|&earlier| is_continued[earlier] = true);
    let images = releases(profile, &is_continued);
    let releases = Arc::new(profile.threads.map(|thread| images[thread.image]));
    for (source, room) in sources {
        let predecessor = predecessors.get(&source.recording);
        heap.add_source(Allocations {
            continues_at_ns: predecessor.map_or(0, |&earlier| profile.recordings[earlier].end_ns),
            end_ns: profile.recordings[source.recording].end_ns,
            releases: releases.clone(),
            source,
            room,
        });
    }
    heap
}

/// The rotated files of one run begin alike, and each goes on from the one that ended before it.
fn predecessors(
    profile: &Profile,
    recordings: impl Iterator<Item = RecordingId>,
) -> FxHashMap<RecordingId, RecordingId> {
    let run = |id: RecordingId| {
        let Recording { start_ns, host, command, .. } = &profile.recordings[id];
        (start_ns, host, command)
    };
    let end_ns = |id: RecordingId| profile.recordings[id].end_ns;
    let mut ids = Vec::from_iter(recordings);
    ids.sort_by_key(|&id| (run(id), end_ns(id)));
    let pairs = ids.windows(2).map(|pair| (pair[1], pair[0]));
    pairs.filter(|&(a, b)| run(a) == run(b) && end_ns(a) > end_ns(b)).collect()
}

fn releases(profile: &Profile, is_continued: &Table<RecordingId, bool>) -> Table<ImageId, Release> {
    let mut releases = profile.images.map(|image| {
        let process = &profile.processes[image.process];
        let end_ns = profile.recordings[process.recording].end_ns;
        match process.end_ns {
            Some(time_ns) => Release { time_ns, is_free: false },
            // The next part of the run carries the blocks, and they must not count twice.
            None if is_continued[process.recording] => Release { time_ns: end_ns, is_free: true },
            None => Release { time_ns: end_ns.saturating_add(1), is_free: false },
        }
    });
    for pair in profile.processes.values().flat_map(|process| process.images.windows(2)) {
        releases[pair[0]] = Release { time_ns: profile.images[pair[1]].start_ns, is_free: true };
    }
    releases
}
