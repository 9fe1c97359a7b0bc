//! Reads variables whose pointers a position-independent file leaves for the loader to fill in.

use std::fs::File;

use object::LittleEndian as LE;
use object::elf::Rela64;
use softstep_arch::elf::RELATIVE_RELOCATION;

use crate::elf::Elf;

/// The first of these sections that a file has, with its pointers as virtual addresses of the file.
pub fn relocated_section(file: File, names: &[&str]) -> Option<Vec<u8>> {
    read_relocated(&Elf::from_file(file)?, names)
}

pub(crate) fn read_relocated(elf: &Elf, names: &[&str]) -> Option<Vec<u8>> {
    let section = names.iter().find_map(|name| elf.section(name))?;
    let mut bytes = elf.read(section)?;
    for table in [".rela.dyn", ".rela"].map(|name| elf.read_named(name)) {
        let relocations: &[Rela64<LE>] = object::slice_from_all_bytes(&table).unwrap_or_default();
        for relocation in relocations {
            let offset = relocation.r_offset.get(LE).wrapping_sub(section.address) as usize;
            if relocation.r_type(LE, false).0 == RELATIVE_RELOCATION
                && let Some(place) = bytes.get_mut(offset..).and_then(<[u8]>::first_chunk_mut)
            {
                *place = relocation.r_addend.get(LE).to_le_bytes();
            }
        }
    }
    Some(bytes)
}
