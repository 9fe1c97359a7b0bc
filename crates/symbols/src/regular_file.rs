//! Opening paths that another process chose.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// Opens a regular file for reading, and refuses anything else without blocking.
pub fn open(path: &Path, extra: OFlags) -> io::Result<File> {
    let refusal = || io::Error::new(io::ErrorKind::InvalidInput, "not a regular file");
    // Merely opening a device can act on it, so look first; then again, in case it was swapped.
    if !fs::metadata(path)?.is_file() {
        return Err(refusal());
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY | extra;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(refusal());
    }
    Ok(file)
}

/// Where `path` lies for a process whose root is `root`.
pub(crate) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
