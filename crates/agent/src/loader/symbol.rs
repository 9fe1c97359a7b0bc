//! Finds symbols in the objects that were loaded at start-up. Unlike `dlsym` this is safe in a
//! signal handler, in a forked child and inside `malloc`, so each is looked up on first use.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::Elf64_Sym;

use super::{LinkMap, permanent, rebinding};

const HASH: u64 = 4;
const STRING_TABLE: u64 = 5;
const SYMBOL_TABLE: u64 = 6;
const GNU_HASH: u64 = 0x6fff_fef5;
const VERSIONS: u64 = 0x6fff_fff0;
/// The start and the size of the relocations for calls, and of the others.
const RELOCATIONS: [(u64, u64); 2] = [(23, 2), (7, 8)];
/// Marks a version that only old programs get.
const HIDDEN_VERSION: u16 = 0x8000;

const NOT_LOOKED_UP: usize = 0;
const MISSING: usize = 1;

#[derive(Clone, Copy)]
enum Scope {
    Next,
    Vdso,
}

/// A symbol whose address is remembered.
pub struct Symbol {
    name: &'static str,
    scope: Scope,
    address: AtomicUsize,
}

impl Symbol {
    /// The definition that follows the agent's own, or failing that any other.
    pub const fn next(name: &'static str) -> Self {
        Self { name, scope: Scope::Next, address: AtomicUsize::new(NOT_LOOKED_UP) }
    }

    pub const fn in_vdso(name: &'static str) -> Self {
        Self { name, scope: Scope::Vdso, address: AtomicUsize::new(NOT_LOOKED_UP) }
    }

    #[inline]
    pub fn address(&self) -> Option<usize> {
        let address = match self.address.load(Relaxed) {
            NOT_LOOKED_UP => self.look_up(),
            known => known,
        };
        (address != MISSING).then_some(address)
    }

    #[cold]
    fn look_up(&self) -> usize {
        let found = match self.scope {
            Scope::Next => {
                next_definition(self.name).map(|(_, address)| rebinding::original(address))
            }
            Scope::Vdso => {
                permanent().find(|entry| entry.is_vdso()).and_then(|it| it.symbol(self.name))
            }
        };
        let address = found.unwrap_or(MISSING);
        self.address.store(address, Relaxed);
        address
    }
}

/// The object that defines a symbol after the agent, or failing that before it; and the address.
pub fn next_definition(name: &str) -> Option<(&'static LinkMap, usize)> {
    let before = permanent().take_while(|entry| !entry.is_agent());
    let after = permanent().skip_while(|entry| !entry.is_agent()).skip(1);
    after.chain(before).find_map(|entry| Some((entry, entry.symbol(name)?)))
}

/// Whether the [`next_definition`] is libc's own, and not another library's wrapper.
pub fn is_next_in_libc(name: &str) -> bool {
    next_definition(name).is_some_and(|(owner, _)| owner.is_part_of_libc())
}

impl LinkMap {
    /// The value of an entry of the dynamic section.
    pub fn value(&self, wanted: u64) -> Option<u64> {
        if self.dynamic.is_null() {
            return None;
        }
        // SAFETY: a dynamic section is a run of pairs that ends with a zero tag.
        let entries = (0..).map(|index| unsafe { *self.dynamic.add(index) });
        let mut entries = entries.take_while(|&[tag, _]| tag != 0);
        entries.find(|&[tag, _]| tag == wanted).map(|[_, value]| value)
    }

    /// One of the tables that the dynamic section points to.
    pub fn table<T>(&self, wanted: u64) -> Option<*const T> {
        let address = self.value(wanted)?;
        // glibc relocates these entries where it can write them; musl never does. An object may be
        // linked at any address, but its tables lie near its dynamic section.
        let choices = [address, address.wrapping_add(self.bias)];
        choices.into_iter().min_by_key(|at| at.abs_diff(self.dynamic())).map(|at| at as *const T)
    }

    /// The address of the word through which this object calls another's function.
    pub fn import_slot(&self, name: &str) -> Option<usize> {
        let symbols = self.table::<Elf64_Sym>(SYMBOL_TABLE)?;
        let strings = self.table::<c_char>(STRING_TABLE)?;
        RELOCATIONS.into_iter().find_map(|(start, bytes)| {
            let (start, bytes) = (self.table::<[u64; 3]>(start)?, self.value(bytes)? as usize);
            // SAFETY: the loader has used these same tables.
            unsafe {
                let relocations = core::slice::from_raw_parts(start, bytes / size_of::<[u64; 3]>());
                let [offset, ..] = relocations.iter().find(|&&[_, about, _]| {
                    let symbol = *symbols.add((about >> 32) as usize);
                    CStr::from_ptr(strings.add(symbol.st_name as usize)).to_bytes()
                        == name.as_bytes()
                })?;
                Some(self.bias.wrapping_add(*offset) as usize)
            }
        })
    }

    /// The address of the default version of a symbol that this object defines.
    pub fn symbol(&self, name: &str) -> Option<usize> {
        let (symbol, _) = self.definitions(name).find(|&(_, is_default)| is_default)?;
        // SAFETY: it is an entry of the object's own table.
        Some(self.bias.wrapping_add(unsafe { (*symbol).st_value }) as usize)
    }

    /// The entries that define a symbol here, each with whether it is the default version.
    pub(super) fn definitions(&self, name: &str) -> impl Iterator<Item = (*const Elf64_Sym, bool)> {
        let table = self.table(GNU_HASH);
        // SAFETY: the dynamic section says that such a table is there.
        let hashed = table.into_iter().flat_map(|table| unsafe { gnu_chain(table, name) });
        // Few objects have only the old table, so its count of symbols is all that is used.
        let old_table = table.is_none().then(|| self.table::<u32>(HASH)).flatten();
        // SAFETY: that count is its second word.
        let all = 0..old_table.map_or(0, |table| unsafe { *table.add(1) });
        // Most look-ups miss, and then never get this far.
        hashed.chain(all).filter_map(move |index| {
            let (symbol, found) = self.symbol_at(index)?;
            let versions = self.table::<u16>(VERSIONS);
            // SAFETY: the index is from the object's own hash table, which the loader trusts too.
            let version = versions.map_or(0, |versions| unsafe { *versions.add(index as usize) });
            (found == name.as_bytes()).then_some((symbol, version & HIDDEN_VERSION == 0))
        })
    }

    /// The entry at an index from the object's hash table, and its name, if it is a definition.
    fn symbol_at(&self, index: u32) -> Option<(*const Elf64_Sym, &[u8])> {
        let symbols = self.table::<Elf64_Sym>(SYMBOL_TABLE)?;
        let strings = self.table::<c_char>(STRING_TABLE)?;
        // SAFETY: the loader trusts that index too.
        unsafe {
            let symbol = symbols.add(index as usize);
            let name = CStr::from_ptr(strings.add((*symbol).st_name as usize)).to_bytes();
            ((*symbol).st_shndx != 0).then_some((symbol, name))
        }
    }

    /// The names of the symbols that an object with a `DT_GNU_HASH` table defines.
    pub(super) fn exports(&self) -> impl Iterator<Item = &str> {
        // SAFETY: the dynamic section says that such a table is there, and it has these buckets.
        let indices = self.table::<u32>(GNU_HASH).into_iter().flat_map(|table| unsafe {
            (0..*table).flat_map(move |bucket| gnu_bucket(table, bucket))
        });
        indices.filter_map(|(index, _)| str::from_utf8(self.symbol_at(index)?.1).ok())
    }
}

/// The indices of the symbols whose hash is that of `name`.
///
/// # Safety
/// `table` must be a `DT_GNU_HASH` table that stays mapped.
unsafe fn gnu_chain(table: *const u32, name: &str) -> impl Iterator<Item = u32> {
    let hash =
        name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: as the caller promises. The table's first word counts its buckets.
    let chain = unsafe { hash.checked_rem(*table).map(|bucket| gnu_bucket(table, bucket)) };
    let chain = chain.into_iter().flatten();
    chain.filter(move |&(_, link)| link | 1 == hash | 1).map(|(index, _)| index)
}

/// The index of each symbol in a bucket, with its hash, whose lowest bit marks the last.
///
/// # Safety
/// `table` must be a `DT_GNU_HASH` table that stays mapped, and have that bucket.
unsafe fn gnu_bucket(table: *const u32, bucket: u32) -> impl Iterator<Item = (u32, u32)> {
    // SAFETY: every index below is one that the table's own header and links lead to.
    let word = move |index: u32| unsafe { *table.add(index as usize) };
    let (bucket_count, first_symbol) = (word(0), word(1));
    let buckets = 4 + 2 * word(2);
    let link = move |symbol: u32| word(buckets + bucket_count + symbol - first_symbol);
    let start = Some(word(buckets + bucket)).filter(|&symbol| symbol >= first_symbol.max(1));
    core::iter::successors(start, move |&symbol| (link(symbol) & 1 == 0).then_some(symbol + 1))
        .map(move |symbol| (symbol, link(symbol)))
}
