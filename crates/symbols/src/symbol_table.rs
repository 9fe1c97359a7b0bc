//! Function names from `.symtab` and `.dynsym`.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};

use crate::demangle::without_suffixes;
use crate::elf::Elf;

/// Longer symbols are cut.
const MAX_SYMBOL_BYTES: usize = 64 << 10;
/// How many symbols before an address are considered, as aliases or as enclosing functions.
const LOOK_BACK: usize = 256;

/// One symbol section with its strings.
#[derive(Default)]
pub(crate) struct RawTable {
    symbols: Vec<u8>,
    strings: Vec<u8>,
}

impl RawTable {
    pub fn read(elf: &Elf, name: &str) -> Option<Self> {
        let section = elf.section(name)?;
        let strings = elf.read(elf.sections.get(section.link)?)?;
        Some(Self { symbols: elf.read(section)?, strings })
    }

    pub fn symbols(&self) -> &[Sym64<LE>] {
        object::slice_from_all_bytes(&self.symbols).unwrap_or_default()
    }

    /// The name at a symbol's `st_name`, without its version.
    pub fn name(&self, offset: u32) -> Cow<'_, str> {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        let rest = &rest[..rest.len().min(MAX_SYMBOL_BYTES)];
        let end = rest.iter().position(|&byte| byte == 0 || byte == b'@');
        String::from_utf8_lossy(&rest[..end.unwrap_or(rest.len())])
    }
}

struct Symbol {
    start: u64,
    size: u64,
    /// Where its section ends, for symbols of a table that lists static functions too.
    section_end: Option<u64>,
    table: usize,
    name_offset: u32,
    local: bool,
}

/// The code symbols of a binary and its debug file, by address.
#[derive(Default)]
pub(crate) struct SymbolTable {
    tables: Vec<RawTable>,
    symbols: Vec<Symbol>,
    /// The vDSO's `__vdso_` names are better than its plain ones, which libc's callers share.
    prefer_underscores: bool,
    /// The address of each name, or `None` where several functions have it.
    by_name: OnceCell<HashMap<String, Option<u64>>>,
}

impl SymbolTable {
    pub fn read<'a>(files: impl Iterator<Item = &'a Elf>, prefer_underscores: bool) -> Self {
        let mut this = Self { prefer_underscores, ..Self::default() };
        for elf in files {
            this.add(elf, ".symtab");
            this.add(elf, ".dynsym");
        }
        this.symbols.sort_unstable_by_key(|symbol| symbol.start);
        this
    }

    fn add(&mut self, elf: &Elf, table_name: &str) {
        let Some(table) = RawTable::read(elf, table_name) else {
            return;
        };
        for symbol in table.symbols() {
            let section =
                symbol.st_shndx.get(LE).index().and_then(|i| elf.sections.get(i as usize));
            let section = section.filter(|section| section.executable);
            let is_defined_function = symbol.st_type() == elf::STT_FUNC
                && symbol.st_value.get(LE) != 0
                && symbol.st_size.get(LE) != 0;
            if section.is_none() && (elf.has_section_table || !is_defined_function) {
                continue;
            }
            let is_code =
                matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE);
            if is_code && symbol.st_name.get(LE) != 0 {
                self.symbols.push(Symbol {
                    start: symbol.st_value.get(LE),
                    size: symbol.st_size.get(LE),
                    section_end: section
                        .filter(|_| table_name == ".symtab")
                        .map(|section| section.address.saturating_add(section.size)),
                    table: self.tables.len(),
                    name_offset: symbol.st_name.get(LE),
                    local: symbol.st_bind() == elf::STB_LOCAL,
                });
            }
        }
        self.tables.push(table);
    }

    /// The start of the innermost symbol whose stated size covers the address.
    pub fn covering(&self, address: u64) -> Option<u64> {
        Some(self.extent_at(address)?.start)
    }

    /// All that this symbol covers.
    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.up_to(address).find(|symbol| address - symbol.start < symbol.size)?;
        Some(symbol.start..symbol.start.saturating_add(symbol.size))
    }

    /// The start of the symbol just before the address, if it states no size, as in much
    /// hand-written assembly, and nothing suggests that another function began in between.
    pub fn open_ended(&self, address: u64, function_start: Option<u64>) -> Option<u64> {
        let start = self.up_to(address).next()?.start;
        let mut aliases = self.aliases(start);
        let reaches = aliases.clone().all(|symbol| symbol.size == 0)
            && match function_start {
                Some(function_start) => function_start <= start,
                None => aliases.any(|symbol| symbol.section_end.is_some_and(|end| address < end)),
            };
        reaches.then_some(start)
    }

    /// The best known name of the function that the code starting here belongs to.
    pub fn name_at(&self, start: u64) -> Option<String> {
        let symbol = self.best_alias(start)?;
        let function = without_suffixes(&symbol);
        // The whole may have a better alias than its piece: `__libc_malloc.cold` is `malloc`.
        let whole = (function.len() < symbol.len()
            && !function.starts_with("_Z")
            && !function.starts_with("_R"))
        .then(|| self.best_alias(self.address_of(function)?))
        .flatten();
        Some(whole.as_deref().map_or(function, without_suffixes).to_owned())
    }

    /// The extent of every symbol.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.symbols.iter().map(|symbol| symbol.start..symbol.start.saturating_add(symbol.size))
    }

    fn best_alias(&self, start: u64) -> Option<Cow<'_, str>> {
        let ranked = self.aliases(start).map(|symbol| {
            let name = self.name_of(symbol);
            let underscores = name.bytes().take_while(|&byte| byte == b'_').count() as isize;
            let obscurity = if self.prefer_underscores { -underscores } else { underscores };
            (symbol.size == 0, symbol.local, obscurity, name.len(), name)
        });
        ranked.min().map(|(.., name)| name).filter(|name| !name.is_empty())
    }

    fn address_of(&self, name: &str) -> Option<u64> {
        let by_name = self.by_name.get_or_init(|| {
            // Only functions with an alias can gain by the look-up.
            let groups = self.symbols.chunk_by(|a, b| a.start == b.start);
            let mut by_name = HashMap::new();
            for symbol in groups.filter(|group| group.len() > 1).flatten() {
                let name = self.name_of(symbol);
                if name.len() <= 256 {
                    let start = Some(symbol.start);
                    let known = by_name.entry(name.into_owned()).or_insert(start);
                    *known = known.filter(|_| *known == start);
                }
            }
            by_name
        });
        *by_name.get(name)?
    }

    fn name_of(&self, symbol: &Symbol) -> Cow<'_, str> {
        self.tables[symbol.table].name(symbol.name_offset)
    }

    fn aliases(&self, start: u64) -> impl Iterator<Item = &Symbol> + Clone {
        self.up_to(start).take_while(move |symbol| symbol.start == start)
    }

    /// The symbols that start at or before the address, nearest first.
    fn up_to(&self, address: u64) -> impl Iterator<Item = &Symbol> + Clone {
        let end = self.symbols.partition_point(|symbol| symbol.start <= address);
        self.symbols[..end].iter().rev().take(LOOK_BACK)
    }
}
