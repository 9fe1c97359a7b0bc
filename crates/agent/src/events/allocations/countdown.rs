//! Each thread's count of the bytes until its next sample, and what follows when that runs out.

use core::cell::Cell;

use softstep_spool::{Block, Measure};

use super::sample::{Held, sample_weighted};
use super::{flood, held, interval, poisson};
use crate::{arch, link, sys};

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
    /// The id under which the thread's samples go while it has no state, or 0.
    pub(super) stateless_id: Cell<u64>,
}

const _: () = assert!(size_of::<Countdown>() <= arch::THREAD_WORDS * 8);

impl Countdown {
    /// The result must not be passed to another thread.
    #[inline(always)]
    pub(super) fn own() -> &'static Self {
        // SAFETY: the words are this thread's own for its life, and any bits are valid.
        unsafe { &*arch::thread_words().cast::<Self>() }
    }

    fn random(&self) -> u64 {
        let mut state = self.random.get();
        let random = poisson::next_random(&mut state);
        self.random.set(state);
        random
    }

    fn draw(&self, interval: u64) {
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

/// Counts a block that has just been allocated, or with address 0 has not, and samples it if it is due.
#[inline(always)]
pub fn allocated(address: usize, size: usize) {
    if !passes(size) {
        run_out(address, size);
    }
}

/// Keeps the allocators beneath this one from counting a block too, until [`resume`] gets the result.
#[inline(always)]
pub fn pause() -> u64 {
    Countdown::own().left.replace(PAUSED)
}

#[inline(always)]
pub fn resume(left: u64) {
    Countdown::own().left.set(left);
}

/// Runs `allocate`, which gives the address of a block of this size or 0, and counts that block once.
#[inline(always)]
pub fn around(size: usize, allocate: impl FnOnce() -> usize) -> usize {
    let left = pause();
    let address = allocate();
    resume(left);
    allocated(address, size);
    address
}

/// Reports the end of a block if it was sampled. Call it before the block can be given out again.
pub fn freed(address: usize) {
    held::take(address).map(Held::from_word).inspect(|held| held.release());
}

/// For a collector that has moved or freed blocks without a word. `locate` is given the address of
/// each sampled block, and says where that is now, or `None` if it has ended.
///
/// It must give back as it is the address of any block that the calling thread does not own.
pub fn relocate(locate: impl Fn(usize) -> Option<usize>) {
    for old in held::addresses() {
        let new = locate(old);
        if let Some(word) = (new != Some(old)).then(|| held::take(old)).flatten() {
            match new.inspect(|&new| freed(new)).and_then(held::insert) {
                Some(entry) => entry.fill(word),
                None => Held::from_word(word).release(),
            }
        }
    }
}

/// For a block that [`passes`] has not counted.
#[cold]
#[inline(never)]
pub fn run_out(address: usize, size: usize) {
    let (own, size) = (Countdown::own(), size as u64);
    if !interval::is_wanted() {
        // The next thing that is wanted must not get a sample at this interval.
        own.interval.set(0);
        return own.left.set(IDLE_INTERVAL);
    }
    let now_ns = sys::time::now_ns();
    if own.interval.get() == 0 {
        // The first distance is drawn too, or each thread's first block would be a sample.
        let seed = sys::mix(now_ns ^ own.random.get(), arch::thread_pointer());
        own.random.set(sys::mix(seed, link::pid().into()));
        own.draw(interval::next_interval().max(1));
        if passes(size as usize) {
            return;
        }
    }
    if address != 0 {
        own.left.set(PAUSED);
        let thinning = flood::thinning(arch::stack_pointer(), size, now_ns);
        if thinning > 1 && !own.random().is_multiple_of(thinning) {
            return own.draw(own.interval.get());
        }
        hold(address, size, poisson::weight(size, own.interval.get()).saturating_mul(thinning));
    }
    own.draw(interval::next_interval().max(1));
}

/// Samples a block, if its free can be noticed.
fn hold(address: usize, size: u64, weight: u64) {
    // A block that was freed where no wrapper saw it has ended by now.
    freed(address);
    let Some(entry) = held::insert(address) else {
        let measure = Measure::Allocated(Block::default());
        return link::spool().into_iter().for_each(|it| it.count_dropped_sample(measure, weight));
    };
    match sample_weighted(size, weight, None) {
        Some(held) => entry.fill(held.to_word()),
        None => _ = held::take(address),
    }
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
