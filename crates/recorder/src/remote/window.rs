//! The innermost part of a stack, as the kernel copied it at a sample.
//!
//! A deeper stack is followed on in the process's memory, where the thread has run on meanwhile.
//! Such frames are kept, as a guess, only if the outermost words that were read from the copy are
//! still in place there.

use std::cell::Cell;

/// A walk that reads this near the copy's end has run off it.
const MARGIN_BYTES: u64 = 4096;
const WITNESSES: usize = 8;

pub struct Window<'a> {
    start: u64,
    bytes: &'a [u8],
    /// The addresses of the latest reads from the copy.
    witnesses: [Cell<u64>; WITNESSES],
    reads: Cell<usize>,
    is_left: Cell<bool>,
}

impl<'a> Window<'a> {
    pub fn new(start: u64, bytes: &'a [u8]) -> Self {
        let (witnesses, reads, is_left) = Default::default();
        Self { start, bytes, witnesses, reads, is_left }
    }

    fn copied(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.start)? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let word = self.copied(address);
        if word.is_some() && !self.is_left.get() {
            self.witnesses[self.reads.replace(self.reads.get() + 1) % WITNESSES].set(address);
        } else if address.wrapping_sub(self.start) < self.bytes.len() as u64 + MARGIN_BYTES {
            self.is_left.set(true);
        }
        word
    }

    /// Whether the walk has got to a frame with this stack pointer by the copy alone.
    pub fn vouches_for(&self, sp: u64) -> bool {
        self.is_left
            .set(self.is_left.get() || sp.wrapping_sub(self.start) > self.bytes.len() as u64);
        !self.is_left.get()
    }

    pub fn is_still_in(&self, memory: impl Fn(u64) -> Option<u64>) -> bool {
        let mut witnesses = self.witnesses.iter().take(self.reads.get()).map(Cell::get);
        witnesses.all(|address| memory(address) == self.copied(address))
    }
}
