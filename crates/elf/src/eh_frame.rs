//! Finds a file's unwind tables, and a function's entry in them.

use softstep_arch::elf::USUAL_FIRST_CIE;

use crate::bytes::field;
use crate::headers::{Segment, segments};
use crate::memory::{Fields, Memory};

/// The start of `.eh_frame_hdr`, which locates `.eh_frame` and indexes its entries by address.
#[derive(Clone, Copy, Debug)]
pub struct EhFrameHeader {
    address: u64,
    /// The address of `.eh_frame`.
    pub eh_frame: u64,
    /// How many functions the index lists. A linker may leave the index out.
    count: u32,
}

impl EhFrameHeader {
    /// The header's length, up to the index.
    pub const BYTES: usize = 12;

    /// Parses the bytes that lie at `address`. It accepts the encodings that every linker uses:
    /// signed offsets of four bytes.
    pub fn parse(address: u64, bytes: &[u8]) -> Option<Self> {
        const VERSION_AND_POINTER_ENCODING: &[u8] = &[1, 0x1b];
        const COUNT_AND_INDEX_ENCODINGS: &[u8] = &[0x03, 0x3b];
        let has_index = bytes
            .strip_prefix(VERSION_AND_POINTER_ENCODING)?
            .starts_with(COUNT_AND_INDEX_ENCODINGS);
        Some(Self {
            address,
            eh_frame: relative(address.wrapping_add(4), field(bytes, 4, 4)? as u32),
            count: if has_index { field(bytes, 8, 4)? as u32 } else { 0 },
        })
    }

    /// Reads the header that is loaded at `address`.
    pub fn read(memory: &impl Memory, address: u64) -> Option<Self> {
        let words =
            [memory.u32_at(address, 0)?, memory.u32_at(address, 4)?, memory.u32_at(address, 8)?];
        Self::parse(address, words.map(u32::to_le_bytes).as_flattened())
    }

    /// The index, from the bytes that were parsed: where each function starts and where its entry (FDE) is, in order.
    pub fn index(self, bytes: &[u8]) -> Option<impl DoubleEndedIterator<Item = [u64; 2]> + Clone> {
        let rows = bytes.get(Self::BYTES..)?.as_chunks().0.get(..self.count as usize)?;
        let rows = rows.iter().map(|&row| u64::from_le_bytes(row));
        Some(rows.map(move |row| [row, row >> 32].map(|cell| relative(self.address, cell as u32))))
    }

    /// The address of the entry (FDE) for the last function that starts at or before `code`.
    pub fn entry_for(&self, memory: &impl Memory, code: u64) -> Option<u64> {
        let cell = |row: u32, column: u64| {
            let offset = Self::BYTES as u64 + 8 * u64::from(row) + 4 * column;
            Some(relative(self.address, memory.u32_at(self.address, offset)?))
        };
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if cell(middle, 0)? <= code { low = middle + 1 } else { high = middle }
        }
        cell(low.checked_sub(1)?, 1)
    }
}

fn relative(base: u64, offset: u32) -> u64 {
    base.wrapping_add_signed((offset as i32).into())
}

/// The segment in which linkers put `.eh_frame`: the last that is read-only, unless that is too
/// large to search.
pub fn segment_with_tables(table: &[u8]) -> Option<Segment> {
    const MAX_SEARCHED_BYTES: u64 = 32 << 20;
    let read_only =
        segments(table).filter(|segment| segment.kind == Segment::LOAD && !segment.writable);
    read_only.last().filter(|segment| segment.file_bytes <= MAX_SEARCHED_BYTES)
}

/// Where `.eh_frame` starts in the bytes of a read-only segment. It is for a file that was linked
/// without `.eh_frame_hdr`, since section headers are not loaded.
pub fn find_eh_frame(segment: &[u8]) -> Option<usize> {
    let is_start = |&offset: &usize| {
        let rest = &segment[offset..];
        // The second entry describes a function, and points back at the first.
        let points_back = |length: u64| field(rest, length as usize + 8, 4) == Some(length + 8);
        rest.get(4..).is_some_and(|entry| entry.starts_with(USUAL_FIRST_CIE))
            && field(rest, 0, 4).is_some_and(points_back)
    };
    (0..segment.len()).step_by(4).find(is_start)
}
