//! Names that only the machine code tells: PLT stubs, and the bodies of the vDSO's functions.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{self, Rela64};

use crate::elf::{Elf, Section};
use crate::symbol_table::{RawTable, SymbolTable};

const PLT_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

/// The procedure linkage tables of a binary.
pub(crate) struct Plt<'a> {
    sections: Vec<(&'a Section, Vec<u8>)>,
    imports: RawTable,
    lazy_relocations: Vec<Rela64<LE>>,
    by_slot: HashMap<u64, Rela64<LE>>,
}

impl<'a> Plt<'a> {
    /// Reads the tables, if any of the addresses lies in one.
    pub fn read(elf: &'a Elf, addresses: &[u64]) -> Option<Self> {
        let sections: Vec<_> = PLT_SECTIONS
            .iter()
            .filter_map(|name| elf.section(name))
            .filter(|section| addresses.iter().any(|&address| section.contains(address)))
            .filter_map(|section| Some((section, elf.read(section)?)))
            .collect();
        if sections.is_empty() {
            return None;
        }
        let relocations = |name| -> Vec<Rela64<LE>> {
            object::slice_from_all_bytes(&elf.read_named(name)).unwrap_or_default().to_vec()
        };
        let lazy_relocations = relocations(".rela.plt");
        let by_slot = relocations(".rela.dyn")
            .iter()
            .chain(&lazy_relocations)
            .filter(|relocation| relocation.r_type(LE, false) != elf::R_X86_64_RELATIVE)
            .map(|relocation| (relocation.r_offset.get(LE), *relocation))
            .collect();
        let imports = RawTable::read(elf, ".dynsym").unwrap_or_default();
        Some(Self { sections, imports, lazy_relocations, by_slot })
    }

    /// The symbol that the stub at this address leads to.
    pub fn target(&self, address: u64, symbols: &SymbolTable) -> Option<String> {
        let (section, code) =
            self.sections.iter().find(|(section, _)| section.contains(address))?;
        // Short stubs are a jump and a two-byte `nop`; not every linker states their size.
        let short = section.entry_size == 8 || code.get(6..8) == Some(&[0x66, 0x90]);
        let size = if short { 8 } else { 16 };
        let offset = (address - section.address) as usize / size * size;
        let stub = code.get(offset..)?.get(..size)?;
        let end_of =
            |rest: &[u8]| section.address.wrapping_add((offset + size - rest.len()) as u64);

        let relocation = match stub.strip_prefix(ENDBR64).unwrap_or(stub) {
            // push [GOT+8], which all lazy stubs go on to
            [0xff, 0x35, ..] => return Some("_dl_runtime_resolve".to_owned()),
            // push index; mov r11d, index
            [0x68, a, b, c, d, ..] | [0x41, 0xbb, a, b, c, d, ..] => {
                self.lazy_relocations.get(u32::from_le_bytes([*a, *b, *c, *d]) as usize)?
            }
            // jmp [slot], with or without `bnd`
            [0xff, 0x25, a, b, c, d, rest @ ..] | [0xf2, 0xff, 0x25, a, b, c, d, rest @ ..] => {
                let distance = i32::from_le_bytes([*a, *b, *c, *d]);
                self.by_slot.get(&end_of(rest).wrapping_add_signed(distance.into()))?
            }
            _ => return None,
        };
        if relocation.r_type(LE, false) == elf::R_X86_64_IRELATIVE {
            return symbols.name_at(relocation.r_addend.get(LE) as u64);
        }
        let symbol = self.imports.symbols().get(relocation.r_sym(LE, false) as usize)?;
        Some(self.imports.name(symbol.st_name.get(LE)).into_owned()).filter(|name| !name.is_empty())
    }
}

/// For each symbol that is nothing but a jump: where it leads, and where the symbol starts.
pub(crate) fn jump_targets(elf: &Elf, symbols: &SymbolTable) -> Vec<(u64, u64)> {
    let Some(text) = elf.section(".text") else {
        return Vec::new();
    };
    let code = elf.read(text).unwrap_or_default();
    let target = |range: std::ops::Range<u64>| {
        let offset = |address: u64| address.checked_sub(text.address).map(|offset| offset as usize);
        let body = code.get(offset(range.start)?..offset(range.end)?)?;
        let distance = match *body.strip_prefix(ENDBR64).unwrap_or(body) {
            [0xe9, a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
            [0xeb, near] => (near as i8).into(),
            _ => return None,
        };
        Some((range.end.wrapping_add_signed(distance.into()), range.start))
    };
    symbols.ranges().filter_map(target).collect()
}
