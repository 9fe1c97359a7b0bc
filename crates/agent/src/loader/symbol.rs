//! Finds symbols in the objects that were loaded at start-up. Unlike `dlsym` this is safe in a
//! signal handler, in a forked child and inside `malloc`, so each is looked up on first use.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::Elf64_Sym;

use super::{LinkMap, auxiliary, permanent};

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
        let mut before = permanent().take_while(|entry| !entry.is_agent());
        let mut after = permanent().skip_while(|entry| !entry.is_agent()).skip(1);
        let find = |entry: &LinkMap| entry.symbol(self.name);
        let found = match self.scope {
            Scope::Next => after.find_map(find).or_else(|| before.find_map(find)),
            Scope::Vdso => {
                let vdso = auxiliary(libc::AT_SYSINFO_EHDR);
                permanent().find(|entry| vdso != 0 && entry.bias == vdso).and_then(find)
            }
        };
        let address = found.unwrap_or(MISSING);
        self.address.store(address, Relaxed);
        address
    }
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
        // glibc relocates these entries where it can write them; musl never does.
        Some(if address < self.bias { address + self.bias } else { address } as *const T)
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
        // Most look-ups miss, and then never get this far.
        let address_if_named = |index: u32| {
            let symbols = self.table::<Elf64_Sym>(SYMBOL_TABLE)?;
            let strings = self.table::<c_char>(STRING_TABLE)?;
            let versions = self.table::<u16>(VERSIONS);
            // SAFETY: the index is from the object's own hash table, which the loader trusts too.
            let (symbol, found, version) = unsafe {
                let symbol = *symbols.add(index as usize);
                let version = versions.map_or(0, |versions| *versions.add(index as usize));
                (symbol, CStr::from_ptr(strings.add(symbol.st_name as usize)), version)
            };
            let is_usable = symbol.st_shndx != 0 && version & HIDDEN_VERSION == 0;
            (is_usable && found.to_bytes() == name.as_bytes())
                .then(|| self.bias.wrapping_add(symbol.st_value) as usize)
        };
        match self.table(GNU_HASH) {
            // SAFETY: the dynamic section says that such a table is there.
            Some(table) => unsafe { gnu_chain(table, name) }.find_map(address_if_named),
            // Few objects have only the old table, so its count of symbols is all that is used.
            // SAFETY: that count is its second word.
            None => (0..unsafe { *self.table::<u32>(HASH)?.add(1) }).find_map(address_if_named),
        }
    }
}

/// The indices of the symbols whose hash is that of `name`.
///
/// # Safety
/// `table` must be a `DT_GNU_HASH` table that stays mapped.
unsafe fn gnu_chain(table: *const u32, name: &str) -> impl Iterator<Item = u32> {
    let hash =
        name.bytes().fold(5381u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
    // SAFETY: every index below is one that the table's own header and links lead to.
    let word = move |index: u32| unsafe { *table.add(index as usize) };
    let (bucket_count, first_symbol) = (word(0), word(1));
    let buckets = 4 + 2 * word(2);
    let link = move |symbol: u32| word(buckets + bucket_count + symbol - first_symbol);
    let start = hash.checked_rem(bucket_count).map(|bucket| word(buckets + bucket));
    let start = start.filter(|&symbol| symbol >= first_symbol.max(1));
    core::iter::successors(start, move |&symbol| (link(symbol) & 1 == 0).then_some(symbol + 1))
        .filter(move |&symbol| link(symbol) | 1 == hash | 1)
}
