//! Opens the file that another process has mapped, wherever it has gone since.
//!
//! That process chose the path, so only regular files are opened.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::procfs::Mapping;
use crate::time::SECOND;

/// What is known of such a file.
pub struct MappedFile<'a> {
    /// The process, if the recorder can see it.
    pub pid: Option<u32>,
    /// As that process would write it.
    pub path: &'a Path,
    pub inode: u64,
    /// Where it is mapped.
    pub addresses: Option<Range<u64>>,
    /// When it was mapped, since 1970, if the mapping may have gone. Its inode can then have been
    /// given to another file, but that one is younger.
    pub mapped_ns: Option<u64>,
}

impl<'a> MappedFile<'a> {
    /// The file of a mapping that is still there.
    pub fn of(pid: u32, mapping: &'a Mapping) -> Self {
        let Mapping { path, inode, addresses, .. } = mapping;
        Self {
            pid: Some(pid),
            path,
            inode: *inode,
            addresses: Some(addresses.clone()),
            mapped_ns: None,
        }
    }

    /// The very file.
    pub fn open(&self) -> Option<File> {
        self.candidates().find_map(|(file, is_the_one)| is_the_one.then_some(file))
    }

    /// Each file that might be it, with whether its inode says so. A build id can tell where an
    /// inode cannot, as on some overlay file systems.
    pub fn candidates(&self) -> impl Iterator<Item = (File, bool)> + use<> {
        let process = self.pid.map(|pid| PathBuf::from(format!("/proc/{pid}")));
        let by_name = process.iter().map(|process| self.path_in(process)).chain([self.path.into()]);
        // These links lead to files that are in use, whose inodes cannot have been reused.
        let by_address =
            self.addresses.iter().map(|it| format!("map_files/{:x}-{:x}", it.start, it.end));
        let links = ["exe".into()].into_iter().chain(by_address);
        let links = links.filter_map(|link| Some((process.as_ref()?.join(link), None)));
        let (paths, inode) =
            (Vec::from_iter(by_name.map(|it| (it, self.mapped_ns)).chain(links)), self.inode);
        paths.into_iter().filter_map(move |(path, newest_ns)| {
            let file = softstep_symbols::open_regular_file(&path, OFlags::empty()).ok()?;
            let found = file.metadata().ok()?;
            let changed_ns =
                i128::from(found.ctime()) * i128::from(SECOND) + i128::from(found.ctime_nsec());
            Some((file, found.ino() == inode && newest_ns.is_none_or(|ns| changed_ns <= ns.into())))
        })
    }

    /// What its path means to the process that has this folder in `/proc`.
    fn path_in(&self, process: &Path) -> PathBuf {
        let after = |start| self.path.strip_prefix(start).ok();
        match (after("/proc/self"), after("/dev/fd"), after("/")) {
            (Some(rest), ..) => process.join(rest),
            (_, Some(descriptor), _) => process.join("fd").join(descriptor),
            (.., Some(rest)) => process.join("root").join(rest),
            _ => process.join("cwd").join(self.path),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    fn known<'a>(path: &'a Path, file: &File) -> MappedFile<'a> {
        let (pid, inode) = (Some(std::process::id()), file.metadata().unwrap().ino());
        MappedFile { pid, path, inode, addresses: None, mapped_ns: None }
    }

    #[test]
    fn a_file_that_has_taken_its_path_or_its_inode_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("library.so");
        let first = File::create(&path).unwrap();
        assert!(known(&path, &first).open().is_some());
        assert!(MappedFile { mapped_ns: Some(SECOND), ..known(&path, &first) }.open().is_none());

        std::fs::remove_file(&path).unwrap();
        File::create(&path).unwrap();
        assert!(known(&path, &first).open().is_none());
        let descriptor = PathBuf::from(format!("/dev/fd/{}", first.as_raw_fd()));
        assert!(known(&descriptor, &first).open().is_some());
    }

    #[test]
    fn a_program_is_found_under_any_name_and_a_device_under_none() {
        let program = File::open("/proc/self/exe").unwrap();
        assert!(known(Path::new("/no/longer/here"), &program).open().is_some());
        assert!(known(Path::new("/dev/zero"), &File::open("/dev/zero").unwrap()).open().is_none());
    }
}
