//! Recording a command. The calling thread waits for it, and passes signals on.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Drainer, POLL, ProgressListener, Run, Target};
use crate::command::{Entrance, Program, QUIT_SIGNALS, Supervisor};
use crate::events::is_for_outside;
use crate::recording::Recording;
use crate::sources::Outside;
use crate::{Engine, Error, Settings, sys};

/// A Ctrl-C that comes sooner than this after the command's end was meant for the command.
const LATE_INTERRUPT: Duration = Duration::from_secs(1);

/// Runs a command, which must not be empty, records it, and says how it ended.
///
/// It takes over the process's signals and standard input and output, so it is for a process that
/// has one thread and nothing else to do.
pub fn record(
    command: &[OsString],
    settings: &Settings,
    listener: &dyn ProgressListener,
) -> Result<ExitStatus, Error> {
    let supervisor = Supervisor::new();
    let words = command.iter().map(|word| word.to_string_lossy().into_owned());
    let run = Run::prepare(settings, words.collect(), None)?;
    let _standby = run.start_standby();
    let agent = (settings.engine != Engine::Outside).then(softstep_embed::agent_path);
    let entrance = agent.as_ref().and_then(|agent| agent.as_deref().ok()).map(|agent| Entrance {
        agent,
        spool: run.folder.spool_path(),
        refused: run.machine.refused,
    });
    let target = Command {
        supervisor: &supervisor,
        program: Program::new(command, entrance),
        wants_agent: agent.is_some(),
        agent_failure: agent.as_ref().and_then(|agent| Some(agent.as_ref().err()?.to_string())),
        child: 0,
    };
    run.record(target, listener).inspect_err(|_| run.abandon())
}

struct Command<'a> {
    supervisor: &'a Supervisor,
    program: Program,
    wants_agent: bool,
    /// Why the agent could not be written out.
    agent_failure: Option<String>,
    /// Its process id, once it has started.
    child: u32,
}

impl Target for Command<'_> {
    type Outcome = ExitStatus;

    fn start<'r>(
        &mut self,
        run: &'r Run,
        outside: Option<&'r Outside<'r>>,
    ) -> Result<Recording<'r>, Error> {
        let control = run.folder.spool().control();
        let (image, obstacle) =
            (control.new_id(), self.program.obstacle.filter(|_| self.wants_agent));
        let outside = outside.filter(|_| obstacle.map_or(!self.wants_agent, is_for_outside));
        let prepare = outside.map(|outside| move |child| outside.await_exec(child, image));
        let mut recording = run.begin(|| {
            let prepare = prepare.as_ref().map(|it| it as _);
            self.child =
                self.supervisor.launch(&self.program, Some(&control.first_pid), prepare)?;
            Ok(run.clock())
        })?;
        let (tree, events) = (&mut recording.builder.tree, &mut recording.builder.events);
        tree.expect_first(image, self.child, run.command.clone(), obstacle);
        tree.flush(events);
        if let Some(why) = &self.agent_failure {
            let text =
                format!("the command ran without the agent, which could not be written out: {why}");
            recording.add_notice(true, text);
        }
        Ok(recording)
    }

    fn supervise(self, run: &Run, drainer: &Drainer) -> ExitStatus {
        let ended = self.supervisor.wait(self.child);
        run.note_end(Some(ended));
        let mut quiet_since = Instant::now();
        let mut quit_by = ended.status.signal().filter(|it| QUIT_SIGNALS.contains(it));
        while drainer.is_running_after(POLL) {
            if let Some(signal) = quit_by.filter(|_| run.output.is_stalled()) {
                run.folder.remove();
                sys::signal::suffer(signal);
            }
            let Some(signal) = self.supervisor.quit_signal(Duration::ZERO) else { continue };
            quit_by = Some(signal);
            if run.settings.wait_all && !run.is_told_to_quit.swap(true, Relaxed) {
                quiet_since = Instant::now();
            } else if signal == libc::SIGINT && quiet_since.elapsed() > LATE_INTERRUPT {
                // The next command that reads the file finishes it.
                sys::signal::suffer(signal);
            }
        }
        ended.status
    }
}
