//! V8's strings: runs of Latin-1 or UTF-16, and trees and slices of those.

use core::ops::Range;

use softstep_unwind::Memory;

use super::heap::{Heap, Object};
use crate::read::Fields;

// The bits of a string's type.
const FIRST_OTHER_TYPE: u16 = 128;
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONS: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
/// An external string that has no pointer to its characters.
const UNCACHED: u16 = 16;

const LENGTH: u64 = 12;
/// Where the characters are, or the first string that holds them.
const FIRST: u64 = 16;
/// The second part, the start of a slice, or the pointer to external characters.
const SECOND: u64 = 24;
/// The depth of a tree of strings.
const MAX_DEPTH: usize = 64;

/// Code units that lie side by side.
#[derive(Clone, Copy)]
pub struct Run {
    pub address: u64,
    pub length: u64,
    /// The bytes in each.
    pub width: u64,
}

impl Run {
    pub fn unit(self, memory: &impl Memory, index: u64) -> Option<u16> {
        let part = memory.part_at(self.address, index * self.width)?;
        Some(if self.width == 1 { (part as u8).into() } else { part as u16 })
    }

    pub fn part(self, indices: Range<u64>) -> Self {
        let (start, end) = (indices.start.min(self.length), indices.end.min(self.length));
        let address = self.address.wrapping_add(start * self.width);
        Self { address, length: end.saturating_sub(start), ..self }
    }
}

impl<M: Memory> Heap<'_, M> {
    /// `None` for an object that is no string.
    pub fn string_length(&self, string: Object) -> Option<u64> {
        (string.kind < FIRST_OTHER_TYPE).then_some(())?;
        self.memory.u32_at(string.address, LENGTH).map(u64::from)
    }

    /// The code units from an index on, as far as they lie side by side.
    pub fn run_from(&self, mut string: Object, mut index: u64) -> Option<Run> {
        let mut rest = u64::MAX;
        for _ in 0..MAX_DEPTH {
            let Object { address, kind } = string;
            rest = rest.min(self.string_length(string)?.checked_sub(index)?);
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            let run = |start: u64| Run { address: start, length: index + rest, width };
            string = match kind & REPRESENTATION {
                SEQUENTIAL => return Some(run(address + FIRST).part(index..u64::MAX)),
                EXTERNAL if kind & UNCACHED == 0 => {
                    return Some(run(self.memory.at(address, SECOND)?).part(index..u64::MAX));
                }
                THIN => self.field(address, FIRST)?,
                SLICED => {
                    index += u64::try_from(self.integer(address, SECOND)?).ok()?;
                    self.field(address, FIRST)?
                }
                CONS => {
                    let first = self.field(address, FIRST)?;
                    match index.checked_sub(self.string_length(first)?) {
                        None => first,
                        Some(beyond) => {
                            index = beyond;
                            self.field(address, SECOND)?
                        }
                    }
                }
                _ => return None,
            };
        }
        None
    }

    /// Passes a string's first code units to `take`. `None` unless all of those can be read.
    pub fn read_string(&self, string: Object, most: u64, mut take: impl FnMut(u16)) -> Option<()> {
        let (mut index, end) = (0, self.string_length(string)?.min(most));
        while index < end {
            let run = self.run_from(string, index)?.part(0..end - index);
            (run.length != 0).then_some(())?;
            for unit in 0..run.length {
                take(run.unit(self.memory, unit)?);
            }
            index += run.length;
        }
        Some(())
    }
}
