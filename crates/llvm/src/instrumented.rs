//! What the file of an instrumented program or library says about its counters.

use std::fs::File;
use std::io::Read;
use std::ops::Range;

use flate2::read::ZlibDecoder;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::bytes::Bytes;
use crate::counts::name_hash;
use crate::version::Kind;

/// The most that one section, or all the names together, may hold.
const MAX_BYTES: u64 = 1 << 31;
/// zlib packs no tighter than this.
const MAX_RATIO: u64 = 1032;

type Elf<'a, R> = ElfFile64<'a, LittleEndian, R>;

/// An ELF file with LLVM's counters in it. Ranges are of its virtual addresses.
pub struct Instrumented {
    pub(crate) version: u32,
    pub(crate) kind: Kind,
    pub(crate) names: FxHashMap<u64, Vec<u8>>,
    pub(crate) records: Range<u64>,
    pub(crate) counters: Range<u64>,
    pub(crate) list_heads: Range<u64>,
    pub(crate) nodes: Range<u64>,
    pub(crate) has_bitmaps: bool,
    /// The major version of the newest clang that has left its version in the file.
    pub(crate) clang: Option<u32>,
}

impl Instrumented {
    /// Reads only the parts of `file` that it needs.
    pub fn read(file: &File) -> Result<Self, Error> {
        Self::parse(&ReadCache::new(file))
    }

    /// Reads the bytes of a file.
    pub fn parse<'a>(data: impl ReadRef<'a>) -> Result<Self, Error> {
        let elf = Elf::parse(data).map_err(|_| Error::Damaged("ELF header"))?;
        let range = |name: &str| {
            let Some(section) = elf.section_by_name(name) else { return Ok(0..0) };
            let end = section.address().checked_add(section.size());
            let end = end.filter(|_| section.size() <= MAX_BYTES);
            Ok(section.address()..end.ok_or(Error::Damaged("section table"))?)
        };
        let names = elf.section_by_name("__llvm_prf_names");
        let names = names.ok_or(Error::Unsupported("profile correlation"))?;
        let word = version_by_symbol(&elf).or_else(|| version_by_code(&elf));
        let (version, kind) =
            Kind::split(word.ok_or(Error::NoVersion)?).map_err(Error::Unsupported)?;
        if !(8..=10).contains(&version) {
            return Err(Error::RawVersion(version));
        }
        Ok(Self {
            version,
            kind,
            names: names
                .data()
                .ok()
                .and_then(read_names)
                .ok_or(Error::Damaged("function names"))?,
            records: range("__llvm_prf_data")?,
            counters: range("__llvm_prf_cnts")?,
            list_heads: range("__llvm_prf_vals")?,
            nodes: range("__llvm_prf_vnds")?,
            has_bitmaps: !range("__llvm_prf_bits")?.is_empty(),
            clang: newest_clang(&elf),
        })
    }
}

fn newest_clang<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<u32> {
    let comments = String::from_utf8_lossy(elf.section_by_name(".comment")?.data().ok()?);
    let versions = comments.split("clang version ").skip(1);
    versions.filter_map(|version| version.split('.').next()?.parse().ok()).max()
}

fn word_at<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>, address: u64) -> Option<u64> {
    Bytes(elf.sections().find_map(|section| section.data_range(address, 8).ok()?)?).u64()
}

fn version_by_symbol<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<u64> {
    let symbols = elf.symbols().chain(elf.dynamic_symbols());
    // Looking at a name costs a read, so few are looked at.
    let mut words = symbols.filter(|symbol| symbol.size() == 8 && symbol.is_definition());
    let symbol = words.find(|symbol| symbol.name() == Ok("__llvm_profile_raw_version"))?;
    word_at(elf, symbol.address())
}

/// In a stripped file: the word that the runtime's `__llvm_profile_get_version` returns.
fn version_by_code<'a, R: ReadRef<'a>>(elf: &Elf<'a, R>) -> Option<u64> {
    let text = elf.section_by_name(".text")?;
    let code = text.data().ok()?;
    let loaded = crate::arch::returned_variables(code, text.address());
    let words = loaded.filter_map(|address| word_at(elf, address));
    let mut words: Vec<u64> = words.filter(|&word| Kind::is_plausible(word)).collect();
    // A program's own variable may hold a small number, but hardly one with flags above it.
    if words.iter().any(|&word| word >> 32 != 0) {
        words.retain(|&word| word >> 32 != 0);
    }
    words.dedup();
    (words.len() == 1).then(|| words[0])
}

/// The section is a run of chunks, each perhaps compressed, of names that the byte 1 separates.
fn read_names(section: &[u8]) -> Option<FxHashMap<u64, Vec<u8>>> {
    let (mut bytes, mut names, mut room) = (Bytes(section), FxHashMap::default(), MAX_BYTES);
    while let Some(start) = bytes.0.iter().position(|&byte| byte != 0) {
        bytes.take(start as u64)?;
        let (length, packed) = (bytes.uleb()?, bytes.uleb()?);
        room = room.checked_sub(length)?;
        let mut text = Vec::new();
        if packed == 0 {
            text.extend(bytes.take(length)?);
        } else {
            let limit = length.min(packed.saturating_mul(MAX_RATIO));
            ZlibDecoder::new(bytes.take(packed)?).take(limit).read_to_end(&mut text).ok()?;
        }
        names.extend(text.split(|&byte| byte == 1).map(|name| (name_hash(name), name.to_vec())));
    }
    Some(names)
}
