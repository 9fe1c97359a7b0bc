//! A folder in another process's file system.
//!
//! Whoever controls that may have planted links, which from here would lead out of its container. So each
//! step is taken from a descriptor, and none follows a link.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{
    AtFlags, Mode, OFlags, StatVfsMountFlags, fstatvfs, mkdirat, openat, renameat, unlinkat,
};
use softstep_embed::{Bundle, SHARED_FOLDERS};

use super::error::Error;
use super::patience::await_lock;

const READABLE_BY_ALL: u32 = 0o755;
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub struct Folder {
    descriptor: File,
    /// As the process sees it.
    pub path: PathBuf,
}

impl Folder {
    pub fn root_of(pid: u32) -> io::Result<Self> {
        let descriptor = rustix::fs::open(
            format!("/proc/{pid}/root"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok(Self { descriptor: descriptor.into(), path: "/".into() })
    }

    /// Opens what is directly in it. A new file is for its owner alone.
    pub fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        Ok(openat(&self.descriptor, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// A folder at any depth below it.
    pub fn folder(&self, path: &str) -> io::Result<Self> {
        let path = path.trim_start_matches('/');
        let (name, rest) = path.split_once('/').unwrap_or((path, ""));
        let folder = Self {
            descriptor: self.open(name, OFlags::DIRECTORY | OFlags::PATH)?,
            path: self.path.join(name),
        };
        if rest.is_empty() { Ok(folder) } else { folder.folder(rest) }
    }

    pub fn remove(&self, name: &str) {
        let _ = unlinkat(&self.descriptor, name, AtFlags::empty());
    }

    /// A path by which this process reaches a name in it, for the calls that take no descriptor.
    pub fn reach(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.descriptor.as_raw_fd()).into()
    }

    /// For a root: writes a bundle into a folder of the caller's user, unless it is there. That folder is
    /// locked until it is dropped. The files stay, since the process may open them again at any time.
    pub fn install(&self, bundle: Bundle) -> Result<Self, Error> {
        let name = format!("softstep-{}-{}", rustix::process::geteuid().as_raw(), bundle.digest());
        let mut failures = Vec::new();
        for parent in SHARED_FOLDERS {
            let filled = self.folder(parent).and_then(|parent| parent.own_folder(&name)).and_then(
                |folder| {
                    bundle
                        .files(&folder.path)?
                        .iter()
                        .try_for_each(|(name, bytes)| folder.put(name, bytes))?;
                    Ok(folder)
                },
            );
            match filled {
                Ok(folder) => return Ok(folder),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(Error::Busy),
                Err(error) => failures.push(format!("{parent}: {error}")),
            }
        }
        Err(Error::NoFolder(failures.join("; ")))
    }

    fn own_folder(&self, name: &str) -> io::Result<Self> {
        if fstatvfs(&self.descriptor)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("it is mounted noexec"));
        }
        match mkdirat(&self.descriptor, name, Mode::from_raw_mode(READABLE_BY_ALL)) {
            Err(error) if error != rustix::io::Errno::EXIST => return Err(error.into()),
            _ => {}
        }
        let descriptor = self.open(name, OFlags::DIRECTORY)?;
        let found = descriptor.metadata()?;
        if found.uid() != rustix::process::geteuid().as_raw()
            || found.mode() & WRITABLE_BY_OTHERS != 0
        {
            return Err(io::Error::other(format!("another user can change {name}")));
        }
        await_lock(&descriptor)?;
        Ok(Self { descriptor, path: self.path.join(name) })
    }

    fn put(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        const STAGED: &str = "staged";
        let is_whole = |file: &File| file.metadata().is_ok_and(|it| it.len() == bytes.len() as u64);
        if let Some(file) = self.open(name, OFlags::RDONLY).ok().filter(is_whole) {
            // Cleaners of temporary folders go by this time.
            let _ = file.set_modified(SystemTime::now());
            return Ok(());
        }
        self.remove(STAGED);
        let mut file = self.open(STAGED, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(bytes).inspect_err(|_| self.remove(STAGED))?;
        file.set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
        Ok(renameat(&self.descriptor, STAGED, &self.descriptor, name)?)
    }

    pub fn path_of(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }
}
