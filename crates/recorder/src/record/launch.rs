//! Recording a command. The calling thread minds the command and its signals.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Audience, POLL, Run};
use crate::command::{Entrance, Program, QUIT_SIGNALS, Supervisor};
use crate::transcript::is_for_outside;
use crate::{Engine, Error, Settings, sys};

/// A Ctrl-C that comes sooner than this after the command's end was meant for the command.
const SECOND_THOUGHT: Duration = Duration::from_secs(1);

/// Runs a command, which must not be empty, records it, and says how it ended.
///
/// It takes over the process's signals and standard input and output, so it is for a process that
/// has one thread and nothing else to do.
pub fn record(
    command: &[OsString],
    settings: &Settings,
    audience: &dyn Audience,
) -> Result<ExitStatus, Error> {
    let supervisor = Supervisor::new();
    let words = command.iter().map(|word| word.to_string_lossy().into_owned());
    let run = Run::prepare(settings, words.collect())?;
    let _standby = run.start_standby();
    let agent = (settings.engine != Engine::Outside).then(softstep_embed::agent_path);
    let entrance = agent.as_ref().and_then(|agent| agent.as_deref().ok()).map(|agent| Entrance {
        agent,
        spool: run.folder.spool_path(),
        refused: run.machine.refused,
    });
    let program = Program::new(command, entrance);
    let obstacle = program.obstacle.filter(|_| agent.is_some());
    let control = run.folder.spool().control();
    let image = control.new_id();

    run.carry_out(
        audience,
        |outside| {
            let outside = outside.filter(|_| obstacle.map_or(agent.is_none(), is_for_outside));
            let prepare = outside.map(|outside| move |child| outside.await_exec(child, image));
            supervisor.launch(
                &program,
                Some(&control.first_pid),
                prepare.as_ref().map(|it| it as _),
            )
        },
        |&child, recording| {
            let (tree, events) = (&mut recording.transcript.tree, &mut recording.transcript.events);
            tree.expect_first(image, child, run.command.clone(), obstacle);
            tree.flush(events);
            if let Some(Err(why)) = &agent {
                recording.notify(
                    true,
                    format!(
                        "the command ran without the agent, which could not be written out: {why}"
                    ),
                );
            }
        },
        |child, is_draining| {
            let ended = supervisor.wait(child);
            run.note_end(Some(ended));
            let mut quiet_since = Instant::now();
            let mut quit_by = ended.status.signal().filter(|it| QUIT_SIGNALS.contains(it));
            while is_draining(POLL) {
                if let Some(signal) = quit_by.filter(|_| run.output.is_stalled()) {
                    run.folder.remove();
                    sys::signal::suffer(signal);
                }
                let Some(signal) = supervisor.quit_signal(Duration::ZERO) else { continue };
                quit_by = Some(signal);
                if settings.wait_all && !run.is_told_to_quit.swap(true, Relaxed) {
                    quiet_since = Instant::now();
                } else if signal == libc::SIGINT && quiet_since.elapsed() > SECOND_THOUGHT {
                    // The next command that reads the file finishes it.
                    sys::signal::suffer(signal);
                }
            }
            ended.status
        },
    )
}
