//! Makes a profile of what has been seen, so that its frames are named and hidden as in any other.

use std::sync::atomic::AtomicU64;

use softstep_launch::arguments::kept;
use softstep_profile::Profile;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{Begin, DEFAULT_PERIOD_NS, Event, Measure, Mode};
use softstep_runtimes::TaskState;
use softstep_spool::{
    Arguments, Author, Batch, Frame, MIN_BYTES, Record, RecordEntry, Spool, State, TaskFrames,
};

use super::look::{Looker, Seen, Target};
use crate::events::{EventBuilder, PendingSample, root_marker, stored_state};
use crate::sources::tasks::Sighting;
use crate::time::Origin;
use crate::{Threads, procfs};

pub fn profile(
    origin: Origin,
    targets: &[Target],
    (threads, tasks): (&[Seen], &[(u32, u32, Sighting)]),
    mut looker: Looker,
) -> Profile {
    let entry = |pid: u32, body, text| RecordEntry {
        author: Author { image: pid.into(), time_ns: origin.monotonic_ns },
        body,
        text,
    };
    let mut batch = Batch::default();
    for &Target { pid, .. } in targets {
        let command = procfs::command(procfs::living_thread(pid));
        let words = command.strip_suffix(b"\0").unwrap_or(&command).split(|&byte| byte == 0);
        let parent_pid = procfs::parent(pid).unwrap_or(0);
        let found =
            Record::FoundFromOutside { pid, parent_pid, forked_from: None, earlier_cpu_ns: 0 };
        batch.records.push(entry(
            pid,
            found,
            kept(words, Arguments::Masked).flatten().copied().collect(),
        ));
    }
    for &Seen { pid, tid, ref name, .. } in threads {
        batch.records.push(entry(pid, Record::Thread { thread: tid.into(), tid }, Vec::new()));
        batch.records.push(entry(pid, Record::FullName { thread: tid.into() }, name.clone()));
    }
    batch.records.append(&mut looker.records);

    let mut builder = EventBuilder::new(origin, Threads::All);
    builder.modules.offered.extend(looker.files.take());
    // The builder tells agents what it has opened, and there are none.
    let words = Vec::from_iter((0..MIN_BYTES / 8).map(|_| AtomicU64::new(0)));
    builder.add_records(&mut batch, Spool::over(&words).expect("it has the least size").control());
    for seen in threads {
        seen.object.iter().for_each(|object| builder.objects.add(object.clone()));
        builder.add_sample(&PendingSample {
            object: seen.object.as_ref().map_or(0, |object| object.id),
            root: root_marker(seen.end),
            ..sample(seen.pid, seen.tid, seen.state, &seen.frames)
        });
    }
    for &(pid, tid, Sighting { reading, ref frames }) in tasks {
        let state = if reading.state == TaskState::Ready { State::Ready } else { State::Suspended };
        builder.add_sample(&sample(pid, tid, state, frames));
    }
    builder.name(&|_| {});

    let mut recording = StoredRecording::new(0);
    recording.extend([
        Event::Begin(Begin::default()),
        Event::Measure(Measure::time(Mode::Wall, DEFAULT_PERIOD_NS)),
    ]);
    recording.extend(builder.events.drain(..).chain([Event::End { time_ns: 1 }]));
    Profile::from_stored(recording.into())
}

fn sample(pid: u32, tid: u32, state: State, frames: &[Frame]) -> PendingSample<'_> {
    let (frames, task) = TaskFrames::split(frames);
    PendingSample {
        image: pid.into(),
        thread: tid.into(),
        time_ns: 1,
        value: 1,
        block: None,
        state: stored_state(state),
        labels: 0,
        object: 0,
        refused: false,
        frames,
        root: None,
        task,
        is_suspended: state.is_of_task(),
    }
}
