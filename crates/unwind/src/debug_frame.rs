//! `.debug_frame`, which is all that code built with `-fno-asynchronous-unwind-tables -g` has.
//!
//! The section is not loaded and has no index, so a [`Target`](crate::Target) reads it from the file
//! and keeps an index beside it.

use gimli::{
    BaseAddresses, CieOrFde, DebugFrameOffset, FrameDescriptionEntry, LittleEndian, UnwindSection,
};

/// A section's bytes, as gimli reads them.
pub(crate) type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// No function's entry is shorter: its length, its common entry, its address and its size.
const LEAST_ENTRY_BYTES: usize = 24;

type Section<'a> = gimli::DebugFrame<Bytes<'a>>;

/// A module's `.debug_frame`.
#[derive(Clone, Copy)]
pub struct DebugFrame<'a> {
    /// The section.
    pub bytes: &'a [u8],
    /// Each function's virtual address and the offset of its entry, in order of address.
    pub index: &'a [[u64; 2]],
}

impl<'a> DebugFrame<'a> {
    /// The name of the section.
    pub const NAME: &'static str = ".debug_frame";
    /// A larger section is not read.
    pub const MAX_BYTES: u64 = 64 << 20;

    /// How long an index a section of this length may need.
    pub fn index_length(bytes: usize) -> usize {
        bytes / LEAST_ENTRY_BYTES
    }

    /// Builds the index of a section in `room`.
    pub fn new(bytes: &'a [u8], room: &'a mut [[u64; 2]]) -> Self {
        let (section, bases) = (Self { bytes, index: &[] }.section(), BaseAddresses::default());
        let mut entries = section.entries(&bases);
        let functions = core::iter::from_fn(|| entries.next().ok()?).filter_map(|entry| {
            let CieOrFde::Fde(partial) = entry else { return None };
            let function = partial.parse(Section::cie_from_offset).ok()?;
            // The linker leaves the entries of functions that it has discarded, at address 0.
            (function.initial_address() != 0)
                .then(|| [function.initial_address(), function.offset() as u64])
        });
        let count = room.iter_mut().zip(functions).map(|(place, found)| *place = found).count();
        let index = &mut room[..count];
        index.sort_unstable();
        Self { bytes, index }
    }

    pub(crate) fn section(self) -> Section<'a> {
        let mut section = Section::new(self.bytes, LittleEndian);
        section.set_address_size(8);
        section
    }

    /// The entry of the function around a virtual address.
    pub(crate) fn entry(self, address: u64) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let after = self.index.partition_point(|&[start, _]| start <= address);
        let offset = DebugFrameOffset(self.index[after.checked_sub(1)?][1] as usize);
        let bases = BaseAddresses::default();
        let entry = self.section().fde_from_offset(&bases, offset, Section::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }
}
