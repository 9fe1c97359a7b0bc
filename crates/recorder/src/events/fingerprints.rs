//! Notes what the sampled source files hold, so that a reader can tell when one has changed.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::FxHashSet;
use softstep_profile::file::event::{Event, Fingerprint};
use softstep_symbols::source::SourceFile;

/// After so many files, or so many bytes, no more are read.
const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 64 << 20;

/// Where a relative path is tried, below the program's working folder. A class file knows only its
/// package and the name of its source.
const SOURCE_ROOTS: [&str; 3] = ["", "src/main/java", "src"];

#[derive(Default)]
pub struct Fingerprints {
    seen: FxHashSet<String>,
    bytes: u64,
}

impl Fingerprints {
    /// Reads a file the first time that it is met. `code_time` is when its code was built or
    /// loaded, and `pid` is a process that runs it.
    pub fn add(
        &mut self,
        file: &str,
        code_time: Option<SystemTime>,
        pid: Option<u32>,
        events: &mut Vec<Event>,
    ) {
        let is_full = self.seen.len() >= MAX_FILES || self.bytes >= MAX_BYTES;
        if is_full || self.seen.contains(file) {
            return;
        }
        self.seen.insert(file.into());
        let mut paths = paths_of(Path::new(file), pid).into_iter();
        if let Some((source, path)) = paths.find_map(|it| Some((SourceFile::read(&it).ok()?, it))) {
            self.bytes += source.size();
            events.push(Event::Fingerprint(Fingerprint {
                file: file.into(),
                found_at: path.to_str().filter(|_| !file.starts_with('/')).map(Into::into),
                checksum: source.checksum(),
                is_newer_than_code: code_time.is_some() && source.modified > code_time,
            }));
        }
    }
}

fn paths_of(file: &Path, pid: Option<u32>) -> Vec<PathBuf> {
    if file.is_absolute() {
        // A process in a container or a chroot has another file at this path.
        let in_root = pid.map(|pid| format!("/proc/{pid}/root{}", file.display()).into());
        return in_root.into_iter().chain([file.into()]).collect();
    }
    let folder = pid.and_then(|pid| std::fs::read_link(format!("/proc/{pid}/cwd")).ok());
    let folder = folder.or_else(|| std::env::current_dir().ok());
    folder.iter().flat_map(|folder| SOURCE_ROOTS.map(|root| folder.join(root).join(file))).collect()
}
