//! When a thread is worth a perf event. Opening one costs more than starting a thread.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softstep_spool::Control;

/// The tree may open one event for every `COST_NS` that passes, and save up for `BURST`.
const COST_NS: u64 = 10_000_000;
const BURST: u64 = 64;
/// The bound on lifetimes shrinks by itself divided by this with each thread that stays below it.
const DECAY_DIVISOR: u64 = 32;

/// A bound on the CPU time that this process's threads have lately used in their whole lives.
static LIFETIME_NS: AtomicU64 = AtomicU64::new(u64::MAX);

/// Whether the tree can afford another event.
pub fn take(control: &Control, now_ns: u64) -> bool {
    let spend = |spent_ns: u64| {
        let spent_ns = spent_ns.max(now_ns.saturating_sub(BURST * COST_NS));
        spent_ns.checked_add(COST_NS).filter(|&spent_ns| spent_ns <= now_ns)
    };
    control.perf_allowance_ns.fetch_update(Relaxed, Relaxed, spend).is_ok()
}

/// Whether a new thread is likely to run this long. One that ends before its first sample is due
/// needs no event, so in a burst of brief threads the cost is about one event for each sample.
pub fn may_last(cpu_ns: u64) -> bool {
    cpu_ns <= LIFETIME_NS.load(Relaxed)
}

pub fn note_lifetime(cpu_ns: u64, period_ns: u64) {
    let before_ns = LIFETIME_NS.load(Relaxed).min(4 * period_ns);
    LIFETIME_NS.store((before_ns - before_ns / DECAY_DIVISOR).max(cpu_ns + cpu_ns / 4), Relaxed);
}
