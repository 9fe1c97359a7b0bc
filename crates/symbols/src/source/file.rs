//! One source file.

use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::OFlags;

use crate::regular_file;

/// The largest source file that is read. SQLite's amalgamation has 9 MiB.
pub const MAX_SOURCE_BYTES: u64 = 16 << 20;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The contents of a source file.
pub struct SourceFile {
    bytes: Vec<u8>,
    /// When it was last written, if that is known.
    pub modified: Option<SystemTime>,
}

impl SourceFile {
    /// Reads a regular file of at most [`MAX_SOURCE_BYTES`].
    pub fn read(path: &Path) -> io::Result<Self> {
        Self::read_up_to(path, MAX_SOURCE_BYTES)
    }

    pub(super) fn read_up_to(path: &Path, max_bytes: u64) -> io::Result<Self> {
        let file = regular_file::open(path, OFlags::empty())?;
        let metadata = file.metadata()?;
        if metadata.len() > max_bytes {
            let message = format!("larger than {} MiB", max_bytes >> 20);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        // Files in /proc claim to be empty, and reading one may never end.
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        file.take(metadata.len()).read_to_end(&mut bytes)?;
        Ok(Self { bytes, modified: metadata.modified().ok() })
    }

    /// A file that was taken from an archive.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes, modified: None }
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Its contents, without a byte order mark.
    pub(super) fn text(&self) -> &[u8] {
        self.bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.bytes)
    }

    /// Its lines, without their endings.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.text().split_inclusive(|&byte| byte == b'\n').map(|line| {
            let line = line.strip_suffix(b"\n").unwrap_or(line);
            line.strip_suffix(b"\r").unwrap_or(line)
        })
    }

    /// The CRC-32 of its lines, so that a checkout with other line endings has the same.
    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for line in self.lines() {
            hasher.update(line);
            hasher.update(b"\n");
        }
        hasher.finalize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_count_in_the_checksum() {
        let checksum = |text: &str| SourceFile::from_bytes(text.into()).checksum();
        for same in ["a\n\nb\n", "a\r\n\r\nb\r\n", "\u{feff}a\n\nb\n", "a\n\nb"] {
            assert_eq!(checksum(same), crc32fast::hash(b"a\n\nb\n"), "{same:?}");
        }
        for other in ["a\nb\n\n", "a\n\nc\n", "\na\n\nb\n"] {
            assert_ne!(checksum(other), checksum("a\n\nb\n"), "{other:?}");
        }
    }
}
