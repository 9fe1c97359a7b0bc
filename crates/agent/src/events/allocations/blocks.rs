//! What every allocator's hooks do with a block: count it, sample it if it is due, and report its free.

use softstep_spool::{Block, Measure};

use super::countdown::{Countdown, passes, passes_after, pause};
use super::sample::{Held, sample_weighted};
use super::{flood, held, interval, poisson};
use crate::{arch, link, sys};

/// Counts a block that has just been allocated, or with address 0 has not, and samples it if it is due.
#[inline(always)]
pub fn allocated(address: usize, size: usize) {
    if !passes(size) {
        run_out(address, size);
    }
}

/// Runs `allocate`, which gives the address of a block of this size or 0, and counts that block once.
#[inline(always)]
pub fn around(size: usize, allocate: impl FnOnce() -> usize) -> usize {
    let (address, does_pass) = passes_after(size, allocate);
    if !does_pass {
        run_out(address, size);
    }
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
        return own.idle();
    }
    let now_ns = sys::time::now_ns();
    if own.interval() == 0 {
        // The first distance is drawn too, or each thread's first block would be a sample.
        own.seed(sys::mix(now_ns, link::pid().into()));
        own.draw(interval::next_interval().max(1));
        if passes(size as usize) {
            return;
        }
    }
    if address != 0 {
        pause();
        let thinning = flood::thinning(arch::stack_pointer(), size, now_ns);
        if thinning > 1 && !own.random().is_multiple_of(thinning) {
            return own.draw(own.interval());
        }
        let weight = poisson::weight(size, own.interval()).saturating_mul(thinning);
        hold(address, size, weight).filter(|_| thinning > 1).inspect(|it| it.mark_as_flood());
    }
    own.draw(interval::next_interval().max(1));
}

/// Samples a block, if its free can be noticed.
fn hold(address: usize, size: u64, weight: u64) -> Option<Held> {
    // A block that was freed where no wrapper saw it has ended by now.
    freed(address);
    let Some(entry) = held::insert(address) else {
        link::spool()?.count_dropped_sample(Measure::Allocated(Block::default()), weight);
        return None;
    };
    let sampled = sample_weighted(size, weight, None);
    match sampled {
        Some(held) => entry.fill(held.to_word()),
        None => _ = held::take(address),
    }
    sampled
}
