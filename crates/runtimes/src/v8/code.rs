//! Finds the machine code around an address.
//!
//! A function's own pointer to its code is no guide. A frame may be running code that has since been
//! replaced, or that was compiled to be entered in the middle of a loop. But instructions follow the
//! header of the object that they lie in, so that is searched for.

use softstep_unwind::Memory;

use super::heap::{Heap, START_OF_CODE};
use crate::memo::mix;
use crate::read::Fields;

const INSTRUCTION_ALIGNMENT: u64 = 32;
/// More than V8 compiles from the largest function that it optimises.
const MAX_CODE_BYTES: u64 = 1 << 20;
/// In an `InstructionStream`.
const STREAM_CODE: u64 = 8;
const KIND_MASK: u32 = 15;
/// V8 maps and unmaps memory for code in aligned chunks of at least this size.
const CHUNK_BYTES: u64 = 256 << 10;
/// One entry of the memos serves so many addresses.
const BLOCK_BYTES: u64 = 64;
const DISTANCE_BITS: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Baseline,
    Maglev,
    TurboFan,
    RegExp,
    Other,
}

/// An address in generated code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    /// The `Code`.
    pub object: u64,
    pub kind: Kind,
    /// Its first instruction.
    pub start: u64,
    /// How far the address is from that.
    pub offset: u64,
}

#[inline]
fn block_end(address: u64) -> u64 {
    (address | (BLOCK_BYTES - 1)).saturating_add(1)
}

impl<M: Memory> Heap<'_, M> {
    /// The code around an address, if a search has found it lately and it is still there.
    #[inline]
    pub fn known_code(&self, address: u64) -> Option<Code> {
        self.code_from(self.known_start(address)?, address)
    }

    /// The same for an address that is known to be in code, where this heap's reads are not checked. What
    /// was a header may now be anything, so only `checked` follows its first word.
    #[inline]
    pub fn known_running_code(&self, address: u64, checked: &Heap<impl Memory>) -> Option<Code> {
        let start = self.known_start(address)?;
        let header = start.checked_sub(self.layout.code.header_bytes)?;
        (header / CHUNK_BYTES == address / CHUNK_BYTES).then_some(())?;
        checked
            .kind_in(self.memory.word(header)?)
            .filter(|&it| it == self.layout.types.instructions)?;
        self.code_from(start, address)
    }

    #[inline(never)]
    pub fn search_for_code(&self, address: u64) -> Option<Code> {
        let (header_bytes, last) = (self.layout.code.header_bytes, address / INSTRUCTION_ALIGNMENT);
        let first = address.saturating_sub(MAX_CODE_BYTES) / INSTRUCTION_ALIGNMENT;
        for start in (first..=last).rev().map(|index| index * INSTRUCTION_ALIGNMENT) {
            let map = self.memory.word(start.checked_sub(header_bytes)?)?;
            if self.kind_in(map) == Some(self.layout.types.instructions)
                && let Some(code) = self.code_from(start, address)
            {
                let entry =
                    self.fingerprint(address)? << DISTANCE_BITS | (block_end(address) - start);
                self.names.remember([START_OF_CODE, address / BLOCK_BYTES], entry);
                return Some(code);
            }
        }
        None
    }

    /// The header of freed code can outlast its instructions, so the memos vouch for a start only while
    /// the block holds the same bytes. An entry has their hash, and the distance from the block's end.
    #[inline]
    fn known_start(&self, address: u64) -> Option<u64> {
        let entry = self.names.recalled([START_OF_CODE, address / BLOCK_BYTES])?;
        (self.fingerprint(address)? == entry >> DISTANCE_BITS).then_some(())?;
        block_end(address).checked_sub(entry & ((1 << DISTANCE_BITS) - 1))
    }

    #[inline]
    fn fingerprint(&self, address: u64) -> Option<u64> {
        let mut words = (block_end(address) - BLOCK_BYTES..block_end(address)).step_by(8);
        let folded =
            words.try_fold(0u64, |hash, at| Some(hash.rotate_left(9) ^ self.memory.word(at)?));
        Some(mix(0, folded?) >> DISTANCE_BITS)
    }

    /// The code whose instructions begin at `start`, if they reach the address.
    #[inline]
    fn code_from(&self, start: u64, address: u64) -> Option<Code> {
        let (fields, types) = (&self.layout.code, &self.layout.types);
        let header = self.object(start.checked_sub(fields.header_bytes)? + 1)?;
        (header.kind == types.instructions).then_some(())?;
        let object = match fields.is_apart {
            true => self.typed_field(header.address, STREAM_CODE, types.code)?,
            false => header.address,
        };
        let offset = address.checked_sub(start)?;
        (offset < self.memory.u32_at(object, fields.size)?.into()).then_some(())?;
        let kind = match self.memory.u32_at(object, fields.flags)? & KIND_MASK {
            kind if kind == fields.baseline_kind => Kind::Baseline,
            kind if kind == fields.baseline_kind + 1 => Kind::Maglev,
            kind if kind > fields.baseline_kind => Kind::TurboFan,
            kind if kind == fields.regexp_kind => Kind::RegExp,
            _ => Kind::Other,
        };
        Some(Code { object, kind, start, offset })
    }
}
