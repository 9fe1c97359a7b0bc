//! The tables that lead from an offset in code to an index into the source.

use softstep_unwind::Memory;

use super::function::Position;
use super::heap::Heap;
use crate::read::Fields;

const INDEX_BITS: u32 = 30;
const INLINING_BITS: u32 = 16;

/// A position as V8 packs it. Both of its numbers are stored plus 1, above a bit that marks one in
/// V8's own C++.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourcePosition(pub u64);

impl SourcePosition {
    pub fn position(self) -> Position {
        match (self.0 & 1, self.0 >> 1 & ((1 << INDEX_BITS) - 1)) {
            (0, index @ 1..) => Position::At(index - 1),
            _ => Position::Start,
        }
    }

    /// Which of its code's inlined calls it is in.
    pub fn inlining(self) -> Option<u64> {
        (self.0 >> (1 + INDEX_BITS) & ((1 << INLINING_BITS) - 1)).checked_sub(1)
    }
}

/// Seven bits to a byte, lowest first.
fn next_number(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = bytes.next()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

impl<M: Memory> Heap<'_, M> {
    /// The last entry at or before an offset, in the table in a field. Each entry is its distance from
    /// the one before: in the code, above some flags, and in the source, above the sign.
    pub fn source_position(&self, holder: u64, field: u64, offset: u64) -> Option<SourcePosition> {
        let mut table = self.bytes(holder, field)?.peekable();
        // Maglev leaves it empty up to Node.js 24.18.
        table.peek()?;
        // The first distance is from -1, which stands for the function's entry.
        let (mut after, mut position) = (0u64, 0u64);
        while let Some(distance) = next_number(&mut table) {
            after = after.checked_add(distance >> self.layout.position_flags)?;
            if after > offset + 1 {
                break;
            }
            let step = next_number(&mut table)?;
            position = position.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg());
        }
        Some(SourcePosition(position))
    }

    pub fn bytecode_position(&self, bytecode: u64, index: u64) -> Option<Position> {
        self.source_position(bytecode, self.layout.bytecode_positions, index)
            .map(SourcePosition::position)
    }

    /// The position of an offset in baseline code, whose table has the length of its prologue and then
    /// that of each bytecode's instructions.
    pub fn baseline_position(&self, code: u64, bytecode: u64, offset: u64) -> Option<Position> {
        let mut lengths = self.bytes(code, self.layout.code.positions)?;
        let mut end = next_number(&mut lengths)?;
        if offset < end {
            return Some(Position::Start);
        }
        let (start, length) =
            (bytecode + self.layout.bytecode_header_bytes, self.length(bytecode)?);
        let mut at = 0;
        while at < length {
            end = end.checked_add(next_number(&mut lengths)?)?;
            if offset < end {
                return self.bytecode_position(bytecode, at);
            }
            let bytes = [self.memory.u8_at(start, at)?, self.memory.u8_at(start, at + 1)?];
            at += self.layout.operands.instruction_bytes(bytes)?;
        }
        None
    }
}
