//! Runs the user's command so that it, and whoever ran softstep, cannot tell that softstep stands
//! between them.

mod program;
mod standby;
mod witness;

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, c_int};
pub use program::{Entrance, Program};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use standby::{Standby, TAKE_OVER};
use witness::Witness;

use crate::Error;
use crate::sys::process::{self, Inherited, Usage};
use crate::sys::signal::{self, Set, Taken};

/// These are about the recorder's own doings. SIGURG may be an outer softstep's tick.
const OWN_SIGNALS: [c_int; 3] = [libc::SIGURG, libc::SIGPIPE, libc::SIGXFSZ];
const STOP_SIGNALS: [c_int; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];
pub(crate) const QUIT_SIGNALS: [c_int; 4] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// Its status.
    pub status: ExitStatus,
    /// The CPU time of it and of all that it waited for.
    pub usage: Usage,
}

/// Holds the process's signals on behalf of a command.
pub struct Supervisor {
    inherited: Inherited,
    relayed: Set,
    witness: Witness,
}

impl Supervisor {
    /// From here on signals wait to be passed on. Call it before any thread is started.
    pub fn new() -> Self {
        let all = 1..=libc::SIGRTMAX();
        let mask =
            Set::of(all.clone().filter(|&signal| signal != libc::SIGURG)).apply(libc::SIG_BLOCK);
        let inherited = Inherited { mask, ignores_children: signal::is_ignored(SIGCHLD) };
        signal::set_ignored(SIGCHLD, false);
        let relayed = Set::of(all.filter(|signal| !OWN_SIGNALS.contains(signal)));
        Self { inherited, relayed, witness: Witness::start() }
    }

    /// Starts the program as a child, which stores its id in `pid` first, and returns that id.
    /// The child waits for `prepare`, which is given the id.
    pub fn launch(
        &self,
        program: &Program,
        pid: Option<&AtomicU64>,
        prepare: Option<&dyn Fn(u32) -> std::io::Result<()>>,
    ) -> Result<u32, Error> {
        let Program { arguments, variables, .. } = program;
        let child = process::spawn(arguments, variables, self.inherited, pid, prepare)
            .map_err(Error::trying_to("start a process"))?
            .map_err(|cause| Error::Command { program: program.name(), cause })?;
        release_descriptors();
        Ok(child)
    }

    /// Passes signals on to the child, and stops when the terminal stops it, until it ends.
    pub fn wait(&self, child: u32) -> Ended {
        let mut asked_to_stop = false;
        let mut stopped_by = None;
        loop {
            while let Some((status, usage)) =
                process::wait(child, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED)
            {
                if status.code().is_some() || status.signal().is_some() {
                    return Ended { status, usage };
                }
                stopped_by = status.stopped_signal();
            }
            // One that someone stopped by its id will be continued by its id, and we would not be.
            if let Some(signal) =
                stopped_by.take_if(|signal| asked_to_stop || stopped_as_a_job(child, *signal))
            {
                asked_to_stop = false;
                signal::suffer(if signal == SIGSTOP { SIGTSTP } else { signal });
            }
            match self.relayed.take(Duration::from_secs(3600)) {
                None | Some(Taken { signal: SIGCHLD, .. }) => {}
                Some(Taken { signal, sender }) => {
                    let was_for_group = self.witness.saw(signal);
                    asked_to_stop =
                        STOP_SIGNALS.contains(&signal) || asked_to_stop && signal != SIGCONT;
                    let has_it = was_for_group && process::group_of(child) == process::own_group();
                    if !has_it && sender != Some(child) {
                        signal::send(child, signal);
                    }
                }
            }
        }
    }

    /// For when the command has ended: waits a while for a signal that asks softstep to quit.
    pub fn quit_signal(&self, patience: Duration) -> Option<c_int> {
        let Taken { signal, .. } = self.relayed.take(patience)?;
        if signal == SIGTSTP {
            signal::suffer(signal);
        }
        (QUIT_SIGNALS.contains(&signal) && !signal::is_ignored(signal)).then_some(signal)
    }
}

impl Default for Supervisor {
    fn default() -> Self {
        Self::new()
    }
}

/// Whoever is at the other end of a pipe must see it close when the command closes it.
pub(crate) fn release_descriptors() {
    process::close_inherited_descriptors();
    if let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing));
    }
    raise_descriptor_limit();
}

/// The recorder holds a descriptor for each module, and in wall mode for each thread.
pub(crate) fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Whether this process is part of the terminal's foreground job.
pub fn is_in_foreground(terminal: impl AsFd) -> bool {
    process::foreground_group(terminal).is_some_and(|group| Some(group) == process::own_group())
}

/// Whether the child stopped in a way that a shell on the terminal is waiting to hear of.
fn stopped_as_a_job(child: u32, signal: c_int) -> bool {
    let foreground = File::open("/dev/tty").ok().and_then(process::foreground_group);
    foreground.is_some_and(|group| signal != SIGSTOP || group == child)
}

/// Ends this process as the command ended, but for leaving no core of its own.
pub fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        signal::suffer(signal);
    }
    // The first process of a PID namespace cannot be killed from inside.
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}
