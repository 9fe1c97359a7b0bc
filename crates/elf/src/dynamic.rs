//! A loaded object's dynamic section: the symbols that it defines, and those that it imports.

use crate::bytes::field;
use crate::memory::{Fields, Memory};

/// The tag of an entry that names a library to load.
pub const NEEDED: u64 = 1;
/// The tag of the entry that locates the names.
pub const STRING_TABLE: u64 = 5;
const HASH: u64 = 4;
const SYMBOL_TABLE: u64 = 6;
const GNU_HASH: u64 = 0x6fff_fef5;
const VERSIONS: u64 = 0x6fff_fff0;
const RELATIVE_COUNT: u64 = 0x6fff_fff9;
/// The tags for the start and the size of the relocations: those for calls, and then the others.
const RELOCATIONS: [(u64, u64); 2] = [(23, 2), (7, 8)];

const ENTRY_BYTES: u64 = 16;
const SYMBOL_BYTES: u64 = 24;
const RELOCATION_BYTES: u64 = 24;
/// Marks a version that only programs linked against an older release get.
const HIDDEN_VERSION: u64 = 0x8000;
/// No real dynamic section or hash chain is longer. A damaged one could have no end.
const MAX_ENTRIES: u64 = 4096;

/// The tags and values in the bytes of a dynamic section.
pub fn dynamic_entries(section: &[u8]) -> impl Iterator<Item = (u64, u64)> + Clone {
    let entries = section.chunks_exact(ENTRY_BYTES as usize);
    entries
        .map_while(|entry| Some((field(entry, 0, 8).filter(|&tag| tag != 0)?, field(entry, 8, 8)?)))
}

/// One version of a symbol that an object defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Definition {
    /// The symbol's address. For an indirect function (`STT_GNU_IFUNC`) it is the resolver's.
    pub address: u64,
    /// The address of the word, in the symbol table, that holds the symbol's value.
    pub value_place: u64,
    /// Whether a program that is linked today would get this version.
    pub is_default: bool,
}

/// The dynamic section of an object that is loaded in `memory`.
pub struct Dynamic<'a, M> {
    memory: &'a M,
    bias: u64,
    address: u64,
}

impl<M> Clone for Dynamic<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Dynamic<'_, M> {}

impl<'a, M: Memory> Dynamic<'a, M> {
    /// The section at `address`, of an object to whose virtual addresses `bias` was added. An
    /// address of 0 stands for an empty section.
    pub fn new(memory: &'a M, bias: u64, address: u64) -> Self {
        Self { memory, bias, address }
    }

    /// The value of the first entry that has this tag.
    pub fn value(self, tag: u64) -> Option<u64> {
        let start = Some(self.address).filter(|&address| address != 0)?;
        let tags = (0..MAX_ENTRIES).map_while(|index| self.memory.at(start, index * ENTRY_BYTES));
        let index = tags.take_while(|&found| found != 0).position(|found| found == tag)?;
        self.memory.at(start, index as u64 * ENTRY_BYTES + 8)
    }

    /// The address of the table that an entry points to.
    fn table(self, tag: u64) -> Option<u64> {
        let value = self.value(tag)?;
        // glibc relocates these entries where it can write them; musl never does. An object may be
        // linked at any address, but its tables lie near its dynamic section.
        [value, value.wrapping_add(self.bias)]
            .into_iter()
            .min_by_key(|at| at.abs_diff(self.address))
    }

    /// The address of the default version of a symbol that the object defines.
    pub fn symbol(self, name: &str) -> Option<u64> {
        self.definitions(name).find(|found| found.is_default).map(|found| found.address)
    }

    /// Every version of a symbol that the object defines.
    pub fn definitions(self, name: &str) -> impl Iterator<Item = Definition> + Clone {
        let gnu_table = self.table(GNU_HASH);
        let old_table = if gnu_table.is_none() { self.table(HASH) } else { None };
        let gnu = gnu_table.and_then(|table| GnuHash::read(self.memory, table)?.candidates(name));
        let old = old_table.and_then(|table| system_v_candidates(self.memory, table, name));
        // Most look-ups have no candidate, and so never find the other tables.
        gnu.into_iter().flatten().chain(old.into_iter().flatten()).filter_map(move |index| {
            let symbol = self.symbols()?.get(index).filter(|symbol| symbol.is_defined)?;
            let version = match self.table(VERSIONS) {
                Some(versions) => self.memory.part_at(versions, 2 * index)?,
                None => 0,
            };
            self.is_text_at(symbol.name, name).then_some(Definition {
                address: self.memory.word(symbol.value_place)?.wrapping_add(self.bias),
                value_place: symbol.value_place,
                is_default: version & HIDDEN_VERSION == 0,
            })
        })
    }

    /// The addresses of the names of all symbols that the object defines, if it has a GNU hash table.
    pub fn defined_names(self) -> impl Iterator<Item = u64> + Clone {
        let table = self.table(GNU_HASH).and_then(|table| GnuHash::read(self.memory, table));
        table.zip(self.symbols()).into_iter().flat_map(|(table, symbols)| {
            let indices = (0..table.bucket_count).flat_map(move |bucket| table.bucket(bucket));
            let found = indices.filter_map(move |(index, _)| symbols.get(index));
            found.filter(|symbol| symbol.is_defined).map(|symbol| symbol.name)
        })
    }

    /// The address of the word through which the object calls a function of another.
    pub fn import_slot(self, name: &str) -> Option<u64> {
        let symbols = self.symbols()?;
        RELOCATIONS.into_iter().find_map(|(start, bytes)| {
            let (start, count) = (self.table(start)?, self.value(bytes)? / RELOCATION_BYTES);
            let word = |index, offset| self.memory.at(start, index * RELOCATION_BYTES + offset);
            let index = (0..count).map_while(|index| word(index, 8)).position(|info| {
                symbols.get(info >> 32).is_some_and(|symbol| self.is_text_at(symbol.name, name))
            })?;
            Some(word(index as u64, 0)?.wrapping_add(self.bias))
        })
    }

    /// The address of each word that the loader fills from a symbol.
    pub fn bound_words(self) -> impl Iterator<Item = u64> {
        // The relocations that only add the bias come first, and are most of a large library's.
        let skipped = [0, self.value(RELATIVE_COUNT).unwrap_or(0)];
        RELOCATIONS.into_iter().zip(skipped).flat_map(move |((start, bytes), skipped)| {
            let (start, bytes) = self.table(start).zip(self.value(bytes)).unwrap_or_default();
            let word =
                move |index, offset| self.memory.at(start, index * RELOCATION_BYTES + offset);
            let entries = (skipped..bytes / RELOCATION_BYTES)
                .map_while(move |index| word(index, 0).zip(word(index, 8)));
            entries
                .filter(|(_, info)| info >> 32 != 0)
                .map(move |(place, _)| place.wrapping_add(self.bias))
        })
    }

    fn symbols(self) -> Option<Symbols<'a, M>> {
        let (table, strings) = (self.table(SYMBOL_TABLE)?, self.table(STRING_TABLE)?);
        Some(Symbols { memory: self.memory, table, strings })
    }

    fn is_text_at(self, address: u64, text: &str) -> bool {
        self.memory.bytes(address, text.len() as u64 + 1).eq(text.bytes().chain([0]))
    }
}

struct Symbol {
    /// The address of its name.
    name: u64,
    value_place: u64,
    is_defined: bool,
}

struct Symbols<'a, M> {
    memory: &'a M,
    table: u64,
    strings: u64,
}

impl<M> Clone for Symbols<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Symbols<'_, M> {}

impl<M: Memory> Symbols<'_, M> {
    fn get(&self, index: u64) -> Option<Symbol> {
        let entry = self.table.checked_add(index * SYMBOL_BYTES)?;
        // `st_name` is the low half of the first word, and `st_shndx` its top quarter.
        let head = self.memory.word(entry)?;
        Some(Symbol {
            name: self.strings.checked_add(head & 0xffff_ffff)?,
            value_place: entry.checked_add(8)?,
            is_defined: head >> 48 != 0,
        })
    }
}

/// A `DT_GNU_HASH` table.
struct GnuHash<'a, M> {
    memory: &'a M,
    bucket_count: u64,
    /// The index of the first symbol that has a hash.
    first_symbol: u64,
    /// The address of the Bloom filter, its length in words, and the shift for its second bit.
    filter: u64,
    filter_words: u64,
    filter_shift: u32,
    /// The address of the buckets. The symbols' hashes follow them.
    buckets: u64,
}

impl<M> Clone for GnuHash<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for GnuHash<'_, M> {}

impl<'a, M: Memory> GnuHash<'a, M> {
    fn read(memory: &'a M, table: u64) -> Option<Self> {
        let header = |index: u64| memory.u32_at(table, 4 * index).map(u64::from);
        let (bucket_count, first_symbol, filter_words) = (header(0)?, header(1)?, header(2)?);
        let (filter, filter_shift) = (table.checked_add(16)?, header(3)? as u32);
        let buckets = filter.checked_add(8 * filter_words)?;
        Some(Self {
            memory,
            bucket_count,
            first_symbol,
            filter,
            filter_words,
            filter_shift,
            buckets,
        })
    }

    /// The index of each symbol in a bucket, with its hash, whose lowest bit marks the last.
    fn bucket(self, bucket: u64) -> impl Iterator<Item = (u64, u32)> + Clone {
        let word = move |index: u64| self.memory.u32_at(self.buckets, 4 * index);
        let with_hash = move |symbol: u64| {
            Some((symbol, word(self.bucket_count + symbol.checked_sub(self.first_symbol)?)?))
        };
        let first = word(bucket).filter(|&first| first != 0).and_then(|it| with_hash(it.into()));
        let next =
            move |&(symbol, hash): &(u64, u32)| (hash & 1 == 0).then(|| with_hash(symbol + 1))?;
        core::iter::successors(first, next).take(MAX_ENTRIES as usize)
    }

    /// The indices of the symbols whose hash is that of `name`.
    fn candidates(self, name: &str) -> Option<impl Iterator<Item = u64> + Clone + use<'a, M>> {
        let hash = name
            .bytes()
            .fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        // The filter's length is a power of two.
        let word = u64::from(hash / 64) & self.filter_words.checked_sub(1)?;
        let bits = 1 << (hash % 64) | 1 << (hash.wrapping_shr(self.filter_shift) % 64);
        if self.memory.at(self.filter, 8 * word)? & bits != bits {
            return None;
        }
        let symbols = self.bucket(u64::from(hash).checked_rem(self.bucket_count)?);
        Some(symbols.filter(move |&(_, found)| found | 1 == hash | 1).map(|(index, _)| index))
    }
}

/// The indices of the symbols in the bucket for `name`, in a `DT_HASH` table.
fn system_v_candidates<'a, M: Memory>(
    memory: &'a M,
    table: u64,
    name: &str,
) -> Option<impl Iterator<Item = u64> + Clone + use<'a, M>> {
    let hash = name.bytes().fold(0u32, |hash, byte| {
        let hash = (hash << 4).wrapping_add(byte.into());
        (hash ^ hash >> 24 & 0xf0) & 0x0fff_ffff
    });
    // The table holds two counts, the buckets, and then each symbol's successor.
    let word = move |index: u64| memory.u32_at(table, 4 * index).map(u64::from);
    let bucket_count = word(0)?;
    let first = word(2 + u64::from(hash).checked_rem(bucket_count)?);
    let chain = core::iter::successors(first, move |&symbol| word(2 + bucket_count + symbol));
    Some(chain.take_while(|&symbol| symbol != 0).take(MAX_ENTRIES as usize))
}
