//! A folder for code that other users' processes will load, and that only its owner can change.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::geteuid;

/// Those that any user may write to, in order of how long their files last.
pub const SHARED_FOLDERS: [&str; 3] = ["/var/tmp", "/tmp", "/dev/shm"];
const READABLE_BY_ALL: u32 = 0o755;
const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// A folder that has been found safe.
pub struct InstallDir {
    path: PathBuf,
    /// Whether it may hold the user's own files.
    is_chosen: bool,
}

impl InstallDir {
    /// Runs `work` on each place that could serve, until it succeeds.
    pub fn with_any<T>(work: impl Fn(&Self) -> io::Result<T>) -> io::Result<T> {
        let parents = SHARED_FOLDERS.map(PathBuf::from).into_iter().chain([std::env::temp_dir()]);
        let mut failures = Vec::new();
        for parent in parents {
            match Self::within(&parent).and_then(|dir| work(&dir)) {
                Ok(done) => return Ok(done),
                Err(error) => failures.push(format!("{}: {error}", parent.display())),
            }
        }
        Err(io::Error::other(format!(
            "{}; set TMPDIR to a writable folder from which programs may be run",
            failures.join("; ")
        )))
    }

    fn within(parent: &Path) -> io::Result<Self> {
        let parent = parent.canonicalize()?;
        if parent.as_os_str().as_encoded_bytes().iter().any(|byte| b": $".contains(byte)) {
            return Err(io::Error::other("the loader cannot take a space, colon or $ in a path"));
        }
        if statvfs(&parent)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("it is mounted noexec"));
        }
        let mode = parent.metadata()?.mode();
        if mode & 0o002 != 0 && mode & STICKY == 0 {
            return Err(io::Error::other("any user may replace what is in it"));
        }
        let name = format!("softstep-{}", geteuid().as_raw());
        let mut folder = parent.join(&name);
        if !Self::make_or_accept(&folder)? {
            // Someone has planted that name.
            folder = tempfile::Builder::new().prefix(&(name + ".")).tempdir_in(&parent)?.keep();
        }
        fs::set_permissions(&folder, Permissions::from_mode(READABLE_BY_ALL))?;
        Ok(Self { path: folder, is_chosen: false })
    }

    /// Whether the path is now a real folder that only this user can change.
    fn make_or_accept(folder: &Path) -> io::Result<bool> {
        match DirBuilder::new().mode(READABLE_BY_ALL).create(folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        let found = folder.symlink_metadata()?;
        Ok(found.is_dir()
            && found.uid() == geteuid().as_raw()
            && found.mode() & WRITABLE_BY_OTHERS == 0)
    }

    /// A folder that the user chose, and so answers for.
    pub fn chosen(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        Ok(Self { path: folder.canonicalize()?, is_chosen: true })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A folder inside it.
    pub fn folder(&self, name: &str) -> io::Result<Self> {
        let folder = self.path.join(name);
        fs::create_dir_all(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(READABLE_BY_ALL))?;
        Ok(Self { path: folder, is_chosen: self.is_chosen })
    }

    /// Makes sure that a file holds `bytes`. One that does already is kept, since running agents
    /// know their file by its inode.
    pub fn put(&self, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        if let Some((folder, rest)) = name.split_once('/') {
            return self.folder(folder)?.put(rest, bytes);
        }
        let path = self.path.join(name);
        if self.is_chosen && path.exists() && !is_earlier_version(&path, bytes) {
            return Err(io::Error::other(format!(
                "{} exists and is not softstep's; remove it, or choose another folder",
                path.display()
            )));
        }
        let is_there = || fs::read(&path).is_ok_and(|found| found == bytes);
        if is_there() {
            // Cleaners of temporary folders go by this time.
            let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
            return Ok(path);
        }
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        if limit.is_some_and(|limit| limit < bytes.len() as u64) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut staged = tempfile::NamedTempFile::new_in(&self.path)?;
        staged.write_all(bytes)?;
        staged.as_file().set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
        if let Err(lost) = staged.into_temp_path().persist_noclobber(&path)
            && !is_there()
        {
            lost.path.persist(&path)?;
        }
        Ok(path)
    }
}

/// Whether a file is what some softstep wrote in the place of `bytes`.
fn is_earlier_version(path: &Path, bytes: &[u8]) -> bool {
    let Some(found) = path.is_file().then(|| fs::read(path).ok()).flatten() else { return false };
    let holds = |mark: &[u8]| found.windows(mark.len()).any(|it| it.eq_ignore_ascii_case(mark));
    let first_line = bytes.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    match bytes.starts_with(b"\x7fELF") {
        _ if found == bytes => true,
        true => found.starts_with(b"\x7fELF") && holds(b"SOFTSTEP_SPOOL"),
        false => holds(b"softstep") || first_line.len() > 40 && found.starts_with(first_line),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usual_name(parent: &Path) -> PathBuf {
        parent.join(format!("softstep-{}", geteuid().as_raw()))
    }

    #[test]
    fn a_planted_link_or_open_folder_is_never_used() {
        let (linked, open, bait) = [(); 3].map(|()| tempfile::tempdir().unwrap()).into();
        std::os::unix::fs::symlink(bait.path(), usual_name(linked.path())).unwrap();
        fs::create_dir(usual_name(open.path())).unwrap();
        fs::set_permissions(usual_name(open.path()), Permissions::from_mode(0o777)).unwrap();
        for parent in [linked.path(), open.path()] {
            let path = InstallDir::within(parent).unwrap().put("a.so", b"code").unwrap();
            assert!(!path.starts_with(usual_name(parent)));
            assert_eq!(fs::read_dir(usual_name(parent)).unwrap().count(), 0);
        }
    }

    #[test]
    fn a_right_file_keeps_its_inode_and_a_damaged_one_is_replaced() {
        let parent = tempfile::tempdir().unwrap();
        let dir = InstallDir::within(parent.path()).unwrap();
        let path = dir.put("a.so", b"code").unwrap();
        let inode = path.metadata().unwrap().ino();
        assert_eq!(dir.put("a.so", b"code").unwrap().metadata().unwrap().ino(), inode);
        fs::write(&path, b"co").unwrap();
        assert_eq!(fs::read(dir.put("a.so", b"code").unwrap()).unwrap(), b"code");
    }
}
