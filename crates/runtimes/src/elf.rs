//! What the readers need to know of a loaded ELF file.

use core::ops::Range;

use softstep_elf::EhFrameHeader;
use softstep_unwind::{Memory, Module};

use crate::read::Fields;

/// The code of the function at `start`, and the rarely run part that gcc may have moved away from
/// it, as virtual addresses of the file. That part has no symbol, but its unwind entry comes next.
pub(crate) fn function_parts(
    memory: &impl Memory,
    module: &Module,
    start: u64,
) -> Option<[Range<u64>; 2]> {
    /// `DW_CFA_def_cfa` and `DW_CFA_def_cfa_offset`. No function begins with a frame already made.
    const HAS_FRAME: [u8; 2] = [0x0c, 0x0e];
    let index = EhFrameHeader::read(memory, module.eh_frame_hdr.wrapping_add(module.bias))?;
    let relative = |base: u64, at: u64, offset| {
        Some(base.wrapping_add_signed((memory.u32_at(at, offset)? as i32).into()))
    };
    let extent = |entry: u64| {
        let first = relative(entry.wrapping_add(8), entry, 8)?.wrapping_sub(module.bias);
        Some(first..first.checked_add(memory.u32_at(entry, 12)?.into())?)
    };
    let entry = index.entry_for(memory, start)?;
    let next = entry.checked_add(4 + u64::from(memory.u32_at(entry, 0)?))?;
    let is_cold_part = memory.u8_at(next, 17).is_some_and(|first| HAS_FRAME.contains(&first));
    Some([extent(entry)?, if is_cold_part { extent(next)? } else { 0..0 }])
}
