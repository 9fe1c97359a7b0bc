//! The frame around each payload.
//!
//! The magic occurs only at the start of a block, because it is escaped everywhere else. So a
//! reader splits a file at the magics and judges each piece alone: one pass, whatever the damage,
//! and no text inside a block can pose as another block.

use std::borrow::Cow;
use std::io::{self, Read};

use memchr::memmem;

/// The format version that this softstep writes, and the newest that it reads.
pub const VERSION: u32 = 2;

/// The most that one block may hold before compression.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;

/// A payload unpacks to at most this many times its stored size. The writer pads one that
/// compresses better, so the reader's guard against bombs never refuses a real profile.
pub const MAX_EXPANSION: usize = 16;

/// No prefix of it is also a suffix, so occurrences cannot overlap.
const MAGIC: &[u8] = b"\x89softstep\x1a";
/// Inside a block, these bytes are always followed by [`ESCAPE`].
const MAGIC_STEM: &[u8] = b"\x89softstep";
const ESCAPE: u8 = 0;

const ZSTD_SKIPPABLE_FRAME: u32 = 0x184d_2a50;

/// What follows the magic. Every format version keeps this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    pub version: u32,
    pub recording: u128,
    pub sequence: u64,
    stored_len: u32,
    unpacked_len: u32,
    payload_crc: u32,
}

impl Header {
    /// Without the header's own checksum.
    const LEN: usize = 40;

    fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(self.version.to_le_bytes());
        out.extend(self.recording.to_le_bytes());
        out.extend(self.sequence.to_le_bytes());
        out.extend(self.stored_len.to_le_bytes());
        out.extend(self.unpacked_len.to_le_bytes());
        out.extend(self.payload_crc.to_le_bytes());
        out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    }

    fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            let (field, rest) = bytes.split_first_chunk()?;
            *bytes = rest;
            Some(*field)
        }
        let mut rest = bytes;
        let header = Self {
            version: u32::from_le_bytes(take(&mut rest)?),
            recording: u128::from_le_bytes(take(&mut rest)?),
            sequence: u64::from_le_bytes(take(&mut rest)?),
            stored_len: u32::from_le_bytes(take(&mut rest)?),
            unpacked_len: u32::from_le_bytes(take(&mut rest)?),
            payload_crc: u32::from_le_bytes(take(&mut rest)?),
        };
        let crc = u32::from_le_bytes(take(&mut rest)?);
        (crc == crc32fast::hash(&bytes[..Self::LEN])).then_some((header, rest))
    }

    /// The same block, as part of another recording.
    pub fn frame_for(&self, recording: u128, stored: &[u8]) -> Vec<u8> {
        frame(self.version, recording, self.sequence, self.unpacked_len as usize, stored)
    }

    /// Decompresses the payload, unless it breaks the limits or is not what this header describes.
    pub fn unpack(&self, compressed: &[u8]) -> Result<Vec<u8>, Unreadable> {
        let len = self.unpacked_len as usize;
        if len > MAX_BLOCK_BYTES.min(compressed.len().saturating_mul(MAX_EXPANSION)) {
            return Err(Unreadable::TooLarge);
        }
        let payload = zstd::bulk::decompress(compressed, len).ok();
        payload.filter(|payload| payload.len() == len).ok_or(Unreadable::Malformed)
    }
}

/// Why a block whose checksums held could not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// It would unpack to more than the limits allow.
    #[error("a block unpacks to more than the limit")]
    TooLarge,
    /// Its payload breaks the format's rules.
    #[error("a block is malformed")]
    Malformed,
    /// It was left in the file to be read again, and is no longer there.
    #[error("the file changed while it was being read; copy it, and read the copy")]
    Changed,
}

/// Whether `bytes` hold at least the start of a block, and so are meant to be a softstep file.
pub fn recognises(bytes: &[u8]) -> bool {
    memmem::find(bytes, MAGIC).is_some() || (!bytes.is_empty() && MAGIC.starts_with(bytes))
}

/// Whether `bytes` start as a profile does, and do not merely hold one, as an archive may. The
/// first writer may have been killed within the magic.
pub fn begins(bytes: &[u8]) -> bool {
    bytes.first() == MAGIC.first() && recognises(&bytes[..bytes.len().min(2 * MAGIC.len())])
}

/// Compresses a payload, and frames it behind its encoded description.
pub(super) fn seal(
    recording: u128,
    sequence: u64,
    description: &[u8],
    payload: &[u8],
    zstd_level: i32,
) -> Vec<u8> {
    let mut compressed = zstd::bulk::compress(payload, zstd_level)
        .expect("compressing into a buffer of the worst-case size succeeds");
    let shortfall = payload.len().div_ceil(MAX_EXPANSION).saturating_sub(compressed.len());
    if shortfall > 0 {
        compressed.extend(ZSTD_SKIPPABLE_FRAME.to_le_bytes());
        compressed.extend((shortfall as u32).to_le_bytes());
        compressed.resize(compressed.len() + shortfall, 0);
    }
    frame(VERSION, recording, sequence, payload.len(), &[description, &compressed].concat())
}

/// Frames the stored part of a block.
fn frame(
    version: u32,
    recording: u128,
    sequence: u64,
    unpacked_len: usize,
    stored: &[u8],
) -> Vec<u8> {
    let header = Header {
        version,
        recording,
        sequence,
        stored_len: stored.len().try_into().unwrap_or(u32::MAX),
        unpacked_len: unpacked_len.try_into().unwrap_or(u32::MAX),
        payload_crc: crc32fast::hash(stored),
    };
    let mut body = Vec::new();
    header.write(&mut body);
    body.extend(stored);

    let mut block = MAGIC.to_vec();
    let mut copied = 0;
    for end in stem_ends(&body) {
        block.extend(&body[copied..end]);
        block.push(ESCAPE);
        copied = end;
    }
    block.extend(&body[copied..]);
    block
}

fn stem_ends(bytes: &[u8]) -> impl Iterator<Item = usize> {
    memmem::find_iter(bytes, MAGIC_STEM).map(|at| at + MAGIC_STEM.len())
}

fn unescape(bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut plain = Vec::new();
    let mut copied = 0;
    for end in stem_ends(bytes).filter(|&end| bytes.get(end) == Some(&ESCAPE)) {
        plain.extend(&bytes[copied..end]);
        copied = end + 1;
    }
    if copied == 0 {
        return Cow::Borrowed(bytes);
    }
    plain.extend(&bytes[copied..]);
    Cow::Owned(plain)
}

/// The bytes from one magic to the next, or some that belong to no block.
pub(super) struct Piece<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
    body: Cow<'a, [u8]>,
}

/// What a piece turns out to hold.
pub(super) enum Contents<'a> {
    /// Both checksums hold. `trailing` bytes after the block belong to nothing.
    Whole {
        header: Header,
        stored: &'a [u8],
        trailing: usize,
    },
    /// The payload is short or altered.
    Torn(Header),
    Junk,
}

impl<'a> Piece<'a> {
    pub fn new(offset: u64, bytes: &'a [u8]) -> Self {
        Self { offset, bytes, body: unescape(bytes.strip_prefix(MAGIC).unwrap_or_default()) }
    }

    pub fn has_magic(&self) -> bool {
        self.bytes.starts_with(MAGIC)
    }

    pub fn contents(&self) -> Contents<'_> {
        let Some((header, rest)) = Header::parse(&self.body) else {
            return Contents::Junk;
        };
        match rest.split_at_checked(header.stored_len as usize) {
            Some((stored, trailing)) if crc32fast::hash(stored) == header.payload_crc => {
                Contents::Whole { header, stored, trailing: trailing.len() }
            }
            _ => Contents::Torn(header),
        }
    }
}

/// Splits what `source` yields at its magics, holding only one piece at a time. `offset` is where
/// in its file the source starts.
pub(super) fn split(
    mut source: impl Read,
    mut offset: u64,
    mut visit: impl FnMut(&Piece<'_>),
) -> io::Result<()> {
    const READ_BYTES: u64 = 256 << 10;
    /// No block is longer, even if it does not compress and is full of escapes.
    const MAX_PIECE_BYTES: usize = 2 * MAX_BLOCK_BYTES;
    let finder = memmem::Finder::new(MAGIC);
    let mut buffer = Vec::new();
    loop {
        // A magic may straddle two reads. One at the very start ends no piece.
        let searched = buffer.len().saturating_sub(MAGIC.len() - 1).max(1);
        let is_last = (&mut source).take(READ_BYTES).read_to_end(&mut buffer)? == 0;
        let magics = finder.find_iter(buffer.get(searched..).unwrap_or_default());
        let mut ends = Vec::from_iter(magics.map(|at| searched + at));
        let rest = &buffer[ends.last().copied().unwrap_or(0)..];
        if is_last {
            ends.extend((!rest.is_empty()).then_some(buffer.len()));
        } else if rest.len() > if rest.starts_with(MAGIC) { MAX_PIECE_BYTES } else { MAGIC.len() } {
            ends.push(buffer.len() - (MAGIC.len() - 1));
        }
        let mut start = 0;
        for end in ends {
            visit(&Piece::new(offset, &buffer[start..end]));
            offset += (end - start) as u64;
            start = end;
        }
        if is_last {
            return Ok(());
        }
        buffer.drain(..start);
    }
}
