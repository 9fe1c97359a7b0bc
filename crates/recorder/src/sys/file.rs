//! Tells one open file from another.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

/// A file's device and inode.
pub fn identity(file: &File) -> (u64, u64) {
    file.metadata().map_or((0, 0), |found| (found.dev(), found.ino()))
}
