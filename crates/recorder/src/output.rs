//! The profile's file, from the check that it can be written to the moment when it is replaced.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softstep_formats::{Format, stream};
use softstep_profile::file::DEFAULT_FILE;

use crate::recover;
use crate::spool_folder::SpoolFolder;
use crate::sys::file::identity;

/// A file that is open for writing and has not been changed.
pub struct Output {
    pub file: File,
    /// Absolute, and free of links.
    pub path: PathBuf,
    was_created: bool,
}

impl Output {
    /// Refuses a file that holds anything but a softstep profile, and without `append` one that
    /// the command is given.
    pub fn open(path: &Path, append: bool, command: &[String]) -> io::Result<Self> {
        let was_created = !path.try_exists()?;
        let file = if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            stream::open_to_write(path)?
        } else {
            Format::Softstep.check_name(path)?;
            check_is_profile(path)?;
            let mut options = OpenOptions::new();
            options.read(true).append(true).create(true).custom_flags(libc::O_NOCTTY).open(path)?
        };
        if file.is_terminal() {
            return Err(io::Error::other("a profile is binary and that is a terminal"));
        }
        // A shell's `*` takes in the default file, which is not meant as an input and is kept.
        let command = if path == DEFAULT_FILE { &[] } else { command };
        let output =
            Self { file, path: path.canonicalize().unwrap_or_else(|_| path.into()), was_created };
        if !append && !was_created && output.is_regular() {
            check_is_no_input(&output.path, command)?;
            prepare_to_keep(&output.path)?;
        }
        Ok(output)
    }

    pub fn is_regular(&self) -> bool {
        self.file.metadata().is_ok_and(|found| found.is_file())
    }

    /// Whether it is a pipe whose reader takes nothing for a second.
    pub fn is_stalled(&self) -> bool {
        let second = Timespec { tv_sec: 1, tv_nsec: 0 };
        poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&second)) == Ok(0)
    }

    /// Copies what the file holds to `FILE.old`. It is not renamed, since the spool knows it by its
    /// inode.
    pub fn keep_as_old(&self) -> io::Result<()> {
        if self.is_regular() { keep_as_old(&self.file, &self.path) } else { Ok(()) }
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
        self.is_regular() && is_shared(&self.file, own_recording)
    }

    /// An empty file beside it with the same permissions, which is to be renamed.
    pub fn sibling(&self) -> io::Result<tempfile::NamedTempFile> {
        sibling(&self.file, &self.path)
    }
}

fn sibling(file: &File, path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(".".as_ref());
    let made = tempfile::Builder::new().prefix(".softstep-").append(true).tempfile_in(folder);
    // The error would name the temporary file.
    let (made, own) = (made.map_err(|error| io::Error::from(error.kind()))?, file.metadata()?);
    let _ = std::os::unix::fs::fchown(&made, Some(own.uid()), Some(own.gid()));
    made.as_file().set_permissions(own.permissions()).map(|()| made)
}

/// Whether a recorder of this user's is writing another recording to a file.
pub fn is_shared(file: &File, own_recording: u128) -> bool {
    SpoolFolder::in_use()
        .any(|owner| owner.writes_to(identity(file)) && owner.recording != own_recording)
}

/// Refuses a file that exists and holds anything but a softstep profile.
pub fn check_is_profile(path: &Path) -> io::Result<()> {
    Format::Softstep.check_contents(path, &|_| false)
}

/// Refuses a file that is the standard input, or that a word of a command names.
pub fn check_is_no_input(path: &Path, command: &[String]) -> io::Result<()> {
    let identity_at = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let Some(own) = identity_at(path) else { return Ok(()) };
    let stdin = io::stdin().as_fd().try_clone_to_owned().map(|it| identity(&it.into()));
    let values = command.iter().filter_map(|word| Some(word.split_once('=')?.1));
    let mut names = command.iter().map(String::as_str).chain(values);
    if stdin.is_ok_and(|it| it == own) || names.any(|name| identity_at(name.as_ref()) == Some(own))
    {
        return Err(io::Error::other("it is also an input of the command"));
    }
    Ok(())
}

/// For a command that is about to rename a new profile over `path`: refuses one that is still being
/// recorded, and keeps any other as `FILE.old`.
pub fn make_way(path: &Path) -> io::Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let (file, path) = (File::open(path)?, path.canonicalize()?);
    if SpoolFolder::in_use().any(|owner| owner.writes_to(identity(&file))) {
        return Err(io::Error::other("it is still being recorded"));
    }
    prepare_to_keep(&path)?;
    keep_as_old(&file, &path)
}

/// Checks that `FILE.old` may be replaced, and adds to the file what a dead recorder has left.
fn prepare_to_keep(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.len() == 0 {
        return Ok(());
    }
    let old = path.with_added_extension("old");
    check_is_profile(&old).map_err(|error| {
        io::Error::other(format!("it would be kept as {}, but {error}", old.display()))
    })?;
    // Its successor may be at work on it, and is then waited for.
    if SpoolFolder::folders().next().is_some() {
        let _ = recover::read_path(path).map(|stored| recover::recover(path, stored));
    }
    Ok(())
}

fn keep_as_old(mut file: &File, path: &Path) -> io::Result<()> {
    let found = file.metadata()?;
    if found.len() == 0 {
        return Ok(());
    }
    let mut copy = sibling(file, path)?;
    file.rewind()?;
    io::copy(&mut file, copy.as_file_mut())?;
    copy.as_file().set_modified(found.modified()?)?;
    copy.persist(path.with_added_extension("old"))?;
    Ok(())
}
