//! The library that the kernel maps into every process.

use softstep_elf::{self as elf, Dynamic, Header, Segment};

use super::auxiliary;
use super::memory::Unchecked;

/// The address of one of its functions.
pub fn symbol(name: &str) -> Option<usize> {
    let start = Some(auxiliary(libc::AT_SYSINFO_EHDR)).filter(|&start| start != 0)?;
    // SAFETY: the kernel maps a whole, well-formed file there, and it stays mapped.
    let (table, memory) = unsafe {
        let header = Header::parse(&*(start as *const [u8; elf::HEADER_BYTES]))?;
        let table = (start + header.segments_offset) as *const u8;
        (core::slice::from_raw_parts(table, header.segments_bytes), Unchecked::new())
    };
    let address_of = |kind| elf::segments(table).find(|it| it.kind == kind).map(|it| it.address);
    // gVisor's is not linked at address 0.
    let bias = start.wrapping_sub(address_of(Segment::LOAD)?);
    let dynamic = Dynamic::new(memory, bias, address_of(Segment::DYNAMIC)?.wrapping_add(bias));
    dynamic.symbol(name).map(|address| address as usize)
}
