//! The profile's file, from the check that it can be written to the moment when it is replaced.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::spool_folder::{Owner, SpoolFolder};

/// A file that is open for writing and has not been changed.
pub struct Output {
    pub file: File,
    /// Absolute, and free of links.
    pub path: PathBuf,
    was_created: bool,
}

/// A file's device and inode.
pub fn identity(file: &File) -> (u64, u64) {
    file.metadata().map_or((0, 0), |found| (found.dev(), found.ino()))
}

impl Output {
    /// With `append`, a file that holds anything but a softstep profile is refused.
    pub fn open(path: &Path, append: bool) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let is_stream = fs::metadata(path).is_ok_and(|found| !found.is_file());
        options.read(!is_stream).append(true).custom_flags(libc::O_NOCTTY);
        let was_created = !path.try_exists()?;
        let file = options.create(true).open(path)?;
        if append && !is_stream && !may_be_appended_to(&file)? {
            return Err(io::Error::other("it is not a softstep profile, so nothing can be added"));
        }
        Ok(Self { file, path: path.canonicalize().unwrap_or_else(|_| path.into()), was_created })
    }

    pub fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.is_file())
    }

    /// Empties the file.
    pub fn clear(&self) -> io::Result<()> {
        if !self.is_regular() {
            return Ok(());
        }
        let _ = self.file.lock();
        let cleared = self.file.set_len(0);
        let _ = self.file.unlock();
        cleared
    }

    /// Leaves no trace of a recording that did not start.
    pub fn abandon(&self, own_recording: u128) {
        let is_untouched = self.file.metadata().is_ok_and(|found| found.len() == 0);
        if self.was_created && is_untouched && !self.is_shared(own_recording) {
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Whether another of this user's recorders is writing to the file.
    pub fn is_shared(&self, own_recording: u128) -> bool {
        let is_other_writer =
            |owner: Owner| owner.file == identity(&self.file) && owner.recording != own_recording;
        self.is_regular() && SpoolFolder::in_use().any(is_other_writer)
    }
}

fn may_be_appended_to(file: &File) -> io::Result<bool> {
    let mut start = Vec::new();
    file.take(64 << 10).read_to_end(&mut start)?;
    // The first writer may have been killed within the first bytes of its block.
    Ok(start.len() < 16 && start.first().is_none_or(|byte| !byte.is_ascii())
        || softstep_profile::file::recognises(&start))
}
