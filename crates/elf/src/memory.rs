//! A process's memory, seen from inside that process or from another.

/// Memory that may not be readable.
pub trait Memory {
    /// The eight bytes at `address`, which need not be aligned.
    fn word(&self, address: u64) -> Option<u64>;
}

impl Memory for &dyn Memory {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        (**self).word(address)
    }
}

/// Reads naturally aligned fields of any width. A narrow field is taken from the aligned word that
/// holds it, so no read strays into the next page.
pub trait Fields: Memory + Sized {
    /// The word at `offset` from `base`.
    #[inline]
    fn at(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base.checked_add(offset)?)
    }

    /// The bytes from a field to the end of its word.
    #[inline]
    fn part_at(&self, base: u64, offset: u64) -> Option<u64> {
        let address = base.checked_add(offset)?;
        Some(self.word(address & !7)? >> (address % 8 * 8))
    }

    /// The four bytes at `offset` from `base`.
    #[inline]
    fn u32_at(&self, base: u64, offset: u64) -> Option<u32> {
        self.part_at(base, offset).map(|part| part as u32)
    }

    /// The byte at `offset` from `base`.
    #[inline]
    fn u8_at(&self, base: u64, offset: u64) -> Option<u8> {
        self.part_at(base, offset).map(|part| part as u8)
    }

    /// `length` bytes from `start`, or fewer if the readable memory ends first.
    #[inline]
    fn bytes(&self, start: u64, length: u64) -> impl Iterator<Item = u8> {
        let mut rest = 0;
        (start..start.saturating_add(length)).map_while(move |address| {
            let is_fresh = address == start || address % 8 == 0;
            rest = if is_fresh { self.part_at(address, 0)? } else { rest >> 8 };
            Some(rest as u8)
        })
    }
}

impl<T: Memory> Fields for T {}
