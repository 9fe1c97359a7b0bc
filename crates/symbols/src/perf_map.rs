//! The `/tmp/perf-PID.map` files in which JIT compilers name their code.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::OFlags;

use crate::regular_file;

const MAX_BYTES: u64 = 1 << 30;

/// Why a perf map was not used.
#[derive(Debug, thiserror::Error)]
pub enum PerfMapError {
    /// There is no such file, as for most processes.
    #[error("there is no such file")]
    Missing,
    /// It is not a regular file, is a symbolic link, or could not be read.
    #[error("it could not be read: {0}")]
    Unreadable(#[from] io::Error),
    /// Anyone can create files in `/tmp`, and someone else made this one.
    #[error("it belongs to user {0}, who did not run the process")]
    WrongOwner(u32),
    /// It is larger than the limit.
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
}

/// Names for ranges of generated code.
#[derive(Debug, Default)]
pub struct PerfMap {
    names: Vec<String>,
    /// By start: the end, and the index of the name. No two overlap.
    ranges: BTreeMap<u64, (u64, usize)>,
}

impl PerfMap {
    /// Reads lines of `START SIZE name`, with numbers in hexadecimal, and skips any others.
    /// With `owner_uid`, the file must belong to that user or to root.
    pub fn read(path: &Path, owner_uid: Option<u32>) -> Result<Self, PerfMapError> {
        let file =
            regular_file::open(path, OFlags::NOFOLLOW).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => PerfMapError::Missing,
                _ => error.into(),
            })?;
        let metadata = file.metadata()?;
        if metadata.uid() != 0 && owner_uid.is_some_and(|uid| uid != metadata.uid()) {
            return Err(PerfMapError::WrongOwner(metadata.uid()));
        }
        if metadata.len() > MAX_BYTES {
            return Err(PerfMapError::TooLarge);
        }
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        Ok(Self::parse(&bytes))
    }

    /// Parses the contents of a perf map.
    pub fn parse(bytes: &[u8]) -> Self {
        let mut map = Self::default();
        for (start, end, name) in String::from_utf8_lossy(bytes).lines().filter_map(parse_line) {
            map.insert(start, end, name);
        }
        map
    }

    /// The name of the code at this address. Of entries that overlap, the later one counts.
    pub fn lookup(&self, address: u64) -> Option<&str> {
        let (_, &(end, name)) = self.ranges.range(..=address).next_back()?;
        (address < end).then(|| self.names[name].as_str())
    }

    fn insert(&mut self, start: u64, end: u64, name: &str) {
        while let Some((&old_start, &(old_end, old_name))) = self.ranges.range(..end).next_back()
            && old_end > start
        {
            self.ranges.remove(&old_start);
            if old_start < start {
                self.ranges.insert(old_start, (start, old_name));
            }
            if old_end > end {
                self.ranges.insert(end, (old_end, old_name));
            }
        }
        self.ranges.insert(start, (end, self.names.len()));
        self.names.push(name.to_owned());
    }
}

fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let (start, rest) = hex_field(line)?;
    let (size, name) = hex_field(rest)?;
    let name = name.trim();
    (size > 0 && !name.is_empty()).then_some((start, start.checked_add(size)?, name))
}

fn hex_field(text: &str) -> Option<(u64, &str)> {
    let (field, rest) = text.trim_start().split_once([' ', '\t'])?;
    let digits = field.strip_prefix("0x").or(field.strip_prefix("0X")).unwrap_or(field);
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}
