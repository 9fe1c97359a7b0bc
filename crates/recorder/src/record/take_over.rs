//! Going on with a recording whose recorder has been killed.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Clock, Event, Mode, State};
use softstep_profile::file::{self, StoredRecording};
use softstep_spool::{Author, Batch, Reader, Record, RecordEntry};

use super::attach::take_quit_signals;
use super::{Audience, Run};
use crate::command::raise_descriptor_limit;
use crate::journal::Journal;
use crate::machine::Machine;
use crate::output::{self, Output};
use crate::outside::Outside;
use crate::recording::Recording;
use crate::spool_folder::SpoolFolder;
use crate::time::SECOND;
use crate::transcript::{Stretch, Transcript};
use crate::{Error, Settings, procfs};

/// Records the tree that writes to the spool in `folder`, with the settings that its first recorder
/// had. It does nothing if that recording is over, or its file has gone. Call it before any thread
/// is started.
pub fn take_over(folder: &Path, settings: &Settings, audience: &dyn Audience) -> Option<()> {
    let signals = take_quit_signals();
    raise_descriptor_limit();
    let _ = rustix::thread::set_name(c"softstep");
    let (mut folder, owner) = SpoolFolder::inherit(folder)?;
    let output = Output::open(&owner.path, true, &[]).ok();
    let output = output.filter(|output| {
        let is_same = output::identity(&output.file) == owner.file;
        if !is_same {
            output.abandon(owner.recording);
        }
        is_same
    })?;
    let recordings = file::read_file(&output.file).ok()?.recordings;
    let stored = recordings.into_iter().find(|it| it.id == owner.recording && !it.is_finished())?;

    let control = folder.spool().control();
    if control.finished.load(Relaxed) != 0 {
        // Whoever has ended the naming of frames does not want it to go on.
        return None;
    }
    let machine = Machine::examine(settings.clock != Some(Clock::Timer));
    machine.describe_to(control);
    let stranger = Some((control.first_pid.load(Relaxed) as u32, owner.origin.since_boot(SECOND)));
    folder.succeed();
    let elapsed = std::time::Duration::from_nanos(owner.origin.elapsed_ns());
    let duration = settings.duration.map(|duration| duration.saturating_sub(elapsed));
    let settings = &Settings { duration, ..settings.clone() };
    let (command, ended, is_told_to_quit) = Default::default();
    let run =
        Run { settings, command, machine, owner, folder, output, ended, stranger, is_told_to_quit };

    let _standby = run.start_standby();
    let outside = run.outside();
    let resume = |outside| Ok(((), run.resume(stored, outside)?));
    let mind = |(), is_draining: &dyn Fn(_) -> bool| run.mind_stranger(signals, is_draining);
    run.supervise(outside.as_ref(), audience, resume, mind).ok()
}

/// Where a thread's waits are stored up to.
#[derive(Default)]
struct Position {
    time_ns: u64,
    /// The running time that it has been sampled for since.
    ran_since_ns: u64,
    labels: u64,
}

impl Run<'_> {
    fn resume(
        &self,
        stored: StoredRecording,
        outside: Option<&Outside>,
    ) -> Result<Recording<'_>, Error> {
        let file =
            self.output.file.try_clone().map_err(Error::trying_to("keep the output open"))?;
        let mut journal = Journal::new(file, stored.id, stored.next_sequence);
        if self.settings.continuous.is_some() {
            let stacks = stored.stacks.iter().map(Event::Stack);
            journal.keep_events_after(stored.events.iter().cloned().chain(stacks).collect());
        }
        let transcript =
            Transcript::resume(self.owner.origin, self.settings.threads.clone(), &stored);
        let mut recording =
            Recording::new(&self.folder, transcript, Some(journal), stored.next_sequence);
        let seconds = self.owner.origin.elapsed_ns() as f64 / SECOND as f64;
        recording.notify(
            false,
            format!("the recorder was killed after {seconds:.1} s, and another took over"),
        );
        if self.settings.mode == Mode::Wall {
            recording.keep_waits(self.settings.period_ns());
            self.watch_again(&stored, &mut recording);
        }
        for event in &stored.events {
            if let (&Event::Outside { image, reason }, Some(outside)) = (event, outside)
                && let Some(errand) = recording.transcript.tree.errand_to_resume(image, reason)
            {
                outside.run_errand(errand);
            }
        }
        Ok(recording)
    }

    /// Has each thread watched from where its stored waits end.
    fn watch_again(&self, stored: &StoredRecording, recording: &mut Recording) {
        for (thread, Position { time_ns, ran_since_ns, labels }) in self.positions(stored) {
            let Transcript { threads, tree, .. } = &recording.transcript;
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
                    recording.recall(&RecordEntry { author, body, text: Vec::new() });
                }
            }
        }
    }

    fn positions(&self, stored: &StoredRecording) -> FxHashMap<u64, Position> {
        let mut positions = FxHashMap::<u64, Position>::default();
        for event in &stored.events {
            // In wall mode a thread is first named when it starts.
            if let &Event::ThreadName { thread, time_ns, .. } = event {
                positions.entry(thread).or_insert(Position { time_ns, ..Position::default() });
            }
        }
        for wait in stored.samples.iter().filter(|sample| sample.state != State::Running) {
            let position = positions.entry(wait.thread).or_default();
            if wait.time_ns >= position.time_ns {
                (position.time_ns, position.labels) = (wait.time_ns, wait.labels);
            }
        }
        let (mut batch, spool) = (Batch::default(), self.folder.spool());
        Reader::new(spool, stored.next_sequence).read(spool, &mut batch);
        let unstored =
            batch.samples.iter().map(|it| Stretch::of(&batch, it, self.owner.origin).to_sample(0));
        for tick in stored.samples.iter().chain(unstored) {
            if let Some(position) = positions.get_mut(&tick.thread)
                && tick.state == State::Running
                && tick.time_ns > position.time_ns
            {
                position.ran_since_ns += tick.value;
            }
        }
        positions
    }
}
