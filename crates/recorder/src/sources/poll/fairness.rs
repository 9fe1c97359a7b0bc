//! Whether a poll has met a thread at a random moment of its running time.
//!
//! One that is runnable may have lost its CPU long before, or have yet to get one after a sleep. That happens
//! at a few places in its code, which would get the time of all others.

use rustix::thread::{gettid, sched_getcpu};

use crate::sources::sleep::Task;
use crate::time::monotonic_ns;

/// A switch from one thread to another takes less than this.
const SWITCH_NS: u64 = 50_000;

/// The thread that polls.
pub struct Visitor {
    task: Task,
    /// The CPU that it has last come to, and when.
    pub cpu: usize,
    arrival_ns: u64,
}

impl Visitor {
    /// For the calling thread.
    pub fn new() -> Self {
        let task = Task::new(std::process::id(), gettid().as_raw_pid() as u32);
        Self { task, cpu: 0, arrival_ns: 0 }
    }

    /// Call it just after each wake-up and each move.
    pub fn arrive(&mut self) {
        (self.arrival_ns, self.cpu) = (monotonic_ns(), sched_getcpu());
    }

    /// Whether it has taken its CPU from this thread, which has not run for at most `idle_ns`.
    pub fn has_preempted(&self, thread: &Task, idle_ns: u64) -> bool {
        let longest_ns = monotonic_ns() - self.arrival_ns + SWITCH_NS;
        let by_scheduler = || {
            let times = self.task.last_run_ns().zip(thread.last_run_ns());
            times.is_none_or(|(own_ns, its_ns)| own_ns.saturating_sub(its_ns) <= longest_ns)
        };
        idle_ns <= longest_ns || by_scheduler()
    }
}
