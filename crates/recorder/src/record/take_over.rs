//! Going on with a recording whose recorder has been killed.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Clock, Event, Mode, State};
use softstep_profile::file::{self, StoredRecording};
use softstep_spool::{Author, Batch, Reader, Record, RecordEntry};

use super::attach::take_quit_signals;
use super::{Drainer, ProgressListener, Run, Target};
use crate::command::raise_descriptor_limit;
use crate::events::{EventBuilder, PendingSample};
use crate::machine::Machine;
use crate::output::Output;
use crate::recording::Recording;
use crate::sinks::journal::Journal;
use crate::sources::Outside;
use crate::sources::remote::reserve_function_id;
use crate::spool_folder::{Owner, SpoolFolder};
use crate::sys::signal::Set;
use crate::time::SECOND;
use crate::{Error, Settings, procfs, sys};

/// Records the tree that writes to the spool in `folder`, with the settings that its first recorder
/// had. It does nothing if that recording is over, or its file has gone. Call it before any thread
/// is started.
pub fn take_over(
    folder: &Path,
    settings: &Settings,
    listener: &dyn ProgressListener,
) -> Result<(), Error> {
    let signals = take_quit_signals();
    raise_descriptor_limit();
    let _ = rustix::thread::set_name(c"softstep");
    let Some((mut folder, owner)) = SpoolFolder::inherit(folder) else { return Ok(()) };
    let Some((output, stored)) = reopen(&owner) else { return Ok(()) };
    let control = folder.spool().control();
    if control.finished.load(Relaxed) != 0 {
        // Sampling had stopped, so the first recorder was killed while it named frames. The user
        // did that on purpose, and the next reader finishes the job.
        return Ok(());
    }
    let machine = Machine::examine(settings.clock != Some(Clock::Timer));
    machine.describe_to(control);
    let foreign = Some((control.first_pid.load(Relaxed) as u32, owner.origin.since_boot(SECOND)));
    folder.succeed();
    let elapsed = std::time::Duration::from_nanos(owner.origin.elapsed_ns());
    let delay = settings.delay.map(|delay| delay.saturating_sub(elapsed));
    let sampled = elapsed.saturating_sub(settings.delay.unwrap_or_default());
    let duration = settings.duration.map(|duration| duration.saturating_sub(sampled));
    let settings = &Settings { delay, duration, ..settings.clone() };
    let (command, ended, is_told_to_quit) = Default::default();
    let run = Run {
        settings,
        command,
        machine,
        owner,
        folder,
        output,
        ended,
        foreign,
        attachment: None,
        is_told_to_quit,
    };
    let _standby = run.start_standby();
    run.record(OrphanedTree { stored, signals }, listener)
}

/// A spool's file and the recording in it, if that is still there and unfinished.
fn reopen(owner: &Owner) -> Option<(Output, StoredRecording)> {
    let output = Output::open(&owner.path, true, &[]).ok()?;
    if !owner.writes_to(sys::file::identity(&output.file)) {
        output.abandon(owner.recording);
        return None;
    }
    let recordings = file::read_file(&output.file).ok()?.recordings;
    let stored = recordings.into_iter().find(|it| it.id == owner.recording && !it.is_finished())?;
    Some((output, stored))
}

/// A tree whose recorder has been killed.
struct OrphanedTree {
    stored: StoredRecording,
    /// Those that ask to quit.
    signals: Set,
}

impl Target for OrphanedTree {
    type Outcome = ();

    fn start<'r>(
        &mut self,
        run: &'r Run,
        outside: Option<&'r Outside<'r>>,
    ) -> Result<Recording<'r>, Error> {
        // It is large, and is not needed again.
        run.resume(std::mem::replace(&mut self.stored, StoredRecording::new(0)), outside)
    }

    fn supervise(self, run: &Run, drainer: &Drainer) {
        run.supervise_foreign(self.signals, drainer);
    }
}

/// Where a thread's waits have been measured up to.
#[derive(Default)]
struct Position {
    time_ns: u64,
    /// The running time that it has been sampled for since.
    ran_since_ns: u64,
    labels: u64,
}

impl Run<'_> {
    fn resume<'r>(
        &'r self,
        stored: StoredRecording,
        outside: Option<&'r Outside<'r>>,
    ) -> Result<Recording<'r>, Error> {
        let file =
            self.output.file.try_clone().map_err(Error::trying_to("keep the output open"))?;
        let mut journal = Journal::new(file, stored.id, stored.next_sequence);
        if self.settings.continuous.is_some() {
            let stacks = stored.stacks.iter().map(Event::Stack);
            let rows = stacks.chain(stored.unfreed_blocks().map(Event::Sample));
            journal.keep_events_after(stored.events.iter().cloned().chain(rows).collect());
        }
        let mut builder =
            EventBuilder::resume(self.owner.origin, self.settings.threads.clone(), &stored);
        builder.skip_stored(&stored, self.folder.spool());
        let mut recording = Recording::new(
            &self.folder,
            builder,
            Some(self.file_sink(journal)),
            stored.next_sequence,
        );
        self.reserve_function_ids(&stored);
        recording.sources.outside = outside;
        let seconds = self.owner.origin.elapsed_ns() as f64 / SECOND as f64;
        recording.add_notice(
            false,
            format!("the recorder was killed after {seconds:.1} s, and another took over"),
        );
        if self.settings.mode == Mode::Wall {
            self.watch_again(&stored, &mut recording);
        }
        for event in &stored.events {
            if let (&Event::Outside { image, reason }, Some(outside)) = (event, outside)
                && let Some(request) =
                    recording.builder.tree.attach_request_to_resume(image, reason)
            {
                outside.handle_request(request);
            }
        }
        Ok(recording)
    }

    /// A function that this recorder names must not get the id of one that the earlier has named.
    fn reserve_function_ids(&self, stored: &StoredRecording) {
        let (mut batch, spool) = (Batch::default(), self.folder.spool());
        Reader::new(spool, stored.next_sequence).read(spool, &mut batch);
        let in_spool = batch.records.iter().filter_map(|record| match record.body {
            Record::Function { function, .. } => Some(function),
            _ => None,
        });
        let in_file = stored.events.iter().filter_map(|event| match event {
            Event::Function(function) => {
                function.id.checked_sub(softstep_naming::FUNCTION_ID_LIMIT)
            }
            _ => None,
        });
        in_spool.chain(in_file).for_each(reserve_function_id);
    }

    /// Has each thread watched from where its waits in the file and in the spool end.
    fn watch_again(&self, stored: &StoredRecording, recording: &mut Recording) {
        let positions = self.positions(stored);
        // The earlier recorder may have measured waits after a record that is still in the spool, so
        // the observer follows that record only once it knows where to go on from.
        let records = recording.read_unobserved();
        for (thread, Position { time_ns, ran_since_ns, labels }) in positions {
            let EventBuilder { threads, tree, .. } = &recording.builder;
            let Some(&file::event::Thread { image, tid, .. }) = threads.record(thread) else {
                continue;
            };
            let cpu_ns = tree.visible_pid(image).and_then(|pid| procfs::thread_cpu_ns(pid, tid));
            let cpu_ns = cpu_ns.map(|cpu_ns| cpu_ns.saturating_sub(ran_since_ns));
            if !tree.has_ended(image) {
                let author = Author { image, time_ns: self.owner.origin.monotonic_ns + time_ns };
                for body in
                    [Record::Mark { thread, cpu_ns }, Record::Labels { thread, key: labels }]
                {
                    recording.replay(&RecordEntry { author, body, text: Vec::new() });
                }
            }
        }
        records.iter().for_each(|record| recording.replay(record));
    }

    fn positions(&self, stored: &StoredRecording) -> FxHashMap<u64, Position> {
        let (mut batch, spool, origin) = (Batch::default(), self.folder.spool(), self.owner.origin);
        Reader::new(spool, stored.next_sequence).read(spool, &mut batch);
        let samples = || {
            let unstored = batch
                .samples
                .iter()
                .map(|it| PendingSample::of(&batch, it, origin).to_sample([0; 2]));
            stored.samples.of_measure(0).chain(unstored)
        };
        let mut positions = FxHashMap::<u64, Position>::default();
        // In wall mode a thread is first named when it starts.
        let stored_starts = stored.events.iter().filter_map(|event| match *event {
            Event::ThreadName { thread, time_ns, .. } => Some((thread, time_ns)),
            _ => None,
        });
        let unstored_starts = batch.records.iter().filter_map(|record| match record.body {
            Record::Thread { thread, .. } => Some((thread, origin.since(record.author.time_ns))),
            _ => None,
        });
        for (thread, time_ns) in stored_starts.chain(unstored_starts) {
            positions.entry(thread).or_insert(Position { time_ns, ..Position::default() });
        }
        for wait in samples().filter(|sample| sample.state != State::Running) {
            let position = positions.entry(wait.thread).or_default();
            if wait.time_ns >= position.time_ns {
                (position.time_ns, position.labels) = (wait.time_ns, wait.labels);
            }
        }
        for tick in samples().filter(|sample| sample.state == State::Running) {
            if let Some(position) =
                positions.get_mut(&tick.thread).filter(|it| tick.time_ns > it.time_ns)
            {
                position.ran_since_ns += tick.value;
            }
        }
        positions
    }
}
