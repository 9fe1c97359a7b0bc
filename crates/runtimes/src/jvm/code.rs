//! Finds what generated code an address is in, and which methods were inlined there.

use core::ops::Range;

use softstep_unwind::Memory;

use super::layout::Field;
use super::method::Numbers;
use super::{CodeCache, Layout, Machine, Tier};
use crate::mix;
use crate::read::Fields;

const FREE_SEGMENT: u8 = 0xff;
const MAX_HOPS: usize = 4096;
const MAX_INLINED: usize = 128;
const OPTIMISED_LEVEL: u64 = 4;

/// One area of the code cache, and the map with a byte for each of its segments. A heap grows, and
/// is never unmapped.
#[derive(Clone, Default)]
pub(super) struct Heap {
    memory: Range<u64>,
    map: Range<u64>,
    segment_bits: u32,
}

/// A piece of generated code.
#[derive(Clone, Copy)]
pub(super) struct Blob {
    pub address: u64,
    pub code_start: u64,
    /// With the return address.
    pub frame_bytes: u64,
}

/// What an address is in.
#[derive(Clone, Copy)]
pub(super) enum Code {
    Interpreter,
    /// The stub through which native code calls Java.
    CallStub,
    Compiled(Blob),
    Stub(Blob),
}

impl CodeCache {
    /// `None` while the machine is starting.
    pub fn read(memory: &impl Memory, layout: &Layout) -> Option<Self> {
        let get = |base, field| layout.get(memory, base, field);
        let space = |heap: u64, field| {
            let space = heap.checked_add(layout.place(field)?)?;
            Some(get(space, Field::SpaceLow)?..get(space, Field::SpaceHigh)?)
        };
        let mut cache = Self::default();
        let heaps = (0..).map_while(|index| layout.code_heap(memory, index));
        for (place, heap) in cache.heaps.iter_mut().zip(heaps) {
            let segment_bits = get(heap, Field::HeapSegmentBits)?.min(16) as u32;
            *place = Heap {
                memory: space(heap, Field::HeapMemory)?,
                map: space(heap, Field::HeapMap)?,
                segment_bits,
            };
        }
        let queue = get(0, Field::Interpreter)?;
        let start = get(queue, Field::QueueStart)?;
        cache.interpreter = start..start.checked_add(get(queue, Field::QueueLength)?)?;
        cache.call_stub_return = get(0, Field::CallStubReturn)?;
        Some(cache)
    }

    /// Whether an address is in generated code.
    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.memory.contains(&address))
    }

    /// Whether the aligned word at an address is sure to be mapped, for as long as the machine is.
    #[inline]
    pub fn is_mapped(&self, address: u64) -> bool {
        address.is_multiple_of(8)
            && self
                .heaps
                .iter()
                .any(|heap| heap.memory.contains(&address) || heap.map.contains(&address))
    }
}

impl<M: Memory> Machine<'_, M> {
    pub(super) fn code_at(&self, pc: u64) -> Option<Code> {
        if self.code.interpreter.contains(&pc) {
            return Some(Code::Interpreter);
        }
        if pc == self.code.call_stub_return {
            return Some(Code::CallStub);
        }
        let heap = self.code.heaps.iter().find(|heap| heap.memory.contains(&pc))?;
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

    /// Visits a compiled frame's methods, innermost first. With no `pc`, only the outermost.
    pub(super) fn visit_compiled(
        &self,
        blob: Blob,
        pc: Option<u64>,
        visit: &mut dyn FnMut(softstep_spool::Frame),
    ) -> Option<()> {
        let get = |field| self.get(blob.address, field);
        let tier = match get(Field::CompiledLevel)? {
            1..OPTIMISED_LEVEL => Tier::Quick,
            OPTIMISED_LEVEL => Tier::Optimised,
            _ => Tier::Native,
        };
        // Its methods cannot be unloaded while it lives, so they need not be identified again.
        let id = mix(mix(self.salt, blob.address), get(Field::CompiledId)?);
        let frame = |method, index, tier| {
            self.remembered(mix(mix(id, method), index), tier, || self.position(method, index))
        };
        let found = pc.and_then(|pc| {
            let (pcs, scopes, methods) = self.debug_information(blob)?;
            Some((self.scope_at(blob, pcs, pc)?, scopes, methods))
        });
        let Some((mut scope, scopes, methods)) = found else {
            return frame(get(Field::CompiledMethod)?, 0, tier).map(visit);
        };
        for _ in 0..MAX_INLINED {
            let mut numbers = Numbers::new(
                self.memory.bytes(scopes.checked_add(scope)?, 16),
                self.has_new_numbers(),
            );
            let (caller, method, index) =
                (numbers.unsigned()?, numbers.unsigned()?, numbers.unsigned()?);
            let method = self.memory.at(methods, u64::from(method.checked_sub(1)?) * 8)?;
            visit(frame(
                method,
                index.saturating_sub(1).into(),
                if caller == 0 { tier } else { Tier::Inlined },
            )?);
            if caller == 0 {
                break;
            }
            scope = caller.into();
        }
        Some(())
    }
}
