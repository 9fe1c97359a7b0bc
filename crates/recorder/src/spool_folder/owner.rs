//! The `owner` file, which ties a spool to its recording and its profile.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::Threads;
use crate::time::Origin;

const MAX_OWNER_BYTES: u64 = 8 << 10;

/// Whose spool it is.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    pub recording: u128,
    pub origin: Origin,
    /// The profile's device and inode, which tell it from a copy.
    pub file: (u64, u64),
    /// Those of a file that is about to be renamed over it, or else the same.
    pub next_file: (u64, u64),
    pub path: PathBuf,
    pub threads: Threads,
}

impl Owner {
    pub fn writes_to(&self, file: (u64, u64)) -> bool {
        [self.file, self.next_file].contains(&file)
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let (high, low) = ((self.recording >> 64) as u64, self.recording as u64);
        let words = [
            self.file.0,
            self.file.1,
            self.next_file.0,
            self.next_file.1,
            high,
            low,
            self.origin.monotonic_ns,
            self.origin.unix_ns,
        ];
        let glob =
            if let Threads::Named(glob) = &self.threads { glob.to_string() } else { String::new() };
        [
            words.map(u64::to_le_bytes).as_flattened(),
            self.path.as_os_str().as_bytes(),
            b"\0",
            glob.as_bytes(),
        ]
        .concat()
    }

    pub(super) fn read(file: &File) -> Option<Self> {
        let mut bytes = Vec::new();
        file.take(MAX_OWNER_BYTES).read_to_end(&mut bytes).ok()?;
        let words: &[[u8; 8]; 8] = bytes.as_chunks().0.first_chunk()?;
        let [device, inode, next_device, next_inode, high, low, monotonic_ns, unix_ns] =
            words.map(u64::from_le_bytes);
        let mut texts = bytes[size_of_val(words)..].split(|&byte| byte == 0);
        let (path, glob) = (texts.next()?, str::from_utf8(texts.next()?).ok()?);
        Some(Self {
            threads: if glob.is_empty() {
                Threads::All
            } else {
                Threads::Named(glob.parse().ok()?)
            },
            recording: u128::from(high) << 64 | u128::from(low),
            origin: Origin { monotonic_ns, unix_ns },
            file: (device, inode),
            next_file: (next_device, next_inode),
            path: OsStr::from_bytes(path).into(),
        })
    }
}
