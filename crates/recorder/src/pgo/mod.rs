//! Gathers LLVM's counters from every process of a tree, however each ends.
//!
//! Agents send copies of their counters through the spool. The `collector` drains it, the `ledger`
//! adds each copy exactly once, and the `census` says who contributed and what is missing.

mod census;
mod collector;
mod destination;
mod ledger;

use std::ffi::OsString;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

pub use census::Fate;
use collector::Collector;
pub use destination::Destination;
use softstep_llvm::Counts;
use softstep_spool::Options;

use crate::command::{Entrance, Program, Supervisor};
use crate::machine::Machine;
use crate::spool_folder::{Owner, SpoolFolder};
use crate::time::Origin;
use crate::{Error, sys};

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
/// It takes over the process as [`crate::record`] does.
pub fn collect(command: &[OsString], wait_all: bool) -> Result<(ExitStatus, Collected), Error> {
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

    let (ended, is_told_to_quit) = (OnceLock::new(), AtomicBool::new(false));
    let result = thread::scope(|scope| {
        sys::lifeline::hold(&control.counting.lifeline)
            .map_err(Error::trying_to("register a robust futex"))?;
        let (to_collector, first) = mpsc::channel();
        let drain = || {
            let mut collector = Collector::new(&folder, owner.origin);
            collector.expect_first(first.into_iter().next()?, command, program.obstacle);
            Some(collector.run(&ended, || wait_all && !is_told_to_quit.load(Relaxed)))
        };
        let draining = thread::Builder::new()
            .spawn_scoped(scope, drain)
            .map_err(Error::trying_to("start a thread"))?;
        let child = supervisor.launch(&program, Some(&control.first_pid), None)?;
        let _ = to_collector.send(child);
        let status = ended.get_or_init(|| supervisor.wait(child)).status;
        folder.ring();
        while wait_all && !draining.is_finished() {
            is_told_to_quit.fetch_or(supervisor.quit_signal(STEP).is_some(), Relaxed);
        }
        let collected = draining.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((status, collected.expect("it was told of the child")))
    });
    folder.stop_agents();
    folder.remove();
    result
}

/// The spool of a run that was killed is of no use to anyone. It is known by having no profile.
fn remove_leftovers() {
    let abandoned = SpoolFolder::abandoned().filter_map(|path| SpoolFolder::adopt(&path));
    for (folder, _) in abandoned.filter(|(_, owner)| owner.path.as_os_str().is_empty()) {
        folder.remove();
    }
}
