//! Finds what generated code an address is in, and which methods were inlined there.

use core::ops::Range;

use softstep_spool::{Frame, Tier};
use softstep_unwind::Memory;

use super::code_cache::{Blob, Code};
use super::layout::Field;
use super::machine::Machine;
use super::numbers::Numbers;
use crate::memo::mix;
use crate::read::Fields;

const FREE_SEGMENT: u8 = 0xff;
const MAX_HOPS: usize = 4096;
const MAX_INLINED: usize = 128;
const OPTIMISED_LEVEL: u64 = 4;

impl<M: Memory> Machine<'_, M> {
    pub(super) fn code_at(&self, pc: u64) -> Option<Code> {
        if self.code.interpreter.contains(pc) {
            return Some(Code::Interpreter);
        }
        if pc == self.code.call_stub_return {
            return Some(Code::CallStub);
        }
        let heap = self.code.heaps.iter().find(|heap| heap.memory.contains(pc))?;
        // Each byte of the map says how far to go back towards the block's first segment.
        let mut segment = (pc - heap.memory.start) >> heap.segment_bits;
        for _ in 0..MAX_HOPS {
            match self.memory.u8_at(heap.map.start, segment)? {
                0 => break,
                FREE_SEGMENT => return None,
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        let block = heap.memory.start + (segment << heap.segment_bits);
        let address = block
            .checked_add(self.layout.place(Field::BlockSize)?)
            .filter(|_| self.get(block, Field::BlockUsed) == Some(1))?;
        let code_start = self
            .get(address, Field::BlobCodeBegin)
            .or_else(|| address.checked_add(self.get(address, Field::BlobCodeOffset)?))?;
        let frame_words =
            self.get(address, Field::BlobFrameWords).filter(|&words| words < 1 << 20).unwrap_or(0);
        let blob = Blob { address, code_start, frame_bytes: frame_words * 8 };
        let is_compiled =
            self.get(address, Field::BlobHeaderSize) == self.layout.place(Field::CompiledSize);
        (pc >= code_start).then_some(if is_compiled {
            Code::Compiled(blob)
        } else {
            Code::Stub(blob)
        })
    }

    /// Whether the frame is known to be built at this address.
    pub(super) fn is_past_prologue(&self, blob: Blob, pc: u64) -> bool {
        self.get(blob.address, Field::BlobFrameComplete)
            .is_some_and(|offset| pc - blob.code_start >= offset)
    }

    /// A frame that has been deoptimised returns to a handler, and keeps its true return address.
    pub(super) fn original_pc(&self, blob: Blob, pc: u64, sp: u64) -> Option<u64> {
        let stubs = blob.address.checked_add(self.get(blob.address, Field::CompiledStubs)?)?;
        let original = (pc >= stubs)
            .then(|| self.memory.at(sp, self.get(blob.address, Field::CompiledOriginalPc)?))??;
        (blob.code_start..=stubs).contains(&original).then_some(original)
    }

    /// The descriptions of its addresses, the stream of its scopes, and its methods.
    fn debug_information(&self, blob: Blob) -> Option<(Range<u64>, u64, u64)> {
        let get = |field| self.get(blob.address, field);
        let from = |base: u64, field| Some(base.wrapping_add(get(field)?));
        let Some(data) = get(Field::CompiledImmutableData) else {
            let pcs = from(blob.address, Field::CompiledPcs)?
                ..from(blob.address, Field::CompiledDependencies)?;
            return Some((
                pcs,
                get(Field::CompiledScopesBegin)
                    .or_else(|| from(blob.address, Field::CompiledScopesOffset))?,
                from(blob.address, Field::CompiledMetadata)?,
            ));
        };
        let methods = match get(Field::BlobMutableData) {
            Some(mutable) => from(mutable, Field::BlobRelocationSize)?,
            None => from(from(blob.address, Field::BlobDataOffset)?, Field::CompiledMetadata)?,
        };
        let scopes = from(data, Field::CompiledScopesOffset)?;
        Some((from(data, Field::CompiledPcs)?..scopes, scopes, methods))
    }

    /// The scope of the instruction that ends at or after `pc`.
    fn scope_at(&self, blob: Blob, pcs: Range<u64>, pc: u64) -> Option<u64> {
        let size = self.layout.place(Field::PcSize)?;
        let count = pcs.end.checked_sub(pcs.start)?.checked_div(size)?;
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low + (high - low) / 2;
            match (self.get(pcs.start + middle * size, Field::PcOffset)? as i64)
                < (pc - blob.code_start) as i64
            {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        (low < count)
            .then(|| self.get(pcs.start + low * size, Field::PcScope))?
            .filter(|&scope| scope != 0)
    }

    /// Visits a compiled frame's methods, innermost first. With no `pc`, only the outermost. A gap
    /// stands for those that cannot be read.
    pub(super) fn visit_compiled(&self, blob: Blob, pc: Option<u64>, visit: &mut dyn FnMut(Frame)) {
        let outermost = self.visit_inlined(blob, pc, visit);
        visit(outermost.unwrap_or(Frame::Gap));
    }

    /// Gives the method that they were inlined into.
    fn visit_inlined(
        &self,
        blob: Blob,
        pc: Option<u64>,
        visit: &mut dyn FnMut(Frame),
    ) -> Option<Frame> {
        let get = |field| self.get(blob.address, field);
        let tier = match get(Field::CompiledLevel)? {
            1..OPTIMISED_LEVEL => Tier::Quick,
            OPTIMISED_LEVEL => Tier::Optimised,
            _ => Tier::Native,
        };
        // Its methods cannot be unloaded while it lives, so they need not be identified again.
        let id = mix(mix(self.names.salt, blob.address), get(Field::CompiledId)?);
        let frame = |method, index, tier| {
            self.remembered(mix(mix(id, method), index), tier, || self.position(method, index))
        };
        let found = pc.and_then(|pc| {
            let (pcs, scopes, methods) = self.debug_information(blob)?;
            Some((self.scope_at(blob, pcs, pc)?, scopes, methods))
        });
        let Some((mut scope, scopes, methods)) = found else {
            return frame(get(Field::CompiledMethod)?, 0, tier);
        };
        for _ in 0..MAX_INLINED {
            let mut numbers = Numbers::new(
                self.memory.bytes(scopes.checked_add(scope)?, 16),
                self.has_new_numbers(),
            );
            let (caller, method, index) =
                (numbers.unsigned()?, numbers.unsigned()?, numbers.unsigned()?);
            let method = self.memory.at(methods, u64::from(method.checked_sub(1)?) * 8)?;
            let index = index.saturating_sub(1).into();
            if caller == 0 {
                return frame(method, index, tier);
            }
            visit(frame(method, index, Tier::Inlined)?);
            scope = caller.into();
        }
        None
    }
}
