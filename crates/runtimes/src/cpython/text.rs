//! Python's strings, of one, two or four bytes to a character.

use softstep_unwind::Memory;

use super::layout::Layout;
use crate::memo::mix;
use crate::read::Fields;

/// Of a longer name or path, only the end is kept.
pub(super) const MAX_CHARACTERS: usize = 512;

#[derive(Clone, Copy)]
pub(super) struct Text {
    data: u64,
    width: u64,
    bytes: u64,
}

impl Text {
    #[inline]
    pub fn read(memory: &impl Memory, layout: &Layout, object: u64) -> Option<Self> {
        let state = memory.u32_at(object, layout.text_state)? >> layout.text_state_shift;
        let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
        let data = match (is_compact, is_ascii) {
            (true, true) => object.checked_add(layout.ascii_data)?,
            (true, false) => object.checked_add(layout.wide_data)?,
            (false, _) => memory.at(object, layout.wide_data)?,
        };
        let length = memory.at(object, layout.length)?;
        let kept = length.min(MAX_CHARACTERS as u64);
        let data = data.checked_add((length - kept).checked_mul(width)?)?;
        width.is_power_of_two().then_some(Self { data, width, bytes: kept * width })
    }

    pub fn of_bytes(data: u64, bytes: u64) -> Self {
        Self { data, width: 1, bytes }
    }

    /// Whether it is this ASCII text.
    pub fn is(self, memory: &impl Memory, text: &str) -> bool {
        (self.width, self.bytes) == (1, text.len() as u64)
            && memory.bytes(self.data, self.bytes).eq(text.bytes())
    }

    /// Whether it ends with this ASCII text.
    pub fn ends_with(self, memory: &impl Memory, end: &str) -> bool {
        let skipped = (self.bytes / self.width).checked_sub(end.len() as u64);
        let rest = skipped.map(|skipped| Self {
            data: self.data.wrapping_add(skipped * self.width),
            bytes: end.len() as u64 * self.width,
            ..self
        });
        rest.is_some_and(|rest| rest.characters(memory).eq(end.chars().map(Some)))
    }

    /// Its characters, of which none is NUL. `None` stands for one that cannot be read.
    pub fn characters(self, memory: &impl Memory) -> impl Iterator<Item = Option<char>> {
        (0..self.bytes).step_by(self.width as usize).map(move |offset| {
            let unit = memory.u32_at(self.data, offset)? & u32::MAX >> (32 - 8 * self.width);
            let character = char::from_u32(unit).filter(|&character| character != '\0');
            Some(character.unwrap_or(char::REPLACEMENT_CHARACTER))
        })
    }

    /// Folds its contents into a hash.
    #[inline]
    pub fn hash(self, memory: &impl Memory, hash: u64) -> Option<u64> {
        let (skew, start) = (self.data % 8, self.data & !7);
        let end = skew + self.bytes;
        (0..end).step_by(8).try_fold(mix(hash, end << 3 | self.width), |hash, offset| {
            let beyond_end = (offset + 8).saturating_sub(end);
            Some(mix(hash, memory.at(start, offset)? << (8 * beyond_end)))
        })
    }

    /// Writes it as UTF-8 with no NUL, and gives the length. There must be room for any text.
    pub fn encode(self, memory: &impl Memory, buffer: &mut [u8]) -> Option<usize> {
        self.characters(memory).try_fold(0, |length, character| {
            Some(length + character?.encode_utf8(&mut buffer[length..]).len())
        })
    }
}
