//! Whether allocations are wanted, and at what mean interval.
//!
//! The interval that was asked for suits a large heap. A small one would get a sample or two, and read
//! several times too high or as nothing, so the interval follows the heap until it reaches that limit.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::capture::Thread;
use crate::{link, scopes};

/// The interval is the heap's size divided by this, which gives an error of about 5%.
const SAMPLES_PER_HEAP: u64 = 256;
const SHORTEST: u64 = 4 << 10;
/// With any longer interval, the arithmetic could overflow.
const LONGEST: u64 = 1 << 40;
/// Bytes that were allocated lately count as heap too, and half as much after each such time. That
/// holds a small heap with a quick turnover to about 200 extra samples a second.
const HALF_LIFE_NS: u64 = 1_000_000_000;
/// The interval doubles for each so many sampled blocks that are live, to keep frees cheap.
const BLOCKS_PER_DOUBLING: u64 = 1 << 15;

/// Estimates, which threads may update in any order.
struct Heap {
    live_bytes: AtomicU64,
    live_samples: AtomicU64,
    recent_bytes: AtomicU64,
    /// The number of half-lives on the clock when `recent_bytes` was last changed.
    half_lives: AtomicU64,
}

static HEAP: Heap = Heap {
    live_bytes: AtomicU64::new(0),
    live_samples: AtomicU64::new(0),
    recent_bytes: AtomicU64::new(0),
    half_lives: AtomicU64::new(0),
};

/// The shortest interval that anything asks of the calling thread, or 0.
fn asked() -> u64 {
    asked_beside(Thread::current().map_or(0, |thread| thread.scopes.memory_interval()))
}

/// The same for what is asked of every thread.
pub(super) fn asked_of_process() -> u64 {
    asked_beside(0)
}

fn asked_beside(own: u64) -> u64 {
    let Some(control) = link::control().filter(|it| link::is_sampled() && !it.is_over()) else {
        return 0;
    };
    scopes::shortest([control.allocations.interval.load(Relaxed), scopes::memory_interval(), own])
}

/// Whether the recording or a scope wants the calling thread's allocations.
pub fn is_wanted() -> bool {
    asked() != 0
}

/// The same, but false while only a recording that is paused wants them.
pub(super) fn is_wanted_now() -> bool {
    let is_for_scope = || {
        scopes::memory_interval() != 0
            || Thread::current().is_some_and(|thread| thread.scopes.memory_interval() != 0)
    };
    is_wanted() && (link::control().is_some_and(|control| !control.is_paused()) || is_for_scope())
}

/// The mean number of bytes until the calling thread's next sample, or 0 if none is wanted.
pub fn next_interval() -> u64 {
    let bytes = HEAP.live_bytes.load(Relaxed).max(HEAP.recent_bytes.load(Relaxed));
    let interval = (bytes / SAMPLES_PER_HEAP).max(SHORTEST).min(asked());
    let crowding = (HEAP.live_samples.load(Relaxed) / BLOCKS_PER_DOUBLING).min(16) as u32;
    let back_off = link::spool().map_or(0, |spool| spool.allocation_back_off());
    (interval.min(LONGEST) << (crowding + back_off)).min(LONGEST)
}

/// Counts the bytes that a sample stands for, whether or not it was stored.
pub(super) fn note_allocated(bytes: u64, now_ns: u64) {
    let half_lives = now_ns / HALF_LIFE_NS;
    let passed = half_lives.saturating_sub(HEAP.half_lives.fetch_max(half_lives, Relaxed));
    let add = |recent: u64| Some((recent >> passed.min(63)).saturating_add(bytes));
    let _ = HEAP.recent_bytes.fetch_update(Relaxed, Relaxed, add);
}

pub(super) fn note_held(bytes: u64) {
    HEAP.live_bytes.fetch_add(bytes, Relaxed);
    HEAP.live_samples.fetch_add(1, Relaxed);
}

pub(super) fn note_released(bytes: u64) {
    for (total, amount) in [(&HEAP.live_bytes, bytes), (&HEAP.live_samples, 1)] {
        let _ = total.fetch_update(Relaxed, Relaxed, |total| Some(total.saturating_sub(amount)));
    }
}

pub(super) fn after_fork() {
    for total in [&HEAP.live_bytes, &HEAP.live_samples, &HEAP.recent_bytes] {
        total.store(0, Relaxed);
    }
}
