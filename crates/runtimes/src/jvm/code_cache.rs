//! Where a virtual machine's generated code is.

use softstep_unwind::Memory;

use super::layout::{Field, Layout};

/// The most code heaps that HotSpot has.
const MAX_HEAPS: usize = 4;

/// A range of addresses that can be kept in a `Cell`.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u64,
    end: u64,
}

impl Span {
    #[inline]
    pub fn contains(self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

/// The code cache at one moment.
#[derive(Clone, Copy, Default)]
pub struct CodeCache {
    pub(super) heaps: [Heap; MAX_HEAPS],
    pub(super) interpreter: Span,
    /// Where Java code returns to the native code that called it.
    pub(super) call_stub_return: u64,
}

/// One area of the code cache, and the map with a byte for each of its segments. A heap grows, and
/// is never unmapped.
#[derive(Clone, Copy, Default)]
pub(super) struct Heap {
    pub memory: Span,
    pub map: Span,
    pub segment_bits: u32,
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
    pub(super) fn read(memory: &impl Memory, layout: &Layout) -> Option<Self> {
        let get = |base, field| layout.get(memory, base, field);
        let space = |heap: u64, field| {
            let space = heap.checked_add(layout.place(field)?)?;
            Some(Span { start: get(space, Field::SpaceLow)?, end: get(space, Field::SpaceHigh)? })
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
        cache.interpreter =
            Span { start, end: start.checked_add(get(queue, Field::QueueLength)?)? };
        cache.call_stub_return = get(0, Field::CallStubReturn)?;
        Some(cache)
    }

    /// Whether an address is in generated code.
    pub(super) fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.memory.contains(address))
    }

    /// Whether the aligned word at an address is sure to be mapped, for as long as the machine is.
    #[inline]
    pub(super) fn is_mapped(&self, address: u64) -> bool {
        address.is_multiple_of(8)
            && self
                .heaps
                .iter()
                .any(|heap| heap.memory.contains(address) || heap.map.contains(address))
    }
}
