//! A recorder for a program that profiles itself, with no `softstep record` around it.

use std::io;
use std::path::Path;

use softstep_spool::Options;

use crate::events::EventBuilder;
use crate::machine::Machine;
use crate::recording::Recording;
use crate::spool_folder::{Owner, SpoolFolder};
use crate::sys::signal::Set;
use crate::time::{MILLISECOND, Origin, SECOND};
use crate::{Threads, command, recover};

/// How long the program has to report in.
const CONNECT_NS: u64 = 10 * SECOND;
const TREE_CHECK_NS: u64 = 100 * MILLISECOND;

/// A spool that is ready for an agent. It writes the files of scopes, and no profile of its own.
pub struct Server {
    folder: SpoolFolder,
    origin: Origin,
    _machine: Machine,
}

impl Server {
    /// Makes the spool.
    pub fn new() -> io::Result<Self> {
        let (machine, origin) = (Machine::examine(true), Origin::now());
        let folder = SpoolFolder::create(&Owner { origin, ..Owner::default() }, None)?;
        let control = folder.spool().control();
        machine.describe_to(control);
        control.open(Options { scopes_only: true, ..machine.options() });
        Ok(Self { folder, origin, _machine: machine })
    }

    /// What to give the agent.
    pub fn spool_path(&self) -> &Path {
        self.folder.spool_path()
    }

    /// Removes the spool from the file system. An agent that has it mapped is still served.
    pub fn unlink(&self) {
        self.folder.remove();
    }

    /// Serves the calling process from a thread, once `connect` has given its agent the spool.
    /// That thread gets no chance to tidy up, so the spool is unlinked at once.
    pub fn serve_on_thread(self, connect: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let connected = connect(self.spool_path());
        self.unlink();
        connected?;
        // The program's signals must go to its own threads. The agent passes over this name.
        let mask = Set::of(1..=libc::SIGRTMAX()).apply(libc::SIG_BLOCK);
        let started =
            std::thread::Builder::new().name("softstep".into()).spawn(move || self.serve());
        mask.apply(libc::SIG_SETMASK);
        started.map(drop)
    }

    /// For a server that is a process of its own: it holds no folder busy, may open many files,
    /// and removes what killed recorders have left.
    pub fn detach(&self) {
        let _ = std::env::set_current_dir("/");
        command::raise_descriptor_limit();
        let abandoned: Vec<_> = SpoolFolder::abandoned().collect();
        if !abandoned.is_empty() {
            let _ = std::thread::Builder::new().spawn(move || recover::sweep(&abandoned, (0, 0)));
        }
    }

    /// Serves until every process in the tree has ended.
    pub fn serve(&self) {
        let mut recording =
            Recording::new(&self.folder, EventBuilder::new(self.origin, Threads::All), None, 0);
        let mut checked_ns = 0;
        loop {
            let notifications = self.folder.notifications();
            let patience = recording.step();
            let now_ns = self.origin.elapsed_ns();
            if now_ns > checked_ns + TREE_CHECK_NS
                && (recording.builder.latest_ns > 0 || now_ns > CONNECT_NS)
            {
                checked_ns = now_ns;
                // An agent ends the recording when it is told to join another.
                if self.folder.spool().control().is_over() || recording.tree_has_ended() {
                    break;
                }
            }
            self.folder.await_notification(notifications, patience);
        }
        recording.stop(self.origin.elapsed_ns());
        self.folder.remove();
    }
}
