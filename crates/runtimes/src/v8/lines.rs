//! Turns an index into a script's source into a line and a column.
//!
//! V8 lists a script's line ends only once the program has asked for a stack trace, so they are
//! counted here. A bundle has millions of characters, so the count is remembered at checkpoints.

use softstep_unwind::Memory;

use super::heap::Heap;
use super::layout::{SCRIPT_COLUMN_OFFSET, SCRIPT_LINE_OFFSET, SCRIPT_SOURCE};
use super::string::Run;

const CHECKPOINT_UNITS: u64 = 1 << 12;
/// Code that is further into its script has no lines. The thread stands still while they are counted.
const MAX_UNITS: u64 = 1 << 26;

/// A place in a file. Both count from 1, and the column in UTF-16 code units, as source maps do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub line: u32,
    pub column: u32,
}

/// What lies before an index.
#[derive(Clone, Copy, Default)]
struct Count {
    line_ends: u32,
    /// The index after the last of them.
    line_start: u32,
}

impl Count {
    /// It is never 0.
    fn to_word(self) -> u64 {
        u64::from(self.line_ends + 1) << 32 | u64::from(self.line_start)
    }

    fn from_word(word: u64) -> Self {
        Self { line_ends: ((word >> 32) as u32).wrapping_sub(1), line_start: word as u32 }
    }

    /// Adds the line feeds in a run that starts at this index, a word at a time.
    fn add(&mut self, memory: &impl Memory, run: Run, index: u64) -> Option<()> {
        let ones: u64 = if run.width == 1 { 0x0101_0101_0101_0101 } else { 0x0001_0001_0001_0001 };
        let (feeds, low_bits) = (ones * u64::from(b'\n'), !(ones << (8 * run.width - 1)));
        let end = run.address.checked_add(run.length * run.width)?;
        for address in (run.address & !7..end).step_by(8) {
            let differences = memory.word(address)? ^ feeds;
            // The top bit of each code unit that is a line feed.
            let mut found = !(((differences & low_bits) + low_bits) | differences | low_bits);
            if found != 0 {
                found &= u64::MAX << (8 * run.address.saturating_sub(address));
                found &= u64::MAX >> (8 * (address + 8).saturating_sub(end));
                if let Some(last) = found.checked_ilog2() {
                    let after = address + u64::from(last + 1) / 8;
                    self.line_start = (index + after.checked_sub(run.address)? / run.width) as u32;
                    self.line_ends += found.count_ones();
                }
            }
        }
        Some(())
    }
}

impl<M: Memory> Heap<'_, M> {
    /// `key` tells the script from all others.
    pub fn place_in(&self, script: u64, key: u64, index: u64) -> Option<Place> {
        let source = self.field(script, SCRIPT_SOURCE)?;
        (index <= self.string_length(source)?.min(MAX_UNITS)).then_some(())?;
        let mut checkpoints = (1..=index / CHECKPOINT_UNITS).rev().map(|it| it * CHECKPOINT_UNITS);
        let known = checkpoints.find_map(|at| Some((at, self.names.recalled([key, at])?)));
        let (mut at, mut count) =
            known.map(|(at, word)| (at, Count::from_word(word))).unwrap_or_default();
        while at < index {
            let checkpoint = (at + 1).next_multiple_of(CHECKPOINT_UNITS);
            let run = self.run_from(source, at)?.part(0..checkpoint.min(index) - at);
            (run.length != 0).then_some(())?;
            count.add(self.memory, run, at)?;
            at += run.length;
            if at == checkpoint {
                self.names.remember([key, at], count.to_word());
            }
        }
        // The `vm` module lets a program say where in its file a script begins.
        let line = i64::from(count.line_ends) + self.integer(script, SCRIPT_LINE_OFFSET)?;
        let mut column = index as i64 - i64::from(count.line_start);
        if count.line_ends == 0 {
            column += self.integer(script, SCRIPT_COLUMN_OFFSET)?;
        }
        Some(Place { line: (line + 1).try_into().ok()?, column: column.max(0) as u32 + 1 })
    }
}
