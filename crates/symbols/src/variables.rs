//! The names of variables, for the locks that lie in them.

use object::{LittleEndian as LE, elf};

use crate::demangle::demangle;
use crate::elf::Elf;
use crate::symbol_table::RawTable;

/// The variables of a binary and its debug file, by address.
pub(crate) struct Variables {
    tables: Vec<RawTable>,
    /// Each one's start, size, table and name.
    symbols: Vec<(u64, u64, usize, u32)>,
}

impl Variables {
    pub fn read<'a>(files: impl Iterator<Item = &'a Elf>) -> Self {
        let both = |elf| [".symtab", ".dynsym"].map(|name| RawTable::read(elf, name));
        let tables = Vec::from_iter(files.flat_map(both).flatten());
        let mut symbols = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            let variables = table.symbols().iter().filter(|it| it.st_type() == elf::STT_OBJECT);
            symbols
                .extend(variables.map(|it| {
                    (it.st_value.get(LE), it.st_size.get(LE), index, it.st_name.get(LE))
                }));
        }
        symbols.sort_unstable();
        Self { tables, symbols }
    }

    /// Such as `table_lock`, or `cache+0x40` for a part of one.
    pub fn name_at(&self, address: u64) -> Option<String> {
        let before = self.symbols.partition_point(|&(start, ..)| start <= address);
        let &(start, size, table, name) = self.symbols[..before].last()?;
        let offset = Some(address - start).filter(|&offset| offset < size)?;
        let symbol = self.tables[table].name(name);
        // GCC numbers a function's static variables: `lock.0`.
        let numbered = symbol.rsplit_once('.').filter(|(_, end)| end.parse::<u32>().is_ok());
        let name =
            demangle(&symbol).unwrap_or_else(|| numbered.map_or(&*symbol, |(name, _)| name).into());
        Some(if offset == 0 { name } else { format!("{name}+{offset:#x}") })
    }
}
