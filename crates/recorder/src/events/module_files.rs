//! Getting at the file of a module, wherever it has gone.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use softstep_spool::is_transient;
use softstep_symbols::{Binary, Identity};

use crate::mapped_file::MappedFile;
use crate::{procfs, sys, well_known};

/// The largest file that is read out of a process's memory.
const MAX_MAPPED_BYTES: u64 = 512 << 20;
/// `cp` may write over a file in place. So a small file is copied into memory, and so is a larger
/// one that was modified lately.
const SMALL_BYTES: u64 = 1 << 20;
const MAX_COPIED_BYTES: u64 = 16 << 20;
const NEW: Duration = Duration::from_secs(3600);

/// Where a module is in a process that the recorder can see.
#[derive(Clone, Copy)]
pub struct Loaded {
    pub pid: u32,
    pub start: u64,
    /// Where its agent has mapped the whole file.
    pub file_address: Option<u64>,
}

pub fn open(identity: &Identity, loaded: Option<Loaded>) -> Binary {
    if identity.path == Path::new(procfs::VDSO) {
        return Binary::from_bytes(identity, sys::memory::vdso().to_vec());
    }
    let mut binary = Binary::open(identity, None);
    // With no build id to check, that could be a descriptor of the recorder's own.
    let is_doubtful = identity.build_id.is_empty()
        && ["/proc", "/dev/fd"].iter().any(|start| identity.path.starts_with(start));
    let Some(loaded) = loaded else { return binary };
    if is_doubtful || !binary.is_whole() {
        binary = through_process(identity, loaded, is_doubtful).unwrap_or(binary);
    }
    if binary.file().is_some_and(|file| may_be_overwritten(identity, file)) {
        binary.keep_copy();
    }
    binary
}

/// softstep replaces its own libraries only by renaming, so they need no copy.
fn may_be_overwritten(identity: &Identity, file: &File) -> bool {
    is_transient(identity.path.as_os_str().as_bytes())
        && !well_known::is_agent(&identity.path)
        && file.metadata().is_ok_and(|found| {
            let is_new = found.modified().is_ok_and(|time| time + NEW > identity.seen);
            found.nlink() > 0 && found.len() <= if is_new { MAX_COPIED_BYTES } else { SMALL_BYTES }
        })
}

/// For a path that means something else to that process, or a file that was moved or deleted.
fn through_process(identity: &Identity, loaded: Loaded, is_doubtful: bool) -> Option<Binary> {
    let process = PathBuf::from(format!("/proc/{}", loaded.pid));
    let by_path = (!is_doubtful).then(|| Binary::open(identity, Some(&process.join("root"))));
    if by_path.as_ref().is_some_and(Binary::is_whole) {
        return by_path;
    }
    let mappings = procfs::mappings(loaded.pid);
    let mapping_at =
        |address| mappings.iter().find(|it| it.addresses.contains(&address) && it.inode != 0);
    let mapping = mapping_at(loaded.start);
    let by_other_path = || {
        let mapped = MappedFile::of(loaded.pid, mapping?);
        let renamed = mapped.candidates();
        let mut candidates =
            MappedFile { path: &identity.path, ..mapped }.candidates().chain(renamed);
        candidates.find_map(|(file, has_its_inode)| {
            // With no build id, a file that could have been written to since is not believed.
            let is_unchanged =
                has_its_inode && file.metadata().ok()?.modified().ok()? <= identity.seen;
            let binary = (is_unchanged || !identity.build_id.is_empty())
                .then(|| Binary::from_file(identity, file));
            binary.filter(Binary::is_the_one_that_ran)
        })
    };
    let memory = || File::open(process.join("mem")).ok();
    let by_agent = || {
        let whole = mapping_at(loaded.file_address?).filter(|it| it.offset == 0)?;
        let (mut memory, mut bytes) = (memory()?, Vec::new());
        memory.seek(SeekFrom::Start(whole.addresses.start)).ok()?;
        let length = whole.addresses.end - whole.addresses.start;
        // The read fails at the end of the file, and keeps what came before.
        let _ = memory.take(length.min(MAX_MAPPED_BYTES)).read_to_end(&mut bytes);
        let is_whole = (bytes.len() as u64) < MAX_MAPPED_BYTES;
        is_whole.then(|| Binary::from_bytes(identity, bytes)).filter(Binary::is_the_one_that_ran)
    };
    let from_memory =
        || mapping.and_then(|_| Binary::from_memory(identity, &memory()?, loaded.start));
    by_other_path().or_else(by_agent).or_else(from_memory).or(by_path)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_new_library_is_copied_into_memory_unless_it_is_softsteps_own() {
        let (folder, agent) = (tempfile::tempdir().unwrap(), softstep_embed::agent_path().unwrap());
        let bytes_held = |name: &str| {
            let path = folder.path().join(name);
            std::fs::copy(&agent, &path).unwrap();
            let identity = Identity { path, build_id: Vec::new(), seen: SystemTime::now() };
            let loaded = Loaded { pid: std::process::id(), start: 0, file_address: None };
            let binary = open(&identity, Some(loaded));
            assert!(binary.is_whole());
            binary.bytes_held() as u64
        };
        assert_eq!(bytes_held("libprogram.so"), agent.metadata().unwrap().len());
        assert_eq!(bytes_held("libsoftstep.so"), 0);
        assert_eq!(bytes_held("softstep-agent-1.so"), 0);
    }
}
