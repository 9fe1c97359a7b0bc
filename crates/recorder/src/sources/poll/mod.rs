//! Samples running processes where perf events are denied. Nothing is stopped, signalled or traced.
//!
//! How long a [`thread`] has run is the scheduler's figure. Polls at random moments divide that among
//! the stacks which an interpreter keeps in its memory. One of the recorder's threads takes those polls,
//! from the CPU of the thread that it reads, so that this holds still. Another does all that takes longer:
//! it sweeps over each [`process`] of the [`tree`], and loads the agent into those that are JVMs.
//! `docs/outside.md` has the method.

mod fairness;
mod process;
mod thread;
mod tree;

use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tree::Tree;

use super::writer::SpoolWriter;
use crate::sources::jvm::{self, Jvm};
use crate::sys::scheduler;
use crate::time::{MILLISECOND, cost_ns, monotonic_ns};

/// Polls take at most one part in this many of a core, and sweeps one part in the next.
const POLL_DIVISOR: u64 = 4;
const SWEEP_DIVISOR: u64 = 50;
const SHORTEST_SWEEP_PAUSE_NS: u64 = 10 * MILLISECOND;
/// One sweep that has found much, such as a new interpreter, is no reason to wait longer than this.
const LONGEST_SWEEP_PAUSE_NS: u64 = 100 * MILLISECOND;
/// The thread that was polled last must get its CPU back in between.
const SHORTEST_POLL_PAUSE_NS: u64 = 20_000;

pub struct Poller<'a> {
    writer: SpoolWriter<'a>,
    /// `None` once it has stopped.
    tree: Mutex<Option<Tree>>,
    /// The tree has stopped, or may have something to poll.
    has_changed: Condvar,
}

type Locked<'a> = MutexGuard<'a, Option<Tree>>;

/// A pause with this mean. It is at random, since a fixed period can fall in step with the program.
fn jittered_ns(mean_ns: u64) -> u64 {
    mean_ns / 2 + crate::spool_folder::random_id() as u64 % mean_ns.max(1)
}

impl<'a> Poller<'a> {
    pub fn new(writer: SpoolWriter<'a>) -> Self {
        Self {
            tree: Mutex::new(Some(Tree::new(writer.is_paused()))),
            writer,
            has_changed: Condvar::new(),
        }
    }

    fn lock(&self) -> Locked<'_> {
        self.tree.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_tree<T>(&self, work: impl FnOnce(&mut Tree) -> T) -> Option<T> {
        self.lock().as_mut().map(work).inspect(|_| self.has_changed.notify_all())
    }

    /// Samples a running process and its descendants. Says whether that one has got an agent.
    pub fn attach(&self, pid: u32) -> io::Result<bool> {
        let writer = &self.writer;
        let jvms = self.with_tree(|tree| tree.begin(pid, writer)).transpose()?;
        let mut has_agent = false;
        for (jvm, image) in jvms.into_iter().flatten() {
            let entered = self.enter(jvm, image);
            let needs_agent = writer.folder.spool().control().allocations.is_recorded();
            match entered {
                Err(error) if jvm == pid && needs_agent && !error.may_pass() => {
                    return Err(io::Error::other(error));
                }
                entered => has_agent |= jvm == pid && entered.is_ok(),
            }
        }
        self.with_tree(|tree| tree.start(writer)).transpose()?;
        Ok(has_agent)
    }

    /// Loads the agent into a JVM. That can take a second, so polls go on meanwhile.
    fn enter(&self, pid: u32, image: u64) -> Result<(), jvm::Error> {
        let entered = Jvm::find(pid).and_then(|jvm| jvm.hand_over(self.writer.folder, image));
        self.with_tree(|tree| tree.note_entry(pid, &entered, &self.writer));
        entered
    }

    pub fn follow_pause(&self) {
        self.with_tree(|tree| tree.set_paused(self.writer.is_paused(), &self.writer));
    }

    pub fn stop(&self) {
        self.lock().take().into_iter().for_each(|mut tree| tree.set_paused(true, &self.writer));
        self.has_changed.notify_all();
    }

    pub fn run(&self) {
        std::thread::scope(|scope| {
            let polls = std::thread::Builder::new().name("poller".into());
            if let Err(error) = polls.spawn_scoped(scope, || self.take_polls()) {
                self.writer.notice(
                    true,
                    &format!("running threads have no stacks: cannot start a thread: {error}"),
                );
            }
            self.take_sweeps();
        });
    }

    fn sleep<'b>(&self, tree: Locked<'b>, pause_ns: u64) -> Locked<'b> {
        let pause = Duration::from_nanos(pause_ns);
        let waited = self.has_changed.wait_timeout_while(tree, pause, |tree| tree.is_some());
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn take_sweeps(&self) {
        let mut locked = self.lock();
        while let Some(tree) = locked.as_mut() {
            let (mut jvms, was_idle) = (Vec::new(), !tree.needs_polls());
            let cost_ns = cost_ns(|| jvms = tree.sweep(&self.writer));
            if was_idle && tree.needs_polls() {
                self.has_changed.notify_all();
            }
            drop(locked);
            jvms.into_iter().for_each(|(pid, image)| _ = self.enter(pid, image));
            let pause_ns =
                (cost_ns * SWEEP_DIVISOR).clamp(SHORTEST_SWEEP_PAUSE_NS, LONGEST_SWEEP_PAUSE_NS);
            locked = self.sleep(self.lock(), pause_ns.max(cost_ns * POLL_DIVISOR));
        }
    }

    fn take_polls(&self) {
        let _ = scheduler::run_promptly(scheduler::SHORTEST_SLICE_NS);
        let _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
        let (mut locked, mut mean_cost_ns, mut visitor) =
            (self.lock(), 0, fairness::Visitor::new());
        while let Some(tree) = locked.as_mut() {
            if !tree.needs_polls() {
                locked = self.has_changed.wait(locked).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            let start_ns = monotonic_ns();
            let cost_ns = cost_ns(|| tree.poll(&mut visitor, &self.writer));
            mean_cost_ns = (15 * mean_cost_ns + cost_ns) / 16;
            let pause_ns =
                jittered_ns(self.writer.policy.period_ns.max(mean_cost_ns * POLL_DIVISOR));
            let pause_ns = (start_ns + pause_ns).saturating_sub(monotonic_ns());
            locked = self.sleep(locked, pause_ns.max(SHORTEST_POLL_PAUSE_NS));
        }
    }
}
