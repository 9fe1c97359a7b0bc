//! Reads variables whose pointers a position-independent file leaves for the loader to fill in.

use std::collections::HashMap;
use std::fs::File;

use object::LittleEndian as LE;
use object::elf::Rela64;
use softstep_arch::elf::RELATIVE_RELOCATION;

use crate::elf::Elf;
use crate::symbol_table::RawTable;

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

/// What an entry of the global offset table points to.
pub(crate) enum Pointee {
    Address(u64),
    /// The symbol of this name, in whichever module defines it.
    Import(String),
}

/// A file's global offset table. Other pointers are left out, since the program may change them.
pub(crate) struct Pointers<'a> {
    elf: &'a Elf,
    imports: RawTable,
    relocations: HashMap<u64, Rela64<LE>>,
}

impl<'a> Pointers<'a> {
    pub fn read(elf: &'a Elf) -> Self {
        let mut relocations = HashMap::new();
        for table in [".rela.dyn", ".rela.plt"].map(|name| elf.read_named(name)) {
            let table: &[Rela64<LE>] = object::slice_from_all_bytes(&table).unwrap_or_default();
            relocations.extend(table.iter().map(|it| (it.r_offset.get(LE), *it)));
        }
        Self { elf, imports: RawTable::read(elf, ".dynsym").unwrap_or_default(), relocations }
    }

    pub fn at(&self, slot: u64) -> Option<Pointee> {
        let mut tables = [".got", ".got.plt"].into_iter().filter_map(|it| self.elf.section(it));
        tables.find(|table| table.contains(slot))?;
        let Some(relocation) = self.relocations.get(&slot) else {
            let stored = self.elf.read_at(slot..slot.checked_add(8)?)?.try_into().ok()?;
            return Some(u64::from_le_bytes(stored)).filter(|&it| it != 0).map(Pointee::Address);
        };
        Some(match relocation.r_sym(LE, false) as usize {
            0 => Pointee::Address(relocation.r_addend.get(LE).cast_unsigned()),
            index => {
                let symbol = self.imports.symbols().get(index)?;
                Pointee::Import(self.imports.name(symbol.st_name.get(LE)).into_owned())
            }
        })
    }
}
