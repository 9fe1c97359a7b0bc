//! The sampled blocks that are live, by address. Every free asks, so nearly all are answered by one
//! byte of a counting filter. The table behind that takes no lock: only a block's owner frees it, so no
//! two threads ever touch the same entry.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize};

use crate::slots::region;
use crate::sys::call;

const FILTER_BITS: u32 = 16;
/// Blocks that begin within the same 64 bytes share a count.
const GRANULE_BITS: u32 = 6;
/// A bucket's addresses fill one cache line.
const BUCKET_ENTRIES: usize = 8;
/// The table has levels, each four times as large as the one before. A block goes in the first whose
/// bucket has room, so a small heap touches few pages.
const FIRST_LEVEL_BITS: u32 = 7;
const LEVELS: u32 = 5;
/// The levels after these are mapped only for a heap of gigabytes. `mlockall` fails if all that is
/// mapped exceeds its limit, touched or not.
const NEAR_LEVELS: u32 = 3;

#[repr(C, align(64))]
struct Bucket {
    addresses: [AtomicUsize; BUCKET_ENTRIES],
    values: [AtomicU64; BUCKET_ENTRIES],
}

/// All zeroes is an empty table.
#[repr(C)]
struct Table {
    /// How many blocks map to each place. A count that reaches its maximum stays there.
    filter: [AtomicU8; 1 << FILTER_BITS],
    /// How many levels have ever had a block.
    levels: AtomicU8,
    near: [Bucket; buckets_before(NEAR_LEVELS)],
}

type FarLevels = [Bucket; buckets_before(LEVELS) - buckets_before(NEAR_LEVELS)];

static TABLE: AtomicPtr<Table> = AtomicPtr::new(core::ptr::null_mut());
static FAR: AtomicPtr<FarLevels> = AtomicPtr::new(core::ptr::null_mut());
/// Whether the kernel has refused to empty those in a child, as it must where `fork` gets past libc.
static OUTLIVES_FORK: AtomicBool = AtomicBool::new(false);

const fn buckets_before(level: u32) -> usize {
    (((1 << (2 * level)) - 1) / 3) << FIRST_LEVEL_BITS
}

fn hash(address: usize) -> u64 {
    (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Table {
    /// Blocks that lie together are freed together, so their counts share a cache line too.
    #[inline(always)]
    fn count(&self, address: usize) -> &AtomicU8 {
        let granule = address >> GRANULE_BITS;
        &self.filter[(granule + (granule >> FILTER_BITS)) % (1 << FILTER_BITS)]
    }

    fn change_count(&self, address: usize, by: i8) {
        let change = |count: u8| (count != u8::MAX).then(|| count.saturating_add_signed(by));
        let _ = self.count(address).fetch_update(Relaxed, Relaxed, change);
    }

    /// The buckets of a level, if that has been mapped.
    fn level(&self, level: u32) -> Option<&[Bucket]> {
        let (buckets, skipped) = match level < NEAR_LEVELS {
            true => (&self.near[..], 0),
            // SAFETY: it is null, or memory that is never unmapped and in which any bits are valid.
            false => (&unsafe { FAR.load(Acquire).as_ref() }?[..], self.near.len()),
        };
        buckets.get(buckets_before(level) - skipped..buckets_before(level + 1) - skipped)
    }

    fn used_levels(&self) -> Range<u32> {
        0..LEVELS.min(self.levels.load(Relaxed).into())
    }

    /// Each place for an address in those levels.
    fn used_places(&self) -> impl Iterator<Item = &AtomicUsize> {
        let buckets = self.used_levels().filter_map(|level| self.level(level)).flatten();
        buckets.flat_map(|bucket| &bucket.addresses)
    }

    /// The entries in which an address may be, with their levels.
    fn entries(
        &self,
        address: usize,
        levels: Range<u32>,
    ) -> impl Iterator<Item = (u32, &AtomicUsize, &AtomicU64)> {
        let buckets = levels.map_while(move |level| {
            let index = hash(address) >> (64 - FIRST_LEVEL_BITS - 2 * level);
            Some((level, self.level(level)?.get(index as usize)?))
        });
        buckets.flat_map(|(level, Bucket { addresses, values })| {
            addresses.iter().zip(values).map(move |(address, value)| (level, address, value))
        })
    }
}

fn table() -> Option<&'static Table> {
    // SAFETY: it is null, or memory that is never unmapped and in which any bits are valid.
    unsafe { TABLE.load(Acquire).as_ref() }
}

/// Maps zeroes for a part of the table, and says whether this call has done so.
fn map_part<T>(part: &AtomicPtr<T>) -> bool {
    let is_first = part.load(Relaxed).is_null();
    let Some(Ok(address)) = is_first.then(|| region::map_unlocked(size_of::<T>())) else {
        return false;
    };
    // SAFETY: the mapping is new and ours, and zeroes are valid there.
    let wiped = unsafe { call!(WipeOnFork, address, size_of::<T>(), libc::MADV_WIPEONFORK) };
    OUTLIVES_FORK.fetch_or(wiped.is_err(), Relaxed);
    part.compare_exchange(core::ptr::null_mut(), address as _, Release, Relaxed).is_ok()
}

/// Maps the table, and says whether this call has done so.
pub fn map() -> bool {
    map_part(&TABLE)
}

/// False for nearly every block that was not sampled.
///
/// # Safety
/// The table must have been mapped.
#[inline(always)]
pub unsafe fn may_hold(address: usize) -> bool {
    // SAFETY: as the caller promises, and it is never unmapped.
    unsafe { &*TABLE.load(Relaxed) }.count(address).load(Relaxed) != 0
}

/// The room for one block, which [`Self::fill`] or [`take`] must follow.
pub struct Entry(&'static AtomicU64);

impl Entry {
    pub fn fill(self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

/// Takes room for a block that the calling thread owns, and that is not in the table.
pub fn insert(address: usize) -> Option<Entry> {
    let table = table()?;
    let claim = |levels| {
        table.entries(address, levels).find(|(_, place, _)| {
            place.load(Relaxed) == 0 && place.compare_exchange(0, address, Acquire, Relaxed).is_ok()
        })
    };
    let (level, _, value) = claim(0..NEAR_LEVELS).or_else(|| {
        map_part(&FAR);
        claim(NEAR_LEVELS..LEVELS)
    })?;
    value.store(0, Relaxed);
    table.levels.fetch_max(level as u8 + 1, Relaxed);
    table.change_count(address, 1);
    Some(Entry(value))
}

/// Removes a block that the calling thread owns, and gives its value.
pub fn take(address: usize) -> Option<u64> {
    let table = table().filter(|table| address != 0 && table.count(address).load(Relaxed) != 0)?;
    let mut entries = table.entries(address, table.used_levels());
    let (_, place, value) = entries.find(|(_, place, _)| place.load(Relaxed) == address)?;
    let value = value.load(Relaxed);
    place.store(0, Release);
    table.change_count(address, -1);
    Some(value)
}

/// The blocks that are in the table. One that comes or goes meanwhile may be missed.
pub fn addresses() -> impl Iterator<Item = usize> {
    let places = table().into_iter().flat_map(Table::used_places);
    places.map(|place| place.load(Relaxed)).filter(|&address| address != 0)
}

/// Empties the table, and says whether there is one.
pub fn after_fork() -> bool {
    let Some(table) = table() else { return false };
    if OUTLIVES_FORK.load(Relaxed) {
        table.used_places().for_each(|place| place.store(0, Relaxed));
        table.levels.store(0, Relaxed);
        table.filter.iter().for_each(|count| count.store(0, Relaxed));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_of_a_large_heap_is_found_once() {
        map();
        let addresses = || (1..100_000usize).map(|index| 0x5500_0000_0000 + index * 4112);
        addresses().for_each(|address| insert(address).unwrap().fill(address as u64 + 1));
        assert!(addresses().all(|address| take(address + 16).is_none()));
        assert!(addresses().all(|address| take(address) == Some(address as u64 + 1)));
        assert!(addresses().all(|address| take(address).is_none()));
        // SAFETY: the table has been mapped.
        assert!(!addresses().any(|address| unsafe { may_hold(address) }));
    }
}
