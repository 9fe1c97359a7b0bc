//! The frame around each payload.
//!
//! The magic occurs only at the start of a block, because it is escaped everywhere else. So a
//! reader splits a file at the magics and judges each piece alone: one pass, whatever the damage,
//! and no text inside a block can pose as another block.

use std::borrow::Cow;

use memchr::memmem;

/// The format version that this softstep writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// The most that one block may hold before compression.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;

/// A payload unpacks to at most this many times its stored size. The writer pads one that
/// compresses better, so the reader's guard against bombs never refuses a real profile.
const MAX_EXPANSION: usize = 16;

/// No prefix of it is also a suffix, so occurrences cannot overlap.
const MAGIC: &[u8] = b"\x89softstep\x1a";
/// Inside a block, these bytes are always followed by [`ESCAPE`].
const MAGIC_STEM: &[u8] = b"\x89softstep";
const ESCAPE: u8 = 0;

const ZSTD_LEVEL: i32 = 3;
const ZSTD_SKIPPABLE_FRAME: u32 = 0x184d_2a50;

/// What follows the magic. Every format version keeps this layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Header {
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

    /// The payload, if `stored` is what this header describes and keeps to the limits.
    pub fn unpack(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let len = self.unpacked_len as usize;
        if len > MAX_BLOCK_BYTES.min(stored.len().saturating_mul(MAX_EXPANSION)) {
            return None;
        }
        let payload = zstd::bulk::decompress(stored, len).ok()?;
        (payload.len() == len).then_some(payload)
    }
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

/// Compresses and frames a payload.
pub(super) fn seal(recording: u128, sequence: u64, payload: &[u8]) -> Vec<u8> {
    let mut stored = zstd::bulk::compress(payload, ZSTD_LEVEL)
        .expect("compressing into a buffer of the worst-case size succeeds");
    let shortfall = payload.len().div_ceil(MAX_EXPANSION).saturating_sub(stored.len());
    if shortfall > 0 {
        stored.extend(ZSTD_SKIPPABLE_FRAME.to_le_bytes());
        stored.extend((shortfall as u32).to_le_bytes());
        stored.resize(stored.len() + shortfall, 0);
    }
    frame(VERSION, recording, sequence, payload.len(), &stored)
}

/// Frames a compressed payload.
pub(super) fn frame(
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

/// The bytes from one magic to the next, or those before the first.
pub(super) struct Piece<'a> {
    pub offset: usize,
    pub len: usize,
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

impl Piece<'_> {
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

/// Splits a file at its magics.
pub(super) fn pieces(bytes: &[u8]) -> impl Iterator<Item = Piece<'_>> {
    let mut start = 0;
    memmem::find_iter(bytes, MAGIC).chain([bytes.len()]).filter(|&end| end > 0).map(move |end| {
        let offset = std::mem::replace(&mut start, end);
        let body = bytes[offset..end].strip_prefix(MAGIC).unwrap_or_default();
        Piece { offset, len: end - offset, body: unescape(body) }
    })
}
