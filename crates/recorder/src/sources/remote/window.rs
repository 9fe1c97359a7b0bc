//! The innermost part of a stack, as the kernel copied it at a sample.
//!
//! A deeper stack is followed on in the process's memory, where the thread has run on meanwhile.
//! Such frames are kept, as a guess, only if the outermost words that were read from the copy are
//! still in place there.

use std::cell::Cell;
use std::ops::Range;

use super::snapshot::{Moment, Snapshot};

/// A walk that reads this near the copy's end has run off it.
const MARGIN_BYTES: u64 = 4096;
const WITNESSES: usize = 8;

pub struct Window<'a> {
    pub moment: Moment,
    bytes: &'a [u8],
    /// The return addresses that frame pointers led the kernel to.
    pub chain: &'a [u64],
    /// The addresses of the latest reads from the copy.
    witnesses: [Cell<u64>; WITNESSES],
    reads: Cell<usize>,
    is_left: Cell<bool>,
}

impl<'a> Window<'a> {
    pub fn new(moment: Moment, bytes: &'a [u8], chain: &'a [u64]) -> Self {
        let (witnesses, reads, is_left) = Default::default();
        Self { moment, bytes, chain, witnesses, reads, is_left }
    }

    pub fn copied(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.moment.sp())? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let word = self.copied(address);
        if word.is_some() && !self.is_left.get() {
            self.witnesses[self.reads.replace(self.reads.get() + 1) % WITNESSES].set(address);
        } else if address.wrapping_sub(self.moment.sp()) < self.bytes.len() as u64 + MARGIN_BYTES {
            self.is_left.set(true);
        }
        word
    }

    pub fn covers(&self, sp: u64) -> bool {
        sp.wrapping_sub(self.moment.sp()) <= self.bytes.len() as u64
    }

    /// Whether a snapshot has the same bytes at these addresses, as far as the copy goes.
    pub fn is_same_in(&self, snapshot: &Snapshot, addresses: Range<u64>) -> bool {
        let offset =
            |address: u64| address.wrapping_sub(self.moment.sp()).min(self.bytes.len() as u64);
        let part = self.bytes.get(offset(addresses.start) as usize..offset(addresses.end) as usize);
        part.is_some_and(|part| !part.is_empty() && snapshot.has_stack(addresses.start, part))
    }

    /// Whether the walk has got to a frame with this stack pointer by the copy alone.
    pub fn vouches_for(&self, sp: u64) -> bool {
        self.is_left.set(self.is_left.get() || !self.covers(sp));
        !self.is_left.get()
    }

    pub fn is_still_in(&self, memory: impl Fn(u64) -> Option<u64>) -> bool {
        let mut witnesses = self.witnesses.iter().take(self.reads.get()).map(Cell::get);
        witnesses.all(|address| memory(address) == self.copied(address))
    }
}
