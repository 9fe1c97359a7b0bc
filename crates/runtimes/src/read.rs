//! Fields of any width. Only aligned words are read, so no read strays into the next page.

use softstep_unwind::Memory;

pub(crate) trait Fields: Memory + Sized {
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

    #[inline]
    fn u32_at(&self, base: u64, offset: u64) -> Option<u32> {
        self.part_at(base, offset).map(|part| part as u32)
    }

    #[inline]
    fn u8_at(&self, base: u64, offset: u64) -> Option<u8> {
        self.part_at(base, offset).map(|part| part as u8)
    }

    /// It ends early where the memory does.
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

/// Whether a `pthread_t` is that of the thread which has this id in its own PID namespace.
pub fn is_thread(memory: &impl Memory, pthread: u64, tid: u32) -> bool {
    /// Where glibc and musl keep the id.
    const OFFSETS: [u64; 2] = [0x2d0, 0x30];
    OFFSETS.iter().any(|&offset| memory.u32_at(pthread, offset) == Some(tid))
}
