//! Where a scope's file goes. Any process in the tree can ask for any path, so one is believed only
//! with a ticket: an empty file beside it, whose owner shows who may write there.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::process::geteuid;
use softstep_formats::Format;

use crate::spool_folder::random_id;

pub struct Destination {
    folder: OwnedFd,
    name: OsString,
    /// The file gets the owner and the permissions that the ticket had.
    ticket: Stat,
}

fn open_folder(path: &Path) -> io::Result<(OwnedFd, OsString)> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((
        fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?,
        name.into(),
    ))
}

fn beside(name: &OsStr, suffix: u32) -> OsString {
    let mut hidden = OsString::from(".");
    hidden.extend([name, format!(".{suffix:08x}").as_ref()]);
    hidden
}

fn kind(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

impl Destination {
    /// Checks the ticket and takes it away.
    pub fn claim(path: &Path, ticket: u64) -> io::Result<Self> {
        let (mut folder, mut name) = open_folder(path)?;
        let ticket_name = beside(&name, ticket as u32);
        let ticket = fs::statat(&folder, &ticket_name, AtFlags::SYMLINK_NOFOLLOW)?;
        if kind(&ticket) != FileType::RegularFile || ticket.st_size != 0 || ticket.st_nlink != 1 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        fs::unlinkat(&folder, &ticket_name, AtFlags::empty())?;
        if ticket.st_uid == geteuid().as_raw() && path.is_symlink() {
            let target = path
                .canonicalize()
                .or_else(|_| path.read_link().map(|target| path.with_file_name(target)))?;
            (folder, name) = open_folder(&target)?;
        }
        Ok(Self { folder, name, ticket })
    }

    /// Replaces the file, or the one whose name has a suffix, in one step.
    pub fn replace(
        &self,
        suffix: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut name = self.name.clone();
        name.push(suffix);
        self.check_replaceable(&name)?;
        let staged = beside(&name, random_id() as u32);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.folder, &staged, flags, Mode::RUSR | Mode::WUSR)?);
        let fill = || {
            let mut out = BufWriter::new(&file);
            write(&mut out).and_then(|()| out.flush())?;
            let _ = fs::fchmod(&file, Mode::from_raw_mode(self.ticket.st_mode & 0o666));
            if self.ticket.st_uid != geteuid().as_raw() {
                let _ = fs::fchown(
                    &file,
                    Some(Uid::from_raw(self.ticket.st_uid)),
                    Some(Gid::from_raw(self.ticket.st_gid)),
                );
            }
            Ok(fs::renameat(&self.folder, &staged, &self.folder, &name)?)
        };
        fill().inspect_err(|_| _ = fs::unlinkat(&self.folder, &staged, AtFlags::empty()))
    }

    /// Refuses to let a profile take the place of a file that is none.
    pub fn check_holds_profile(&self, suffix: &str) -> io::Result<()> {
        let mut path = OsString::from(format!("/proc/self/fd/{}/", self.folder.as_raw_fd()));
        path.extend([&self.name, OsStr::new(suffix)]);
        let check = |format: Format| format.check_contents(path.as_ref(), &|_| false);
        check(Format::Softstep).or_else(|_| check(Format::Folded))
    }

    /// Whether the ticket's owner could have replaced that file, and it is only a file.
    fn check_replaceable(&self, name: &OsStr) -> io::Result<()> {
        let Ok(found) = fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Ok(());
        };
        let is_sticky = Mode::from_raw_mode(fs::fstat(&self.folder)?.st_mode).contains(Mode::SVTX);
        let is_allowed = !is_sticky || [found.st_uid, 0].contains(&self.ticket.st_uid);
        match is_allowed && matches!(kind(&found), FileType::RegularFile | FileType::Symlink) {
            true => Ok(()),
            false => Err(io::ErrorKind::PermissionDenied.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_without_its_ticket_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(".other.80000001"), "").unwrap();
        std::fs::write(folder.path().join(".out.80000002"), "somebody's data").unwrap();
        for ticket in [0x8000_0001, 0x8000_0002] {
            assert!(Destination::claim(&folder.path().join("out"), ticket).is_err());
        }
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
    }

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        std::fs::write(&path, "old").unwrap();
        std::fs::write(folder.path().join(".out.80000001"), "").unwrap();
        let destination = Destination::claim(&path, 0x8000_0001).unwrap();
        assert!(
            destination
                .replace("", |out| out
                    .write_all(b"new")
                    .and(Err(io::ErrorKind::StorageFull.into())))
                .is_err()
        );
        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        destination.replace("", |out| out.write_all(b"new")).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"new");
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);
    }
}
