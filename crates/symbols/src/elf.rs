//! The sections of a 64-bit ELF file, read on demand.
//!
//! Sections are copied, never mapped: touching a mapping of a file that was truncated meanwhile
//! would raise `SIGBUS`.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use object::elf::{self, CompressionHeader64, FileHeader64};
use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader};
use object::{CompressedData, CompressionFormat, LittleEndian as LE, ReadCache, ReadRef};
use rustix::fs::OFlags;

use crate::{loaded, regular_file};

/// The largest section that is read, before and after decompression.
const MAX_SECTION_BYTES: u64 = 4 << 30;
/// The most that `.gnu_debugdata` may unpack to.
const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;
/// How much of a file may be read to find its sections and build id.
const MAX_HEADER_BYTES: usize = 64 << 20;

/// Where the bytes of an ELF file are.
#[derive(Clone, Debug)]
pub(crate) enum Source {
    File(Arc<File>),
    Memory(Arc<Vec<u8>>),
}

impl Source {
    fn len(&self) -> io::Result<u64> {
        match self {
            Self::File(file) => Ok(file.metadata()?.len()),
            Self::Memory(bytes) => Ok(bytes.len() as u64),
        }
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read_at(buffer, offset),
            Self::Memory(bytes) => {
                Read::read(&mut bytes.get(offset as usize..).unwrap_or_default(), buffer)
            }
        }
    }

    /// A reader with a position of its own, since threads share the descriptor.
    fn reader(&self, position: u64, allowance: usize) -> Reader<'_> {
        Reader { source: self, position, allowance }
    }
}

struct Reader<'a> {
    source: &'a Source,
    position: u64,
    allowance: usize,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.allowance);
        let count = self.source.read_at(&mut buffer[..wanted], self.position)?;
        self.position += count as u64;
        self.allowance -= count;
        Ok(count)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => self.source.len()?.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

/// One entry of the section table.
#[derive(Debug)]
pub(crate) struct Section {
    name_offset: usize,
    /// Its offset and size in the file, unless it has no bytes there.
    stored: Option<(u64, u64)>,
    compressed: bool,
    pub executable: bool,
    /// Whether it is loaded, and holds variables.
    writable: bool,
    pub address: u64,
    pub size: u64,
    pub link: usize,
    pub entry_size: u64,
}

impl Section {
    pub fn contains(&self, address: u64) -> bool {
        address.checked_sub(self.address).is_some_and(|offset| offset < self.size)
    }
}

/// An ELF file whose headers have been read.
#[derive(Debug)]
pub(crate) struct Elf {
    source: Source,
    section_names: Vec<u8>,
    pub sections: Vec<Section>,
    /// Without one, the sections are the few that the program headers locate.
    pub has_section_table: bool,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
}

impl Elf {
    pub fn open(path: &Path) -> Option<Self> {
        Self::from_file(regular_file::open(path, OFlags::empty()).ok()?)
    }

    pub fn from_file(file: File) -> Option<Self> {
        Self::parse(Source::File(Arc::new(file)))
    }

    pub fn parse(source: Source) -> Option<Self> {
        let data = ReadCache::new(source.reader(0, MAX_HEADER_BYTES));
        let header = FileHeader64::<LE>::parse(&data).ok()?;
        header.endian().ok()?;
        let headers = header.section_headers(LE, &data).unwrap_or_default();
        let mut section_names = header
            .shstrndx(LE, &data)
            .ok()
            .and_then(|index| headers.get(index as usize)?.file_range(LE))
            .and_then(|(offset, size)| data.read_bytes_at(offset, size).ok())
            .unwrap_or_default()
            .to_vec();

        // A debug file's segments may point at nothing, and a program may have no sections.
        let in_sections = headers.iter().map(|section| section.notes(LE, &data));
        let segments = header.program_headers(LE, &data).unwrap_or_default();
        let in_segments = segments.iter().map(|segment| segment.notes(LE, &data));
        let build_id = in_sections
            .chain(in_segments)
            .filter_map(|notes| notes.ok()?)
            .take(64)
            .flat_map(|notes| notes.map_while(Result::ok))
            .find(|note| {
                note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
            })
            .map_or_else(Vec::new, |note| note.desc().to_vec());

        let mut sections: Vec<Section> = headers
            .iter()
            .map(|section| Section {
                name_offset: section.sh_name(LE) as usize,
                stored: section.file_range(LE),
                compressed: section.sh_flags(LE).contains(elf::SHF_COMPRESSED),
                executable: section.sh_flags(LE).contains(elf::SHF_EXECINSTR),
                writable: section.sh_flags(LE).contains(elf::SHF_ALLOC | elf::SHF_WRITE),
                address: section.sh_addr(LE),
                size: section.sh_size(LE),
                link: section.sh_link(LE) as usize,
                entry_size: section.sh_entsize(LE),
            })
            .collect();
        let has_section_table = !sections.is_empty();
        let implied = (!has_section_table).then(|| loaded::implied_sections(segments, &data));
        for loaded::Implied { name, address, offset, size } in implied.into_iter().flatten() {
            sections.push(Section {
                name_offset: section_names.len(),
                stored: Some((offset, size)),
                compressed: false,
                executable: false,
                writable: false,
                address,
                size,
                // The strings come first.
                link: 0,
                entry_size: 0,
            });
            section_names.extend(name.bytes().chain([0]));
        }
        drop(data);
        Some(Self { source, section_names, sections, has_section_table, build_id })
    }

    /// Whether a virtual address is among its variables.
    pub fn is_variable(&self, address: u64) -> bool {
        // A section of thread-local variables overlaps whatever follows it.
        let mut holders = self.sections.iter().filter(|section| section.contains(address));
        holders.clone().any(|it| it.writable) && !holders.any(|it| it.executable)
    }

    /// The section of this name, if the file holds its bytes.
    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            let rest = self.section_names.get(section.name_offset..).unwrap_or_default();
            section.stored.is_some()
                && rest.strip_prefix(name.as_bytes()).is_some_and(|end| end.first() == Some(&0))
        })
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    /// A section's contents, decompressed.
    pub fn read(&self, section: &Section) -> Option<Vec<u8>> {
        let (offset, size) = section.stored?;
        if size > MAX_SECTION_BYTES || offset.checked_add(size)? > self.source.len().ok()? {
            return None;
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size as usize).ok()?;
        self.source.reader(offset, size as usize).read_to_end(&mut bytes).ok()?;
        if section.compressed { decompress(&bytes) } else { Some(bytes) }
    }

    /// The bytes at these virtual addresses, if one section holds them all.
    pub fn read_at(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let holds = |section: &&Section| {
            section.address != 0
                && section.contains(addresses.start)
                && addresses.end - section.address <= section.size
        };
        let section = self.sections.iter().filter(|it| it.stored.is_some()).find(holds)?;
        let offset = section.stored?.0.checked_add(addresses.start - section.address)?;
        let mut bytes = vec![0; (addresses.end - addresses.start) as usize];
        self.source.reader(offset, bytes.len()).read_exact(&mut bytes).ok().map(|()| bytes)
    }

    /// The contents of the section of this name; empty if it is missing or unreadable.
    pub fn read_named(&self, name: &str) -> Vec<u8> {
        self.section(name).and_then(|section| self.read(section)).unwrap_or_default()
    }

    /// The file of symbols that Fedora and others keep inside a stripped binary: MiniDebugInfo.
    pub fn mini_debug_info(&self) -> Option<Self> {
        let packed = self.read(self.section(".gnu_debugdata")?)?;
        let mut bytes = Vec::new();
        let reader = lzma_rust2::XzReader::new(&packed[..], false);
        reader.take(MAX_MINI_DEBUG_BYTES).read_to_end(&mut bytes).ok()?;
        Self::parse(Source::Memory(Arc::new(bytes)))
    }

    /// The checksum of the whole file, as `.gnu_debuglink` states it.
    pub fn crc32(&self) -> Option<u32> {
        let mut reader = self.source.reader(0, 4 * MAX_SECTION_BYTES as usize);
        let mut hasher = crc32fast::Hasher::new();
        let mut buffer = vec![0; 1 << 18];
        loop {
            match reader.read(&mut buffer).ok()? {
                0 => return Some(hasher.finalize()),
                count => hasher.update(&buffer[..count]),
            }
        }
    }
}

fn decompress(bytes: &[u8]) -> Option<Vec<u8>> {
    let (header, data) = object::from_bytes::<CompressionHeader64<LE>>(bytes).ok()?;
    let format = match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return None,
    };
    let uncompressed_size = Some(header.ch_size(LE)).filter(|&size| size <= MAX_SECTION_BYTES)?;
    let compressed = CompressedData { format, data, uncompressed_size };
    Some(compressed.decompress().ok()?.into_owned())
}

/// A build id as it appears in paths and URLs.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
