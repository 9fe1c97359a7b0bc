//! Each thread's count of the bytes until its next sample.

use core::cell::Cell;

use super::poisson;
use crate::{arch, sys};

/// While no samples are wanted, a thread looks again after about so many bytes.
const IDLE_INTERVAL: u64 = 64 << 10;
/// No allocation succeeds that is this large.
const PAUSED: u64 = u64::MAX;

/// A thread has this even before and after it has the rest of its state. It begins as zeroes.
#[repr(C)]
pub(super) struct Countdown {
    /// A block of at least this size is sampled.
    left: Cell<u64>,
    /// The mean with which `left` was drawn, or 0 if it has not been.
    interval: Cell<u64>,
    random: Cell<u64>,
    /// The id under which the thread's samples go while it has no state, or 0. Its top byte is
    /// from the generation in which it holds.
    pub(super) stateless_id: Cell<u64>,
    /// The time of the thread's latest sample; and its block if that was one of a flood, or else 0.
    pub(super) latest_ns: Cell<u64>,
    pub(super) latest_of_flood: Cell<u64>,
}

const _: () = assert!(size_of::<Countdown>() <= arch::THREAD_WORDS * 8);

impl Countdown {
    /// The result must not be passed to another thread.
    #[inline(always)]
    pub(super) fn own() -> &'static Self {
        // SAFETY: the words are this thread's own for its life, and any bits are valid.
        unsafe { &*arch::thread_words().cast::<Self>() }
    }

    pub(super) fn interval(&self) -> u64 {
        self.interval.get()
    }

    pub(super) fn seed(&self, entropy: u64) {
        self.random.set(sys::mix(entropy ^ self.random.get(), arch::thread_pointer()));
    }

    /// Counts towards another look at what is wanted, and not towards a sample.
    pub(super) fn idle(&self) {
        self.interval.set(0);
        self.left.set(IDLE_INTERVAL);
    }

    pub(super) fn random(&self) -> u64 {
        let mut state = self.random.get();
        let random = poisson::next_random(&mut state);
        self.random.set(state);
        random
    }

    pub(super) fn draw(&self, interval: u64) {
        self.interval.set(interval);
        self.left.set(poisson::distance(self.random(), interval));
    }
}

/// Counts a block, unless that is to be sampled. Says whether it did.
#[inline(always)]
pub fn passes(size: usize) -> bool {
    let left = &Countdown::own().left;
    let does_pass = (size as u64) < left.get();
    if does_pass {
        left.set(left.get() - size as u64);
    }
    does_pass
}

/// Keeps the allocators beneath this one from counting a block too, until a distance is drawn.
pub fn pause() {
    Countdown::own().left.set(PAUSED);
}

/// Runs `allocate` with the count paused, and then does as [`passes`] does.
#[inline(always)]
pub fn passes_after<T>(size: usize, allocate: impl FnOnce() -> T) -> (T, bool) {
    let own = Countdown::own();
    let left = own.left.replace(PAUSED);
    let result = allocate();
    let does_pass = (size as u64) < left;
    own.left.set(if does_pass { left - size as u64 } else { left });
    (result, does_pass)
}

/// Makes the calling thread's next allocation look at what is wanted now.
pub fn restart() {
    let own = Countdown::own();
    own.interval.set(0);
    own.left.set(0);
}

pub(super) fn after_fork() {
    restart();
    Countdown::own().stateless_id.set(0);
}
