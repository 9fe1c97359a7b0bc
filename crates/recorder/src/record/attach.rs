//! Recording a process that is running already. The calling thread waits for a reason to stop.

use softstep_profile::file::event::Clock;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Attachment;
use super::{Drainer, POLL, ProgressListener, Run, Target};
use crate::command::{QUIT_SIGNALS, raise_descriptor_limit};
use crate::recording::Recording;
use crate::sources::Outside;
use crate::sources::jvm::Jvm;
use crate::sys;
use crate::sys::signal::{self, Set};
use crate::{Engine, Error, Settings, procfs};

/// Records a process, or that of a thread, until the duration is over, a signal asks to quit, or
/// the process ends. It takes over those signals, so call it before any thread is started.
pub fn attach(pid: u32, settings: &Settings, listener: &dyn ProgressListener) -> Result<(), Error> {
    let refusal = |cause| Error::Attach { pid, cause };
    let pid = procfs::process_of(pid)
        .ok_or_else(|| refusal(io::Error::from_raw_os_error(libc::ESRCH)))?;
    if settings.memory_interval.is_some() {
        Jvm::find(pid).map_err(|error| {
            refusal(io::Error::other(format!(
                "only a JVM can have its allocations sampled from now on: {error}"
            )))
        })?;
    }
    let wants_agent = settings.engine == Engine::Agent || settings.memory_interval.is_some();
    let attachment = Attachment {
        prefers_polls: wants_agent || settings.clock == Some(Clock::Timer),
        enters_jvms: settings.engine != Engine::Outside,
    };
    let signals = take_quit_signals();
    raise_descriptor_limit();

    let settings = Settings { engine: Engine::Outside, ..settings.clone() };
    let mut run =
        Run::prepare(&settings, procfs::arguments(&procfs::command(pid)), Some(attachment))?;
    // Nobody takes over from this recorder, so the agents that it loads are to stop when it dies.
    let held = sys::lifeline::hold(&run.folder.spool().control().lifeline.0);
    held.map_err(Error::trying_to("tie the agents to the recorder"))
        .inspect_err(|_| run.abandon())?;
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
            let has_agent = outside
                .map_or(Ok(false), |it| it.attach(pid))
                .map_err(|cause| Error::Attach { pid, cause })?;
            Ok(if matches!(outside, Some(Outside::Polls(_))) && !has_agent {
                Clock::Poll
            } else {
                run.clock()
            })
        })
    }

    fn supervise(self, run: &Run, drainer: &Drainer) {
        run.supervise_foreign(self.signals, drainer);
    }
}

/// The signals that ask to quit, for a command that has something to finish first.
pub struct QuitSignals(Set);

impl QuitSignals {
    /// Call it while there is no other thread.
    pub fn take() -> Self {
        Self(take_quit_signals())
    }

    /// Waits up to this long for one.
    pub fn come_within(&self, patience: Duration) -> bool {
        self.0.take(patience).is_some()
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
