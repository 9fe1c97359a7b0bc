//! Names the heap of a runtime that is in the process, and whose objects are not sampled.
//!
//! Such a runtime is hooked as it starts. One that was there before allocations were wanted, or that
//! was loaded in a way that no wrapper sees, is noticed once a walk has met it.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use softstep_runtimes::ruby::DETECT_SYMBOL;
use softstep_spool::{Record, UnseenHeap};

use super::jvmti::CREATE_SYMBOL;
use crate::slots::PrivateStack;
use crate::sys::memory::Reader;
use crate::{link, loader, walk};

/// Each heap, and a symbol that only its runtime exports.
const RUNTIMES: [(UnseenHeap, &str); 2] =
    [(UnseenHeap::Java, CREATE_SYMBOL), (UnseenHeap::Ruby, DETECT_SYMBOL)];

/// Each set has a bit for each heap.
struct Heaps {
    /// Those that are hooked, or will be when their runtimes start.
    expected: AtomicU32,
    reported: AtomicU32,
    /// How many runtimes walks had found when those were last searched.
    runtimes_searched: AtomicU32,
}

static HEAPS: Heaps = Heaps {
    expected: AtomicU32::new(0),
    reported: AtomicU32::new(0),
    runtimes_searched: AtomicU32::new(0),
};

fn bit(heap: UnseenHeap) -> u32 {
    1 << heap as u32
}

/// Notes that a heap is going to be sampled, unless [`report`] follows.
pub fn expect(heap: UnseenHeap) {
    HEAPS.expected.fetch_or(bit(heap), Relaxed);
}

/// Tells the recorder, once for each image, that a heap is not sampled.
pub fn report(heap: UnseenHeap) {
    HEAPS.expected.fetch_and(!bit(heap), Relaxed);
    if HEAPS.reported.fetch_or(bit(heap), Relaxed) & bit(heap) == 0 {
        link::emit(Record::UnseenHeap { heap });
    }
}

/// Reports the runtimes that walks have found since the last call, unless they were expected.
///
/// # Safety
/// The caller must be running on this private stack.
pub(super) unsafe fn check(stack: &PrivateStack) {
    let found = walk::runtimes_found();
    if HEAPS.runtimes_searched.load(Relaxed) == found {
        return;
    }
    HEAPS.runtimes_searched.store(found, Relaxed);
    let search = || {
        let reader = Reader::default();
        // SAFETY: this is an attempt.
        let objects = walk::runtime_modules()
            .filter_map(|it| unsafe { loader::object_at(it.start, &reader) });
        for object in objects {
            let own =
                RUNTIMES.into_iter().filter(|(_, symbol)| object.entry.symbol(symbol).is_some());
            own.map(|(heap, _)| heap)
                .filter(|&heap| HEAPS.expected.load(Relaxed) & bit(heap) == 0)
                .for_each(report);
        }
    };
    stack.attempt(search);
}

pub(super) fn after_fork() {
    HEAPS.reported.store(0, Relaxed);
    HEAPS.runtimes_searched.store(0, Relaxed);
}
