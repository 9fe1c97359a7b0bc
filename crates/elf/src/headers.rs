//! The file header, the program headers, notes and section headers, from plain bytes.

use softstep_arch::elf::MACHINE;

use crate::bytes::field;

/// The length of the file header.
pub const HEADER_BYTES: usize = 64;
/// The length of one program header.
pub const SEGMENT_BYTES: usize = 56;

const MAGIC: &[u8] = b"\x7fELF";
const CLASS_64_LITTLE_ENDIAN: &[u8] = &[2, 1];

/// Whether a file is ELF, for any machine.
pub fn is_elf(start: &[u8]) -> bool {
    start.starts_with(MAGIC)
}

/// Where a file's program headers are.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// Their offset in the file.
    pub segments_offset: u64,
    /// Their length in bytes.
    pub segments_bytes: usize,
}

impl Header {
    /// Reads the header of a file, if that is ELF for this machine.
    pub fn parse(start: &[u8]) -> Option<Self> {
        let is_native = is_elf(start)
            && start.get(4..6)? == CLASS_64_LITTLE_ENDIAN
            && field(start, 18, 2)? == MACHINE.into();
        is_native.then_some(Self {
            segments_offset: field(start, 32, 8)?,
            segments_bytes: field(start, 56, 2)? as usize * SEGMENT_BYTES,
        })
    }
}

/// One program header.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// Its type.
    pub kind: u32,
    /// Whether it is mapped readable.
    pub readable: bool,
    /// Whether it is mapped writable.
    pub writable: bool,
    /// Whether it is mapped executable.
    pub executable: bool,
    /// Where it starts in the file.
    pub offset: u64,
    /// Its virtual address.
    pub address: u64,
    /// Its length in the file.
    pub file_bytes: u64,
    /// Its length in memory.
    pub memory_bytes: u64,
    /// Its alignment.
    pub alignment: u64,
}

impl Segment {
    /// A part of the file that is mapped.
    pub const LOAD: u32 = 1;
    /// The loader's table.
    pub const DYNAMIC: u32 = 2;
    /// The loader's path.
    pub const INTERPRETER: u32 = 3;
    /// Notes, such as the build id.
    pub const NOTE: u32 = 4;
    /// `.eh_frame_hdr`.
    pub const EH_FRAME_HDR: u32 = 0x6474_e550;
    /// What the loader makes read-only once it has relocated it.
    pub const READ_ONLY_AFTER_RELOCATION: u32 = 0x6474_e552;

    /// How far into this segment a virtual address is, if the file's bytes are mapped there.
    pub fn locate(&self, address: u64) -> Option<u64> {
        let distance = address.checked_sub(self.address)?;
        (self.kind == Self::LOAD && distance < self.file_bytes).then_some(distance)
    }
}

/// The program headers in `table`.
pub fn segments(table: &[u8]) -> impl Iterator<Item = Segment> + Clone {
    table.chunks_exact(SEGMENT_BYTES).filter_map(|entry| {
        Some(Segment {
            kind: field(entry, 0, 4)? as u32,
            readable: field(entry, 4, 4)? & 4 != 0,
            writable: field(entry, 4, 4)? & 2 != 0,
            executable: field(entry, 4, 4)? & 1 != 0,
            offset: field(entry, 8, 8)?,
            address: field(entry, 16, 8)?,
            file_bytes: field(entry, 32, 8)?,
            memory_bytes: field(entry, 40, 8)?,
            alignment: field(entry, 48, 8)?,
        })
    })
}

/// One note.
#[derive(Clone, Copy, Debug)]
pub struct Note<'a> {
    /// Whose it is, with the closing NULs.
    pub owner: &'a [u8],
    /// Its type.
    pub kind: u32,
    /// Its contents.
    pub data: &'a [u8],
}

impl Note<'_> {
    /// Whether it holds the GNU build id.
    pub fn is_build_id(&self) -> bool {
        self.owner == b"GNU\0" && self.kind == 3
    }
}

/// The notes in the bytes of a note segment.
pub fn notes(mut bytes: &[u8], alignment: u64) -> impl Iterator<Item = Note<'_>> {
    let alignment = if alignment == 8 { 8 } else { 4 };
    core::iter::from_fn(move || {
        let owner_end = 12 + field(bytes, 0, 4)? as usize;
        let data_start = owner_end.next_multiple_of(alignment);
        let data_end = data_start + field(bytes, 4, 4)? as usize;
        let note = Note {
            owner: bytes.get(12..owner_end)?,
            kind: field(bytes, 8, 4)? as u32,
            data: bytes.get(data_start..data_end)?,
        };
        bytes = bytes.get(data_end.next_multiple_of(alignment)..).unwrap_or_default();
        Some(note)
    })
}

/// Where in a file the section of this name lies, if it is there and not compressed. `read` fills a
/// buffer from an offset, and says whether it could.
pub fn find_section(
    name: &str,
    read: impl Fn(u64, &mut [u8]) -> bool,
) -> Option<core::ops::Range<u64>> {
    const SECTION_BYTES: usize = 64;
    const HAS_CONTENTS: u64 = 1;
    const IS_LOADED_OR_COMPRESSED: u64 = 0x802;
    let block_at = |offset| {
        let mut block = [0; SECTION_BYTES];
        read(offset, &mut block).then_some(block)
    };
    let header = block_at(0).filter(|header| Header::parse(header).is_some())?;
    let table = field(&header, 40, 8)?;
    let section = |index: u64| block_at(table.checked_add(index * SECTION_BYTES as u64)?);
    let names = field(&section(field(&header, 62, 2)?)?, 24, 8)?;
    // The sections that are not loaded come last.
    (0..field(&header, 60, 2)?).rev().map_while(section).find_map(|section| {
        let (kind, flags) = (field(&section, 4, 4)?, field(&section, 8, 8)?);
        (kind == HAS_CONTENTS && flags & IS_LOADED_OR_COMPRESSED == 0).then_some(())?;
        let mut found = [0; SECTION_BYTES];
        let found = found.get_mut(..=name.len())?;
        let is_read = read(names.checked_add(field(&section, 0, 4)?)?, found);
        let start = field(&section, 24, 8)
            .filter(|_| is_read && found.strip_suffix(b"\0") == Some(name.as_bytes()))?;
        Some(start..start.checked_add(field(&section, 32, 8)?)?)
    })
}
