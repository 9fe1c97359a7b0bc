//! The table of sampled blocks, through which their frees are reported.
//!
//! A block takes a slot before its sample is written, so its free needs no room in a lane. It is one
//! store that cannot fail, and a full spool never makes a freed block look like a leak.
//!
//! ```text
//! | generation: 16 bits | is freed: 1 bit | the holder's image, or the time of the free: 47 bits |
//! ```
//!
//! A vacant slot has only its generation. A block's id is that generation and the slot's index.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{Allocations, Author, Spool};

const INDEX_BITS: u32 = 24;
/// How many bits a block's id has.
pub const BLOCK_ID_BITS: u32 = INDEX_BITS + 16;
const GENERATION_SHIFT: u32 = 48;
const IS_FREED: u64 = 1 << 47;
const PAYLOAD: u64 = IS_FREED - 1;
/// A free is timed in steps of 32 ns, so the stored time wraps every 52 days.
const TIME_SHIFT: u32 = 5;
/// A table in which so many slots in a row are taken counts as full.
const MAX_PROBES: usize = 1 << 12;
/// Samples are thinned by this power of two at most. Past that they are dropped, and counted.
const MAX_BACK_OFF: u64 = 6;

/// The end of a sampled block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Free {
    /// The block's id.
    pub id: u64,
    /// The time on `CLOCK_MONOTONIC`.
    pub time_ns: u64,
}

/// The next time that a slot can hold. A block's sample has such a time too, so that its free is never
/// the earlier of the two, and can be given the very same time.
pub fn block_time_ns(time_ns: u64) -> u64 {
    time_ns.saturating_add((1 << TIME_SHIFT) - 1) >> TIME_SHIFT << TIME_SHIFT
}

/// What a slot holds once it is vacant again.
fn vacated(word: u64) -> u64 {
    word >> GENERATION_SHIFT << GENERATION_SHIFT
}

fn block_id(index: usize, word: u64) -> u64 {
    word >> GENERATION_SHIFT << INDEX_BITS | index as u64
}

impl Spool<'_> {
    /// Takes a slot for a block of this image, and gives the block's id, which is never 0.
    pub fn claim_block(&self, image: u64) -> Option<u64> {
        let (probes, count) = (&self.control().allocations.probes, self.block_slot_count());
        (0..count.min(MAX_PROBES)).find_map(|_| {
            let index = probes.fetch_add(1, Relaxed) as usize % count;
            let slot = self.block_slot(index)?;
            let word = Some(slot.load(Relaxed)).filter(|&word| word == vacated(word))?;
            let generation = ((word >> GENERATION_SHIFT) as u16).wrapping_add(1).max(1);
            let held = u64::from(generation) << GENERATION_SHIFT | image & PAYLOAD;
            slot.compare_exchange(word, held, Acquire, Relaxed).ok().map(|_| block_id(index, held))
        })
    }

    /// Gives back the slot of a block whose sample was not written.
    pub fn abandon_block(&self, image: u64, id: u64) {
        self.end_block(image, id, 0);
    }

    /// Reports that a block has been freed. It has no effect in any image but the block's own.
    pub fn free_block(&self, author: Author, id: u64) {
        self.control().allocations.latest_free_ns.store(author.time_ns, Relaxed);
        let time = block_time_ns(author.time_ns) >> TIME_SHIFT;
        self.end_block(author.image, id, IS_FREED | time & PAYLOAD);
    }

    fn end_block(&self, image: u64, id: u64, state: u64) {
        let generation = id >> INDEX_BITS << GENERATION_SHIFT;
        if let Some(slot) = self.block_slot(id as usize & ((1 << INDEX_BITS) - 1)) {
            let held = generation | image & PAYLOAD;
            let _ = slot.compare_exchange(held, generation | state, Release, Relaxed);
        }
    }

    /// How many sixteenths of the samples' lanes hold allocations that the reader has yet to store.
    pub fn allocation_backlog(&self) -> u64 {
        let Allocations { words_written, words_released, .. } = &self.control().allocations;
        let released = words_released.load(Acquire);
        u64::from(words_written.load(Relaxed).wrapping_sub(released)) * 16 / self.sample_words()
    }

    /// The power of two by which to lengthen the interval between samples, because the lanes or the
    /// table are filling up. Fewer and heavier samples keep the totals right, and dropped ones do not.
    pub fn allocation_back_off(&self) -> u32 {
        let taken = u64::from(self.control().allocations.taken_slots.load(Relaxed));
        let table = taken * 16 / self.whole_block_slot_count() as u64;
        let (lanes, table) = (self.allocation_backlog().saturating_sub(4), table.saturating_sub(8));
        lanes.max(table).min(MAX_BACK_OFF) as u32
    }
}

#[cfg(feature = "reader")]
pub(crate) use reader::FreeReader;

#[cfg(feature = "reader")]
mod reader {
    use alloc::vec::Vec;
    use core::sync::atomic::AtomicU64;

    use super::*;

    /// Finds the frees. A slot stays taken until its free is in the file, so a reader that takes over
    /// loses none, though it may repeat some.
    #[derive(Default)]
    pub(crate) struct FreeReader {
        /// The slots that have been read as freed and not yet released, as a list and as a bit for each.
        unreleased: Vec<usize>,
        is_unreleased: Vec<u64>,
    }

    /// Each slot that has ever been tried, with its index.
    fn used_slots(spool: Spool<'_>) -> impl Iterator<Item = (usize, &AtomicU64)> {
        let probes = spool.control().allocations.probes.load(Relaxed);
        spool.block_slots().take(probes.try_into().unwrap_or(usize::MAX)).enumerate()
    }

    impl FreeReader {
        /// Adds the frees that have not been read yet.
        pub fn read(&mut self, spool: Spool, frees: &mut Vec<Free>) {
            let mut taken = 0;
            used_slots(spool).for_each(|(index, slot)| {
                let word = slot.load(Acquire);
                taken += u32::from(word != vacated(word));
                if word & IS_FREED != 0 && self.note(index) {
                    let near_ns = spool.control().allocations.latest_free_ns.load(Relaxed);
                    let spare_bits = (PAYLOAD << TIME_SHIFT).leading_zeros();
                    let offset =
                        ((word & PAYLOAD) << TIME_SHIFT).wrapping_sub(near_ns) << spare_bits;
                    let time_ns = near_ns.saturating_add_signed(offset.cast_signed() >> spare_bits);
                    frees.push(Free { id: block_id(index, word), time_ns });
                }
            });
            if taken != spool.control().allocations.taken_slots.load(Relaxed) {
                spool.control().allocations.taken_slots.store(taken, Relaxed);
            }
        }

        /// Says whether the slot is new.
        fn note(&mut self, index: usize) -> bool {
            let (group, bit) = (index / 64, 1 << (index % 64));
            self.is_unreleased.resize(self.is_unreleased.len().max(group + 1), 0);
            let is_new = self.is_unreleased[group] & bit == 0;
            self.is_unreleased[group] |= bit;
            self.unreleased.extend(is_new.then_some(index));
            is_new
        }

        pub fn holds_much(&self, spool: Spool) -> bool {
            self.unreleased.len() > spool.block_slot_count() / 8
        }

        pub fn release(&mut self, spool: Spool) {
            self.is_unreleased.clear();
            for slot in self.unreleased.drain(..).filter_map(|index| spool.block_slot(index)) {
                slot.store(vacated(slot.load(Relaxed)), Release);
            }
        }

        /// Vacates the slots of the blocks that their images never freed.
        pub fn release_those_of_the_dead(spool: Spool, has_ended: impl Fn(u64) -> bool) {
            used_slots(spool).for_each(|(_, slot)| {
                let word = slot.load(Relaxed);
                if word & IS_FREED == 0 && word != vacated(word) && has_ended(word & PAYLOAD) {
                    let _ = slot.compare_exchange(word, vacated(word), Release, Relaxed);
                }
            });
        }
    }
}
