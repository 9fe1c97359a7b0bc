//! Where functions begin and end, which stripped code still says in its unwind tables.

use std::ops::Range;

use gimli::{BaseAddresses, CallFrameInstruction, CieOrFde, EhFrame, LittleEndian, UnwindSection};

use crate::elf::Elf;

/// The extent of each function that has unwind information.
#[derive(Default)]
pub(crate) struct FunctionBounds(Vec<Range<u64>>);

impl FunctionBounds {
    pub fn read(elf: &Elf) -> Self {
        let mut ranges = Vec::new();
        for_each_entry(elf, |extent, _| ranges.push(extent));
        ranges.sort_unstable_by_key(|range| (range.start, range.end));
        Self(ranges)
    }

    /// The start of the function that holds the address.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.extent_at(address)?.start)
    }

    /// All of that function.
    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let after = self.0.partition_point(|range| range.start <= address);
        self.0[..after].last().filter(|range| range.contains(&address)).cloned()
    }
}

/// The start of the code that holds an address. If that is the rarely run part which gcc has moved
/// out of a function, also the start of the function, whose entry comes just before.
pub(crate) fn parts_of_function(elf: &Elf, address: u64) -> Vec<u64> {
    let (mut starts, mut previous) = (Vec::new(), None);
    for_each_entry(elf, |extent, begins_with_frame| {
        let before = previous.replace(extent.start);
        if extent.contains(&address) {
            starts.extend(before.filter(|_| begins_with_frame()).into_iter().chain([extent.start]));
        }
    });
    starts
}

/// Passes on each entry's extent, in the order of the section, and a way to ask whether its code
/// begins with a frame already made, as no function does.
fn for_each_entry(elf: &Elf, mut visit: impl FnMut(Range<u64>, &dyn Fn() -> bool)) {
    let Some(section) = elf.section(".eh_frame") else { return };
    let bytes = elf.read(section).unwrap_or_default();
    let eh_frame = EhFrame::new(&bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address);
    let mut entries = eh_frame.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(EhFrame::cie_from_offset)
        {
            visit(fde.initial_address()..fde.end_address(), &|| {
                use CallFrameInstruction::{DefCfa, DefCfaOffset};
                let first = fde.instructions(&eh_frame, &bases).next();
                matches!(first, Ok(Some(DefCfa { .. } | DefCfaOffset { .. })))
            });
        }
    }
}
