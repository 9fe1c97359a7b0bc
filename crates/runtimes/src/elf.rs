//! What the readers need to know of a loaded ELF file.

use core::ops::Range;

use softstep_unwind::{Memory, Module};

use crate::read::Fields;

const STRING_TABLE: u64 = 5;
const SYMBOL_TABLE: u64 = 6;
const GNU_HASH: u64 = 0x6fff_fef5;
const SYMBOL_BYTES: u64 = 24;
/// No dynamic section or hash chain is longer.
const MAX_ENTRIES: u64 = 1024;

/// The address of a symbol that a file exports, given the address of its dynamic section.
pub fn dynamic_symbol(memory: &impl Memory, bias: u64, dynamic: u64, name: &str) -> Option<u64> {
    let table = |wanted| {
        let tags = (0..MAX_ENTRIES).map_while(|index| memory.at(dynamic, 16 * index));
        let index = tags.take_while(|&tag| tag != 0).position(|tag| tag == wanted)?;
        let address = memory.at(dynamic, 16 * index as u64 + 8)?;
        // glibc relocates these entries where it can write them; musl never does.
        Some(if address < bias { address.wrapping_add(bias) } else { address })
    };
    let (hashes, symbols, strings) = (table(GNU_HASH)?, table(SYMBOL_TABLE)?, table(STRING_TABLE)?);
    let entry = |index: u64| memory.u32_at(hashes, 4 * index).map(u64::from);
    let hash =
        name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    let (bucket_count, first_hashed, buckets) = (entry(0)?, entry(1)?, 4 + 2 * entry(2)?);
    let first = entry(buckets + u64::from(hash).checked_rem(bucket_count)?)?;
    for index in first..first + MAX_ENTRIES {
        let link = entry(buckets + bucket_count + index.checked_sub(first_hashed)?)?;
        if link | 1 == u64::from(hash | 1) {
            let head = memory.at(symbols, index * SYMBOL_BYTES)?;
            let (text, section) = (strings.checked_add(head & 0xffff_ffff)?, head >> 48);
            if section != 0 && memory.bytes(text, name.len() as u64 + 1).eq(name.bytes().chain([0]))
            {
                return Some(memory.at(symbols, index * SYMBOL_BYTES + 8)?.wrapping_add(bias));
            }
        }
        if link & 1 == 1 {
            break;
        }
    }
    None
}

/// The code of the function at `start`, and the rarely run part that gcc may have moved away from
/// it, as virtual addresses of the file. That part has no symbol, but its unwind entry comes next.
pub(crate) fn function_parts(
    memory: &impl Memory,
    module: &Module,
    start: u64,
) -> Option<[Range<u64>; 2]> {
    /// Version 1, and the encodings that every linker uses.
    const HEADER: u32 = 0x3b03_1b01;
    /// `DW_CFA_def_cfa` and `DW_CFA_def_cfa_offset`. No function begins with a frame already made.
    const HAS_FRAME: [u8; 2] = [0x0c, 0x0e];
    let index = module.eh_frame_hdr.wrapping_add(module.bias);
    let relative = |base: u64, at: u64, offset| {
        Some(base.wrapping_add_signed((memory.u32_at(at, offset)? as i32).into()))
    };
    memory.u32_at(index, 0).filter(|&header| header == HEADER)?;
    let (mut low, mut high) = (0, u64::from(memory.u32_at(index, 8)?));
    while high - low > 1 {
        let middle = low.midpoint(high);
        *if relative(index, index, 12 + 8 * middle)? <= start { &mut low } else { &mut high } =
            middle;
    }
    let extent = |entry: u64| {
        let first = relative(entry.wrapping_add(8), entry, 8)?.wrapping_sub(module.bias);
        Some(first..first.checked_add(memory.u32_at(entry, 12)?.into())?)
    };
    let entry = relative(index, index, 16 + 8 * low)?;
    let next = entry.checked_add(4 + u64::from(memory.u32_at(entry, 0)?))?;
    let is_cold_part = memory.u8_at(next, 17).is_some_and(|first| HAS_FRAME.contains(&first));
    Some([extent(entry)?, if is_cold_part { extent(next)? } else { 0..0 }])
}
