//! Gathers LLVM's counters from every process of a tree, however each ends.
//!
//! Agents send copies of their counters through the spool. The `collector` drains it, the `ledger`
//! adds each copy exactly once, and the `census` says who contributed and what is missing. All
//! that happens in a process outside the command's group and session, so that it outlives a kill
//! of either. The process that the user started minds the command, and tells it over the `link`.

mod census;
mod collector;
mod destination;
mod ledger;
mod link;

use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

pub use census::Fate;
use collector::Collector;
pub use destination::Destination;
use link::{Link, Message};
use softstep_llvm::Counts;
use softstep_spool::Options;

use crate::command::{self, Entrance, Program, QUIT_SIGNALS, Supervisor};
use crate::machine::Machine;
use crate::spool_folder::{Owner, SpoolFolder};
use crate::time::Origin;
use crate::{Error, procfs, sys};

const STEP: Duration = Duration::from_millis(10);

/// What a run yielded.
pub struct Collected {
    /// The sum of all that was saved.
    pub counts: Counts,
    /// How many processes contributed.
    pub processes: usize,
    /// How many of their programs came to each end. `exec` can give one process several.
    pub fates: Vec<(Fate, usize)>,
    /// What could not be saved, and the remedies.
    pub warnings: Vec<String>,
}

/// Runs a command, which must not be empty. With `wait_all` it waits for daemons too.
///
/// `store` is called in another process, even if this one has been killed, and what it says is
/// returned. This takes over the process as [`crate::record`] does.
pub fn collect(
    command: &[OsString],
    wait_all: bool,
    store: impl FnOnce(Collected) -> bool,
) -> Result<(ExitStatus, io::Result<bool>), Error> {
    let supervisor = Supervisor::new();
    let machine = Machine::examine(false);
    let agent = softstep_embed::agent_path().map_err(Error::trying_to("write out the agent"))?;
    remove_leftovers();
    let owner = Owner { origin: Origin::now(), ..Owner::default() };
    let folder = SpoolFolder::create(&owner, None).map_err(Error::trying_to("make a spool"))?;
    let control = folder.spool().control();
    machine.describe_to(control);
    control.open(Options::default());
    let entrance = Entrance { agent: &agent, spool: folder.spool_path(), refused: machine.refused };
    let program = Program::new(command, Some(entrance));

    let serve = |stream| {
        let link = Link(stream);
        let collected = gather(&link, &folder, owner.origin, command, &program, wait_all);
        folder.stop_agents();
        folder.remove();
        if let Some(collected) = collected {
            link.send(Message::Stored(store(collected)));
        }
    };
    let run = || {
        let no_collector = Error::trying_to("start the process that collects the counts");
        let link =
            Link(sys::process::spawn_detached(c"pgo-collector", serve).map_err(&no_collector)?);
        if !matches!(link.receive(), Some(Message::Ready)) {
            return Err(no_collector(io::Error::other("it ended at once")));
        }
        let child = supervisor
            .launch(&program, Some(&control.first_pid), None)
            .inspect_err(|_| link.send(Message::Quit))?;
        link.send(Message::Started);
        let ended = supervisor.wait(child);
        link.send(Message::Ended(ended));
        while wait_all && !link.has_news() {
            supervisor.quit_signal(STEP).inspect(|_| link.send(Message::Quit));
        }
        let stored = match link.receive() {
            Some(Message::Stored(is_stored)) => Ok(is_stored),
            _ => Err(io::Error::other("pgo-collector, which held the counts, was killed")),
        };
        // Nothing of softstep's is to outlive the run.
        link.receive();
        Ok((ended.status, stored))
    };
    let result = run();
    folder.stop_agents();
    folder.remove();
    result
}

/// The work of the detached process. `None` if the command never started.
fn gather(
    link: &Link,
    folder: &SpoolFolder,
    origin: Origin,
    command: &[OsString],
    program: &Program,
    wait_all: bool,
) -> Option<Collected> {
    command::release_descriptors();
    let control = folder.spool().control();
    sys::lifeline::hold(&control.counting.lifeline.0).ok()?;
    let (ended, is_told_to_quit, is_over) =
        (OnceLock::new(), AtomicBool::new(false), AtomicBool::new(false));
    let first_pid = || control.first_pid.load(Relaxed) as u32;
    let (to_collector, has_started) = mpsc::channel();
    let listen = || {
        let to_collector = to_collector;
        while let Some(message) = link.receive() {
            match message {
                Message::Started => _ = to_collector.send(()),
                Message::Ended(how) => _ = ended.set(Some(how)),
                _ => return is_told_to_quit.store(true, Relaxed),
            }
            folder.notify();
        }
        // The process that minded the command has been killed, and the command may run on.
        if first_pid() != 0 && to_collector.send(()).is_ok() {
            let started_by_ns = origin.since_boot(origin.elapsed_ns());
            while !is_over.load(Relaxed) {
                let is_signalled = sys::signal::Set::of(QUIT_SIGNALS).take(STEP).is_some();
                is_told_to_quit.fetch_or(is_signalled, Relaxed);
                if is_signalled || !procfs::is_running(first_pid(), started_by_ns) {
                    let _ = ended.set(None);
                }
            }
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, listen).ok()?;
        link.send(Message::Ready);
        let collected = has_started.recv().ok().map(|()| {
            let mut collector = Collector::new(folder, origin);
            collector.expect_first(first_pid(), command, program.obstacle);
            collector.run(&ended, || wait_all && !is_told_to_quit.load(Relaxed))
        });
        is_over.store(true, Relaxed);
        link.stop_receiving();
        collected
    })
}

/// The spool of a run that was killed is of no use to anyone. It is known by having no profile.
fn remove_leftovers() {
    let abandoned = SpoolFolder::abandoned().filter_map(|path| SpoolFolder::adopt(&path));
    for (folder, _) in abandoned.filter(|(_, owner)| owner.path.as_os_str().is_empty()) {
        folder.remove();
    }
}
