//! Where functions begin and end, which stripped code still says in its unwind tables.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use crate::elf::Elf;

/// The extent of each function that has unwind information.
#[derive(Default)]
pub(crate) struct FunctionBounds(Vec<Range<u64>>);

impl FunctionBounds {
    pub fn read(elf: &Elf) -> Self {
        let Some(section) = elf.section(".eh_frame") else {
            return Self::default();
        };
        let bytes = elf.read(section).unwrap_or_default();
        let eh_frame = EhFrame::new(&bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let mut entries = eh_frame.entries(&bases);
        let mut ranges = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
            {
                ranges.push(fde.initial_address()..fde.end_address());
            }
        }
        ranges.sort_unstable_by_key(|range| (range.start, range.end));
        Self(ranges)
    }

    /// The start of the function that holds the address.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        let after = self.0.partition_point(|range| range.start <= address);
        self.0[..after].last().filter(|range| range.contains(&address)).map(|range| range.start)
    }
}
