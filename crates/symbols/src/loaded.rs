//! What the loader keeps of a file: its exported symbols and its unwind tables. They name a file
//! that has no table of sections, or that can be read only from a process's memory.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, ReadRef};

/// The most that is copied of one loaded object.
const MAX_BYTES: u64 = 256 << 20;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
/// The tags of the tables that linkers put beside the symbols: the two hash tables, the strings,
/// the relocations and the versions.
const NEIGHBOURS: [u64; 7] = [4, 0x6fff_fef5, DT_STRTAB, 7, 0x6fff_fff0, 0x6fff_fffc, 0x6fff_fffe];

type Segment = ProgramHeader64<LE>;

/// A section that the program headers locate.
pub(crate) struct Implied {
    pub name: &'static str,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

/// Where a virtual address is in the file, and how much of its segment follows.
fn locate(segments: &[Segment], address: u64) -> Option<(u64, u64)> {
    segments.iter().filter(|it| it.p_type.get(LE) == elf::PT_LOAD).find_map(|segment| {
        let distance = address.checked_sub(segment.p_vaddr.get(LE))?;
        let left = segment.p_filesz.get(LE).checked_sub(distance).filter(|&left| left > 0)?;
        Some((segment.p_offset.get(LE).checked_add(distance)?, left))
    })
}

/// `.dynstr`, `.dynsym` and then `.eh_frame`, as far as they can be found.
pub(crate) fn implied_sections<'a>(segments: &[Segment], data: impl ReadRef<'a>) -> Vec<Implied> {
    let find = |kind| segments.iter().find(|segment| segment.p_type.get(LE) == kind);
    let section = |name, address, size: u64| {
        let (offset, left) = locate(segments, address)?;
        Some(Implied { name, address, offset, size: size.min(left) })
    };
    let symbols = || {
        let dynamic = find(elf::PT_DYNAMIC)?;
        let bytes = data.read_bytes_at(dynamic.p_offset.get(LE), dynamic.p_filesz.get(LE)).ok()?;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        let value = |tag| words.chunks_exact(2).find(|it| it[0] == tag).map(|it| it[1]);
        let start = value(DT_SYMTAB)?;
        let end = NEIGHBOURS.into_iter().filter_map(value).filter(|&it| it > start).min()?;
        let whole_symbols = (end - start) - (end - start) % size_of::<elf::Sym64<LE>>() as u64;
        Some([
            section(".dynstr", value(DT_STRTAB)?, value(DT_STRSZ)?)?,
            section(".dynsym", start, whole_symbols)?,
        ])
    };
    let unwind_tables = || {
        let index = find(elf::PT_GNU_EH_FRAME)?;
        // Linkers give the address as four bytes, relative to their own place.
        let &[1, 0x1b, _, _, a, b, c, d] = data.read_bytes_at(index.p_offset.get(LE), 8).ok()?
        else {
            return None;
        };
        let distance = i64::from(i32::from_le_bytes([a, b, c, d])) + 4;
        section(".eh_frame", index.p_vaddr.get(LE).wrapping_add_signed(distance), u64::MAX)
    };
    symbols().into_iter().flatten().chain(unwind_tables()).collect()
}

/// A file with no table of sections, made from the object whose header is at `start` in `memory`.
pub(crate) fn rebuild(memory: &File, start: u64) -> Option<Vec<u8>> {
    let mut first_page = [0; softstep_arch::page::MIN_BYTES];
    memory.read_exact_at(&mut first_page, start).ok()?;
    let header = FileHeader64::<LE>::parse(&first_page[..]).ok()?;
    let segments = header.program_headers(LE, &first_page[..]).ok()?;
    let first = segments.iter().find(|it| it.p_type.get(LE) == elf::PT_LOAD)?;
    let bias = start.wrapping_sub(first.p_vaddr.get(LE));
    let mut file = Vec::new();
    for segment in segments {
        let kind = segment.p_type.get(LE);
        let is_constant = kind == elf::PT_LOAD && !segment.p_flags.get(LE).contains(elf::PF_W);
        if !is_constant && kind != elf::PT_DYNAMIC {
            continue;
        }
        let offset = segment.p_offset.get(LE);
        let end = offset.checked_add(segment.p_filesz.get(LE)).filter(|&end| end <= MAX_BYTES)?;
        file.resize(file.len().max(end as usize), 0);
        let bytes = &mut file[offset as usize..end as usize];
        memory.read_exact_at(bytes, segment.p_vaddr.get(LE).wrapping_add(bias)).ok()?;
        // glibc has added the bias to some of the addresses there.
        for entry in bytes.as_chunks_mut::<16>().0.iter_mut().filter(|_| !is_constant) {
            let value = entry.last_chunk_mut()?;
            let in_file = u64::from_le_bytes(*value).checked_sub(bias);
            if let Some(address) = in_file.filter(|&it| locate(segments, it).is_some()) {
                *value = address.to_le_bytes();
            }
        }
    }
    // The offset of the table of sections.
    file.get_mut(40..48)?.fill(0);
    Some(file)
}
