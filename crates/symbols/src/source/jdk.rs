//! The source of a JDK's classes, which is in its `src.zip`.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::DeflateDecoder;
use rawzip::{FileReader, RECOMMENDED_BUFFER_SIZE, ZipArchive, ZipArchiveEntryWayfinder};
use rustix::fs::OFlags;

use super::file::{MAX_SOURCE_BYTES, SourceFile};
use crate::regular_file;

/// JDK 8 has the archive four folders above `libjvm.so`'s own, and later ones have it one above.
const MAX_FOLDERS_UP: usize = 4;

/// One JDK's archive of source.
pub struct JdkSource {
    path: PathBuf,
    archive: ZipArchive<FileReader>,
    /// By their paths without the module, such as `java/util/HashMap.java`.
    entries: HashMap<Vec<u8>, ZipArchiveEntryWayfinder>,
}

impl JdkSource {
    /// That of the JDK which this `libjvm.so` belongs to, if it has one.
    pub fn beside(libjvm: &Path) -> Option<Self> {
        let folders = libjvm.parent()?.ancestors().skip(1).take(MAX_FOLDERS_UP);
        let path = folders.map(|folder| folder.join("src.zip")).find(|path| path.is_file())?;
        let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
        let file = regular_file::open(&path, OFlags::empty()).ok()?;
        let archive = ZipArchive::from_file(file, &mut buffer).ok()?;
        let (mut listed, mut entries) = (archive.entries(&mut buffer), HashMap::new());
        while let Some(entry) = listed.next_entry().ok()? {
            entries.insert(without_module(entry.file_path().as_ref()).to_vec(), entry.wayfinder());
        }
        Some(Self { path, archive, entries })
    }

    /// A file, and the path by which a person would know it.
    pub fn read(&self, file: &str) -> Option<(PathBuf, SourceFile)> {
        let entry = self.archive.get_entry(*self.entries.get(file.as_bytes())?).ok()?;
        let mut bytes = Vec::new();
        let reader = entry.verifying_reader(DeflateDecoder::new(entry.reader()));
        reader.take(MAX_SOURCE_BYTES).read_to_end(&mut bytes).ok()?;
        Some((self.path.join(file), SourceFile::from_bytes(bytes)))
    }
}

/// A module's name has a dot, as in `java.base`, and a package's folder has none.
fn without_module(path: &[u8]) -> &[u8] {
    let slash = path.iter().position(|&byte| byte == b'/');
    slash.filter(|&at| path[..at].contains(&b'.')).map_or(path, |at| &path[at + 1..])
}
