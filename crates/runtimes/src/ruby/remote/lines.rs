//! From a place in an instruction sequence to its line.

use softstep_unwind::Memory;

use super::Machine;
use crate::read::Fields;

/// For so many of the first positions the rank is stored outright, nine to a word.
const IMMEDIATE_POSITIONS: u64 = 54;
/// The others are in blocks: a rank, those of seven of its eight words, and a bit for each position.
const BLOCK_POSITIONS: u64 = 512;
const BLOCK_BYTES: u64 = 80;
/// Each entry starts with its line.
const ENTRY_BYTES: u64 = 12;

/// How many entries begin at or before a position, by Ruby's succinct bit vector.
pub(super) fn rank(memory: &impl Memory, table: u64, position: u64) -> Option<u64> {
    let Some(rest) = position.checked_sub(IMMEDIATE_POSITIONS) else {
        return Some(memory.at(table, position / 9 * 8)? >> (position % 9 * 7) & 0x7f);
    };
    let block =
        table.checked_add(IMMEDIATE_POSITIONS / 9 * 8 + rest / BLOCK_POSITIONS * BLOCK_BYTES)?;
    let (word, bit) = (rest % BLOCK_POSITIONS / 64, rest % 64);
    let before = match word {
        0 => 0,
        _ => memory.at(block, 8)? >> (9 * (word - 1)) & 0x1ff,
    };
    let within = (memory.at(block, 16 + 8 * word)? << (63 - bit)).count_ones();
    Some(u64::from(memory.u32_at(block, 0)?) + before + u64::from(within))
}

impl Machine {
    /// The line of the instruction before `pc`. Compiled code may leave a `pc` that is not in the body.
    pub(super) fn line(&self, memory: &impl Memory, body: u64, pc: u64) -> Option<u32> {
        let position = pc.checked_sub(memory.at(body, 8)?)? / 8;
        (position <= memory.u32_at(body, 4)?.into()).then_some(())?;
        let entries = body + if self.version < [3, 2] { 120 } else { 112 };
        let count = u64::from(memory.u32_at(entries, 16)?);
        let rank = match count {
            1 => 1,
            _ => rank(memory, memory.at(entries, 24)?, position.saturating_sub(1))?,
        };
        let index = rank.checked_sub(1).filter(|&index| index < count)?;
        memory.u32_at(memory.word(entries)?, index * ENTRY_BYTES)
    }
}
