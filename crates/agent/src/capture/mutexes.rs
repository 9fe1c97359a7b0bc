//! Tells whether a thread holds a contended mutex at a tick.
//!
//! A lock that is held for microseconds is free again before anyone could ask its holder for a stack.
//! So each tick asks instead, about the few mutexes that its thread has lately found contended.

use core::cell::Cell;

use softstep_elf::Fields;
use softstep_spool::object_at;

use crate::link;
use crate::sys::memory::Reader;

/// The least value of a glibc mutex's first word for which a thread may be asleep on it.
pub const CONTENDED: u32 = 2;
/// Where glibc keeps the id of the thread that holds it.
const OWNER_OFFSET: u64 = 8;

/// Their addresses, the latest first. It stays empty outside wall mode.
#[derive(Default)]
pub struct ContendedMutexes([Cell<u64>; 4]);

impl ContendedMutexes {
    #[inline]
    pub fn note_contended(&self, address: u64) {
        let mut moving = address;
        for place in &self.0 {
            moving = place.replace(moving);
            if moving == address {
                break;
            }
        }
    }

    /// The object id of one that the thread with this id holds now, or 0. Any may have been freed.
    #[inline]
    pub fn held_by(&self, tid: u32) -> u64 {
        let mut addresses = self.0.iter().map(Cell::get).take_while(|&address| address != 0);
        let reader = Reader::default();
        let held = addresses.find(|&address| reader.u32_at(address, OWNER_OFFSET) == Some(tid));
        held.map_or(0, |address| object_at(link::author(0).image, address))
    }
}
