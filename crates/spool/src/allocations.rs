//! The part of the control page that is about allocations.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// What the control page holds for sampling allocations.
#[repr(C)]
pub struct Allocations {
    /// The longest mean interval between samples for the whole tree, in bytes, or 0 while only scopes
    /// ask for them.
    pub interval: AtomicU64,
    /// The bytes that dropped samples stood for.
    pub dropped_bytes: AtomicU64,
    /// Counts the slots that have been tried, and so names the next one.
    pub(crate) probes: AtomicU64,
    /// The whole time of a recent free, which gives the high bits of the others.
    pub(crate) latest_free_ns: AtomicU64,
    /// The words that samples of allocations have taken in the lanes, and how many of those the reader
    /// has given back. Both wrap.
    pub(crate) words_written: AtomicU32,
    pub(crate) words_released: AtomicU32,
    /// How many slots the reader last found taken.
    pub(crate) taken_slots: AtomicU32,
}

impl Allocations {
    /// Whether the recording itself, and not only a scope, samples allocations.
    pub fn is_recorded(&self) -> bool {
        self.interval.load(Relaxed) != 0
    }
}
