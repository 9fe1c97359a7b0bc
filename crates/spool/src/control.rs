//! The first page of a spool: the recorder's settings, and counters that the whole tree shares.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// Changes with every change to the layout or the entries, so that unlike builds never talk.
const MAGIC: u64 = u64::from_le_bytes(*b"sspool14");

/// The value that is sent with the signal of a timer which asks its thread to set its clocks anew. By
/// this the recorder finds, in `/proc/PID/timers`, the threads that wait for a pause to end.
pub const RECONFIGURE_SIGNATURE: u64 = u64::from_be_bytes(*b"softsteq");

/// The control page. Any process in the tree can write any of it, so no value may be trusted
/// further than a wrong profile.
#[repr(C)]
pub struct Control {
    magic: AtomicU64,
    options: AtomicU64,
    /// The sampling period for the whole tree, or 0 while only scopes ask for samples.
    pub period_ns: AtomicU64,
    /// The shortest period that a clock may have on this machine.
    pub shortest_period_ns: AtomicU64,
    /// The length of the kernel's tick.
    pub tick_ns: AtomicU64,
    /// The process id of the first process.
    pub first_pid: AtomicU64,
    /// The inode of the recorder's PID namespace.
    pub namespace: AtomicU64,
    /// The process that each agent must name with `PR_SET_PTRACER`, so that it may read that agent's
    /// process under Yama; or 0 where none has to be named.
    pub observer_pid: AtomicU64,
    /// The recorder's own process id. It holds an record lock on the spool.
    pub recorder_pid: AtomicU64,
    /// Non-zero once the recorder has gone for good: agents stop, and follow no more programs.
    pub finished: AtomicU64,
    /// Held by a recorder that has loaded agents into running processes. They stop if it dies.
    pub lifeline: crate::Lifeline,
    /// Counts the pauses and their ends, so it is odd during one. Scopes go on meanwhile.
    pub pauses: AtomicU32,
    // The fields above are read at every sample; those below are written, so they start a new
    // cache line.
    last_id: AtomicU64,
    /// Samples that found no room.
    pub dropped_samples: AtomicU64,
    /// The time that those samples stood for.
    pub dropped_ns: AtomicU64,
    /// Records that found no room.
    pub dropped_records: AtomicU64,
    /// Limits how often the tree opens perf events: each one moves this time forward, and none may
    /// move it past the present.
    pub perf_allowance_ns: AtomicU64,
    /// One more than the number of the file block that holds the staged entries, or 0.
    pub(crate) staged_block: AtomicU64,
    /// A futex on which the recorder sleeps. A writer increments it to have the spool read at once.
    pub doorbell: AtomicU32,
    /// Non-zero while the recorder reads seldom, so that the next record has to wake it.
    pub is_idle: AtomicU32,
    /// What `softstep pgo` needs.
    pub counting: crate::Counting,
    /// Counts agents' requests that the files of all closed or flushed scopes be written.
    pub asked: AtomicU32,
    /// The number of those requests that the recorder has finished. A futex.
    pub served: AtomicU32,
    /// Changes many times a second while the recorder runs.
    pub heartbeat: AtomicU32,
    /// One more than a `heartbeat` at which an agent gave up waiting, so that no other need wait.
    pub last_heartbeat: AtomicU32,
    /// The number of seccomp filters under which the recorder has tried the agent's calls.
    pub tried_filters: AtomicU32,
    /// Non-zero while the recorder is one that has taken over from a dead one.
    pub has_successor: AtomicU32,
    /// Non-zero while the user wants the recording paused.
    pub wants_pause: AtomicU32,
    /// Counts other commands' requests that the recorder act on that wish, and store all that it has.
    pub stores_asked: AtomicU32,
    /// The number of those requests that it has finished.
    pub stores_served: AtomicU32,
    /// See [`Self::failure_of`].
    failed_scopes: [AtomicU64; 8],
    /// What sampling allocations needs.
    pub allocations: crate::Allocations,
    /// Which modules' files the recorder has opened.
    pub opening: crate::Opening,
}

/// What the recorder asks of every agent. It does not change during a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Use perf events where they can be had.
    pub perf: bool,
    /// Count user time only, because this kernel fires CPU timers inside system calls.
    pub user_time_only: bool,
    /// Sample only the first process.
    pub first_process_only: bool,
    /// Sample only each process's main thread.
    pub main_thread_only: bool,
    /// The recorder measures every thread's waits, so each must announce its start and its end.
    pub wall: bool,
    /// The recorder serves scopes alone, so only the programs that inherit one are followed.
    pub scopes_only: bool,
    /// No agent is preloaded, so no samples come after the recorder's death.
    pub outside_only: bool,
    /// At the end of a pause the recorder signals, by a perf event, each thread that it can see.
    pub signals_resumption: bool,
    /// What is kept of command lines.
    pub arguments: Arguments,
}

/// What is kept of command lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arguments {
    /// All but credentials.
    #[default]
    Masked,
    /// Everything.
    Full,
    /// Only the program's name.
    None,
}

impl Control {
    /// Makes a zeroed spool ready for agents.
    pub fn open(&self, options: Options) {
        let flags = [
            options.perf,
            options.user_time_only,
            options.first_process_only,
            options.main_thread_only,
            options.wall,
            options.scopes_only,
            options.outside_only,
            options.signals_resumption,
        ];
        let bits = flags.iter().rfold(0, |bits, &flag| bits << 1 | u64::from(flag));
        self.options.store(bits | (options.arguments as u64) << 32, Relaxed);
        self.magic.store(MAGIC, Relaxed);
    }

    /// Whether a recorder of this very layout made the spool.
    pub fn is_ours(&self) -> bool {
        self.magic.load(Relaxed) == MAGIC
    }

    /// The options that the spool was opened with.
    pub fn options(&self) -> Options {
        let bits = self.options.load(Relaxed);
        let flag = |index: u32| bits >> index & 1 == 1;
        Options {
            perf: flag(0),
            user_time_only: flag(1),
            first_process_only: flag(2),
            main_thread_only: flag(3),
            wall: flag(4),
            scopes_only: flag(5),
            outside_only: flag(6),
            signals_resumption: flag(7),
            arguments: match bits >> 32 {
                1 => Arguments::Full,
                2 => Arguments::None,
                _ => Arguments::Masked,
            },
        }
    }

    /// Whether agents are to stop for good.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.finished.load(Relaxed) != 0 || self.lifeline.is_broken()
    }

    /// Whether the recording of the tree is paused.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pauses.load(SeqCst) % 2 == 1
    }

    /// Holds a scope's id, for a while, if its file could not be written.
    pub fn failure_of(&self, scope: u64) -> &AtomicU64 {
        &self.failed_scopes[scope as usize % self.failed_scopes.len()]
    }

    /// A non-zero id, for an image, thread or scope, that no other in the tree has.
    pub fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed).wrapping_add(1).max(1)
    }
}
