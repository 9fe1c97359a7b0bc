//! Recording a process that is running already. The calling thread waits for a reason to stop.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Drainer, POLL, ProgressListener, Run, Target};
use crate::command::{QUIT_SIGNALS, raise_descriptor_limit};
use crate::recording::Recording;
use crate::sources::perf::Outside;
use crate::sys::signal::{self, Set};
use crate::{Engine, Error, Settings, procfs};

/// Records a process, or that of a thread, until the duration is over, a signal asks to quit, or
/// the process ends. It takes over those signals, so call it before any thread is started.
pub fn attach(pid: u32, settings: &Settings, listener: &dyn ProgressListener) -> Result<(), Error> {
    let refusal = |cause| Error::Attach { pid, cause };
    let pid = procfs::status_line(&pid.to_string(), "Tgid").and_then(|text| text.parse().ok());
    let pid: u32 = pid.ok_or_else(|| refusal(io::Error::from_raw_os_error(libc::ESRCH)))?;
    let signals = take_quit_signals();
    raise_descriptor_limit();

    let settings = Settings { engine: Engine::Outside, ..settings.clone() };
    let mut run = Run::prepare(&settings, procfs::arguments(&procfs::command(pid)))?;
    run.foreign = Some((pid, run.owner.origin.since_boot(0)));
    run.record(RunningProcess { pid, signals }, listener).inspect_err(|_| run.abandon())
}

struct RunningProcess {
    pid: u32,
    /// Those that ask to quit.
    signals: Set,
}

impl Target for RunningProcess {
    type Outcome = ();

    fn start<'r>(
        &mut self,
        run: &'r Run,
        outside: Option<&'r Outside<'r>>,
    ) -> Result<Recording<'r>, Error> {
        let pid = self.pid;
        run.begin(|| {
            outside
                .map_or(Ok(()), |it| it.attach(pid))
                .map_err(|cause| Error::Attach { pid, cause })
        })
    }

    fn supervise(self, run: &Run, drainer: &Drainer) {
        run.supervise_foreign(self.signals, drainer);
    }
}

/// Blocks the signals that ask to quit, and returns them.
pub(super) fn take_quit_signals() -> Set {
    // A script's background job ignores SIGINT, but one that is sent to it is still meant.
    let is_heeded = |&signal: &_| signal == libc::SIGINT || !signal::is_ignored(signal);
    let signals = Set::of(QUIT_SIGNALS.into_iter().filter(is_heeded));
    signals.apply(libc::SIG_BLOCK);
    signals
}

impl Run<'_> {
    /// Waits for one of these signals, or for the end of a first process that is not a child.
    pub(super) fn supervise_foreign(&self, signals: Set, drainer: &Drainer) {
        while drainer.is_running_after(Duration::ZERO) {
            let taken = signals.take(POLL);
            if let Some(taken) = taken.filter(|_| self.is_told_to_quit.swap(true, Relaxed)) {
                // The next command that reads the file finishes it.
                signal::suffer(taken.signal);
            } else if taken.is_some() {
                self.folder.notify();
            } else {
                self.check_foreign();
            }
        }
    }

    pub(super) fn check_foreign(&self) {
        if self.foreign.is_some_and(|(pid, started_by_ns)| !procfs::is_running(pid, started_by_ns))
        {
            self.note_end(None);
        }
    }
}
