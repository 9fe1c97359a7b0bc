//! The thread that drains the spool, from the start of a recording to its summary.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::Run;
use super::continuous::Intervals;
use super::listener::{ProgressListener, Summary};
use crate::events::EventBuilder;
use crate::recording::Recording;
use crate::spool_folder::PauseWish;
use crate::time::MILLISECOND;

/// Descendants that end with the command, as in a pipeline or by `PR_SET_PDEATHSIG`, get this long.
const STRAGGLER_NS: u64 = 250 * MILLISECOND;

impl Run<'_> {
    pub(super) fn drain(&self, mut recording: Recording, listener: &dyn ProgressListener) {
        let (origin, control) = (self.owner.origin, self.folder.spool().control());
        let after = |time_ns: u64, time: Duration| {
            time_ns.saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX))
        };
        let start_ns = after(origin.elapsed_ns(), self.settings.delay.unwrap_or_default());
        let deadline_ns = self.settings.duration.map_or(u64::MAX, |time| after(start_ns, time));
        let mut command_ended_ns = None;
        let mut intervals = (self.settings.continuous).map(|continuous| {
            Intervals::new(continuous, &self.output, &self.folder, self.owner.recording)
        });
        let is_cut_short = loop {
            let (notifications, now_ns) = (self.folder.notifications(), origin.elapsed_ns());
            let request = control.stores_asked.load(SeqCst);
            let is_reader_waiting = request != control.stores_served.load(Relaxed);
            if is_reader_waiting {
                self.check_foreign();
            }
            let ended = self.ended.get().filter(|_| command_ended_ns.is_none());
            if now_ns >= start_ns {
                let _ = control.wants_pause.compare_exchange(
                    PauseWish::Delay as u32,
                    PauseWish::None as u32,
                    SeqCst,
                    SeqCst,
                );
            }
            recording.set_paused(control.wants_pause.load(SeqCst) != PauseWish::None as u32);
            let next_step = recording.step();
            if let Some(intervals) = &mut intervals {
                intervals.step(&mut recording, now_ns, listener);
            }
            if let Some(ended) = ended {
                recording.catch_up();
                let EventBuilder { tree, events, .. } = &mut recording.builder;
                ended.inspect(|ended| tree.reap_first(now_ns, ended.status, ended.usage, events));
                command_ended_ns = Some(now_ns);
            }
            let due_ns = if now_ns < start_ns { start_ns } else { deadline_ns };
            let mut patience =
                next_step.min(Duration::from_nanos(due_ns.saturating_sub(origin.elapsed_ns())));
            if let Some(ended_ns) = command_ended_ns {
                let is_straggling = now_ns < ended_ns + STRAGGLER_NS;
                if recording.tree_has_ended() {
                    break false;
                } else if !(is_straggling || self.settings.wait_all)
                    || self.is_told_to_quit.load(Relaxed)
                {
                    break true;
                }
                patience = patience.min(Duration::from_nanos(now_ns - ended_ns + MILLISECOND));
            }
            if now_ns >= deadline_ns || self.is_told_to_quit.load(Relaxed) {
                break false;
            }
            if is_reader_waiting {
                recording.store_everything();
                control.stores_served.store(request, SeqCst);
            }
            self.folder.await_notification(notifications, patience);
        };

        let end_ns = origin.elapsed_ns();
        recording.stop(end_ns);
        if is_cut_short {
            let text = outliving(&recording, self.settings.wait_all);
            recording.add_notice(true, text);
        }
        let cpu_ns = recording
            .builder
            .tree
            .cpu_ns()
            .max(self.ended.get().copied().flatten().map_or(0, |ended| ended.usage.cpu_ns));
        // A rotated or trimmed file holds only the last of the samples, so the whole run's figure would mislead.
        let is_whole = intervals.as_ref().is_none_or(|intervals| !intervals.has_dropped);
        recording.finish(is_whole.then_some(cpu_ns), end_ns, &|progress| listener.naming(progress));
        if let Some(intervals) = &mut intervals {
            intervals.hand_over(&mut recording, end_ns, listener);
        }
        let failure = recording.failure().map(|error| self.explain(error));
        listener.recorded(Summary { journal: recording.journal().map(|it| &*it), failure });
    }

    fn explain(&self, error: &std::io::Error) -> String {
        let (path, spool): (&Path, _) = (&self.settings.output, self.folder.path().display());
        let path = path.display();
        if !self.output.is_regular() {
            self.folder.remove();
            return format!("cannot write {path}: {error}; the rest of the recording was dropped");
        }
        let dropped = self.folder.spool().control().dropped_samples.load(Relaxed);
        format!(
            "cannot write all of {path}: {error}; {dropped} samples were dropped, and the rest wait \
             in {spool}: make room, and the next command that reads {path} stores them"
        )
    }
}

fn outliving(recording: &Recording, was_waited_for: bool) -> String {
    const EXAMPLES: usize = 3;
    let names = BTreeSet::from_iter(recording.builder.tree.running());
    let names = Vec::from_iter(names.into_iter().take(EXAMPLES)).join(", ");
    let which = if names.is_empty() { names } else { format!(" ({names})") };
    let remedy = if was_waited_for { "" } else { "; --wait-all records them to their end" };
    format!("some descendants{which} run on after the command, and are sampled no further{remedy}")
}
