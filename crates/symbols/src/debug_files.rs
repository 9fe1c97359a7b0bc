//! Finding the files that hold a binary's debug information.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::binary::Binary;
use crate::debuginfod::Client;
use crate::elf::{Elf, hex};
use crate::regular_file::under;

/// A file of debug information, and where it was found if that was on disk.
pub(crate) struct DebugFile {
    pub elf: Elf,
    pub path: Option<PathBuf>,
}

/// The places to look for one binary's debug files.
pub(crate) struct Search<'a> {
    pub binary: &'a Binary,
    pub folders: &'a [PathBuf],
    pub debuginfod: Option<&'a Client>,
}

impl Search<'_> {
    /// The separate debug file: by build id, then by debuglink, then from a server.
    pub fn separate(&self, own: Option<&Elf>) -> Option<DebugFile> {
        let build_id = &self.binary.identity.build_id;
        self.by_build_id(build_id)
            .or_else(|| self.by_debuglink(own?))
            .or_else(|| self.download(build_id))
    }

    /// The file that `dwz` moved shared entries to, for the DWARF in `elf`, which lies at `path`.
    pub fn supplementary(&self, elf: &Elf, path: Option<&Path>) -> Option<Elf> {
        let link = elf.read_named(".gnu_debugaltlink");
        let (name, build_id) = split_name(&link)?;
        let path = path.map(resolved);
        let stated = path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/")).join(name);
        let found = self
            .first([stated], |elf| elf.build_id == build_id)
            .or_else(|| self.by_build_id(build_id))
            .or_else(|| self.download(build_id));
        Some(found?.elf)
    }

    /// A `.dwo` file, where the compiler left it or beside the binary.
    pub fn split_unit(&self, path: &Path) -> Option<Elf> {
        let beside = self.binary.identity.path.with_file_name(path.file_name()?);
        Some(self.first([path.to_owned(), beside], |_| true)?.elf)
    }

    /// The `.dwp` package beside the binary.
    pub fn split_package(&self) -> Option<Elf> {
        let path = resolved(&self.binary.identity.path).with_added_extension("dwp");
        Some(self.first([path], |_| true)?.elf)
    }

    fn by_build_id(&self, build_id: &[u8]) -> Option<DebugFile> {
        let (first, rest) = build_id.split_first()?;
        let name = format!(".build-id/{first:02x}/{}.debug", hex(rest));
        let paths = self.folders.iter().map(|folder| folder.join(&name));
        self.first(paths, |elf| elf.build_id == build_id)
    }

    fn by_debuglink(&self, own: &Elf) -> Option<DebugFile> {
        let link = own.read_named(".gnu_debuglink");
        let (name, rest) = split_name(&link)?;
        let crc = u32::from_le_bytes(*rest.last_chunk()?);
        let path = resolved(&self.binary.identity.path);
        let home = path.parent()?;
        let folders = [home.to_owned(), home.join(".debug")]
            .into_iter()
            .chain(self.folders.iter().map(|folder| under(folder, home)));
        self.first(folders.map(|folder| folder.join(name)), |elf| elf.crc32() == Some(crc))
    }

    fn download(&self, build_id: &[u8]) -> Option<DebugFile> {
        Some(DebugFile { elf: self.debuginfod?.fetch(build_id)?, path: None })
    }

    /// The first acceptable file, here or under the program's root.
    fn first(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        accept: impl Fn(&Elf) -> bool,
    ) -> Option<DebugFile> {
        let root = self.binary.root.as_deref();
        paths
            .into_iter()
            .flat_map(|path| {
                let inside = root.map(|root| under(root, &path));
                std::iter::once(path).chain(inside)
            })
            .find_map(|path| {
                Some(DebugFile { elf: Elf::open(&path).filter(&accept)?, path: Some(path) })
            })
    }
}

fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Splits a link section into its file name and what follows.
fn split_name(link: &[u8]) -> Option<(&Path, &[u8])> {
    let name = CStr::from_bytes_until_nul(link).ok()?.to_bytes();
    Some((Path::new(OsStr::from_bytes(name)), &link[name.len() + 1..]))
}
