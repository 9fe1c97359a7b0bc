//! A thread on each CPU that takes a [snapshot](Snapshots) for each sample there.
//!
//! The sample itself wakes that thread, which as a rule gets the CPU before the program has run
//! another instruction. To the program that is like any other brief wait for a CPU.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::perf_events::PerfEvents;
use super::records;
use crate::sources::remote::{Moment, Snapshots};
use crate::sys::perf::Preview;
use crate::sys::scheduler;
use crate::time::monotonic_ns;

struct Shared {
    /// By process id.
    processes: Mutex<FxHashMap<u32, Weak<Snapshots>>>,
    /// For each ring, a time up to which its samples have had their snapshots.
    passed_ns: Vec<AtomicU64>,
    /// Readable once the threads are to end.
    stop: OwnedFd,
}

/// The threads end when this is dropped.
pub struct Copiers(Arc<Shared>);

impl Copiers {
    pub fn start(perf_events: &PerfEvents) -> io::Result<Self> {
        let (processes, stop) = (Mutex::default(), eventfd(0, EventfdFlags::CLOEXEC)?);
        let passed_ns = perf_events.owners.iter().map(|_| AtomicU64::new(0)).collect();
        let copiers = Self(Arc::new(Shared { processes, passed_ns, stop }));
        for (index, (cpu, preview)) in perf_events.previews().enumerate() {
            let (shared, owners) = (copiers.0.clone(), perf_events.owners.clone());
            let thread = std::thread::Builder::new().name("copier".into());
            thread.spawn(move || shared.serve(cpu, (index, &owners[index]), preview))?;
        }
        Ok(copiers)
    }

    pub fn add(&self, pid: u32, snapshots: &Arc<Snapshots>) {
        self.0.processes().insert(pid, Arc::downgrade(snapshots));
    }

    pub fn have_passed(&self, ring: usize, time_ns: u64) -> bool {
        time_ns <= self.0.passed_ns[ring].load(Acquire)
    }

    /// Forgets the images that have ended, and says whether any is left.
    pub fn is_needed(&self) -> bool {
        let mut processes = self.0.processes();
        processes.retain(|_, snapshots| snapshots.strong_count() > 0);
        !processes.is_empty()
    }
}

impl Drop for Copiers {
    fn drop(&mut self) {
        let _ = rustix::io::write(&self.0.stop, &1u64.to_ne_bytes());
    }
}

impl Shared {
    fn processes(&self) -> MutexGuard<'_, FxHashMap<u32, Weak<Snapshots>>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self, cpu: u32, (ring, owner): (usize, &File), mut preview: Preview) {
        // If the affinity or the priority is refused, snapshots come later, and their samples are
        // marked.
        scheduler::move_to(cpu as usize);
        let _ = scheduler::run_promptly(scheduler::SHORT_SLICE_NS);
        let mut latest: Vec<(u32, Moment)> = Vec::new();
        loop {
            let mut events =
                [PollFd::new(owner, PollFlags::IN), PollFd::new(&self.stop, PollFlags::IN)];
            let _ = poll(&mut events, None);
            // A ring hangs up when the thread that it was opened on ends.
            if !events[1].revents().is_empty() || events[0].revents().contains(PollFlags::HUP) {
                return;
            }
            let now_ns = monotonic_ns();
            preview.show_new(|word, words| {
                if let Some((pid, moment)) = records::moment(word, words) {
                    latest.retain(|(_, earlier)| earlier.tid != moment.tid);
                    latest.push((pid, moment));
                }
            });
            for (pid, moment) in latest.drain(..) {
                let snapshots = self.processes().get(&pid).and_then(Weak::upgrade);
                snapshots.inspect(|snapshots| snapshots.take_at_once(&moment));
            }
            self.passed_ns[ring].store(now_ns, Release);
        }
    }
}
