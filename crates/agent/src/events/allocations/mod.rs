//! Samples of allocations, and the frees of the blocks that were sampled.
//!
//! Each thread counts allocated bytes down from a random distance, and the block that reaches zero is
//! sampled. So every byte has the same chance, and a sample stands for its block's size divided by the
//! chance of that block. The mean distance may change from one sample to the next without any bias.

mod blocks;
mod countdown;
mod cpython;
mod flood;
mod held;
mod interval;
pub mod java;
mod jvmti;
mod malloc;
mod poisson;
mod sample;
pub mod unseen;
mod wrappers;

pub use blocks::{allocated, freed, relocate};
pub use interval::is_wanted;
pub use sample::count_object;
pub use wrappers::reallocate;

use core::sync::atomic::{AtomicBool, Ordering::Release};

use softstep_spool::{Record, UnseenHeap};

use crate::link;
use crate::loader::{self, Object};
use crate::slots::PrivateStack;

/// `v8::Isolate::GetCurrent()`, which Node.js exports for its add-ons.
const V8_SYMBOL: &str = "_ZN2v87Isolate10GetCurrentEv";
const PHP_SYMBOL: &str = "zend_mm_get_heap";

/// Whether allocations have ever been wanted in this process.
pub static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Wraps the process's allocators, the first time that allocations are wanted. It takes the loader's
/// lock, so the caller must hold none of the agent's.
pub fn start() {
    countdown::restart();
    if !held::map() {
        return;
    }
    HAS_STARTED.store(true, Release);
    cpython::wrap();
    let is_go = |entry| Object::permanent(entry).is_some_and(|object| object.is_go());
    let exports = |symbol| loader::permanent().any(|it| it.symbol(symbol).is_some());
    let unseen = [
        malloc::wrap().err(),
        loader::permanent().any(is_go).then_some(UnseenHeap::Go),
        super::pypy::is_loaded().then_some(UnseenHeap::PyPy),
        exports(V8_SYMBOL).then_some(UnseenHeap::V8),
        exports(PHP_SYMBOL).then_some(UnseenHeap::Php),
    ];
    unseen.into_iter().flatten().for_each(|heap| _ = link::emit(Record::UnseenHeap { heap }));
}

/// A runtime may be loaded, or change its allocators, at any time. So each sample looks again.
///
/// # Safety
/// The caller must be running on this private stack.
unsafe fn check_runtimes(stack: &PrivateStack) {
    // SAFETY: as the caller promises.
    unsafe {
        cpython::keep_wrapped(stack);
        unseen::check(stack);
    }
}

/// A forked child's frees of inherited blocks are not reported, since those stay its parent's.
pub fn after_fork() {
    if held::after_fork() {
        interval::after_fork();
        flood::after_fork();
        cpython::after_fork();
        unseen::after_fork();
        countdown::after_fork();
    }
}
