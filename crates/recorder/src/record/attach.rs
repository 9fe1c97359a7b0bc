//! Recording a process that is running already. The calling thread waits for a reason to stop.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Audience, POLL, Run};
use crate::command::{QUIT_SIGNALS, raise_descriptor_limit};
use crate::sys::signal::{self, Set};
use crate::{Engine, Error, Settings, procfs};

/// Records a process, or that of a thread, until the duration is over, a signal asks to quit, or
/// the process ends. It takes over those signals, so call it before any thread is started.
pub fn attach(pid: u32, settings: &Settings, audience: &dyn Audience) -> Result<(), Error> {
    let refusal = |cause| Error::Attach { pid, cause };
    let pid = procfs::status_line(&pid.to_string(), "Tgid").and_then(|text| text.parse().ok());
    let pid: u32 = pid.ok_or_else(|| refusal(io::Error::from_raw_os_error(libc::ESRCH)))?;
    // A script's background job ignores SIGINT, but one that is sent to it is still meant.
    let is_heeded = |&signal: &_| signal == libc::SIGINT || !signal::is_ignored(signal);
    let signals = Set::of(QUIT_SIGNALS.into_iter().filter(is_heeded));
    signals.apply(libc::SIG_BLOCK);
    raise_descriptor_limit();

    let settings = Settings { engine: Engine::Outside, ..settings.clone() };
    let run = Run::prepare(&settings, procfs::arguments(&procfs::command(pid)))?;
    let started_by_ns = run.owner.origin.since_boot(0);
    run.carry_out(
        audience,
        |outside| outside.map_or(Ok(()), |outside| outside.attach(pid)).map_err(refusal),
        |(), _| {},
        |(), is_draining| {
            while is_draining(Duration::ZERO) {
                let taken = signals.take(POLL);
                if let Some(taken) = taken.filter(|_| run.is_told_to_quit.swap(true, Relaxed)) {
                    // The next command that reads the file finishes it.
                    signal::suffer(taken.signal);
                } else if taken.is_some() {
                    run.folder.ring();
                } else if !procfs::is_running(pid, started_by_ns) {
                    run.note_end(None);
                }
            }
        },
    )
}
