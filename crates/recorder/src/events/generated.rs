//! Finds the dumps in which JIT compilers describe an image's generated code.
//!
//! A compiler maps its dump so that profilers can find it. The dump is read as it grows, because
//! one address can hold different functions at different times.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::OFlags;
use softstep_symbols::{Frame, JitDump, open_regular_file};

use super::tree::Lineage;
use crate::procfs::{self, Mapping};
use crate::time::{MILLISECOND, Origin, SECOND, monotonic_ns};

/// While some code has no name, the process's mappings are searched for new dumps, with a pause
/// that grows.
const FIRST_PAUSE_NS: u64 = 50 * MILLISECOND;
const LONGEST_PAUSE_NS: u64 = 30 * SECOND;
const MAX_DUMPS: usize = 8;

/// Tells apart the functions that have been at one address.
pub type CodeId = (usize, usize);

/// One image's dumps. A forked child has its parent's too.
#[derive(Clone, Default)]
pub struct Dumps(Arc<Mutex<Found>>);

#[derive(Default)]
struct Found {
    /// Each with its inode, and whether it is the process's own.
    dumps: Vec<(u64, bool, JitDump)>,
    read_ns: u64,
    next_search_ns: u64,
    pause_ns: u64,
}

impl Found {
    fn add(&mut self, inode: u64, is_own: bool, file: Option<File>) {
        if let Some(mut dump) = file.filter(|_| self.dumps.len() < MAX_DUMPS).and_then(JitDump::new)
        {
            dump.read_on(monotonic_ns());
            self.dumps.push((inode, is_own, dump));
        }
    }

    fn read_on(&mut self) {
        self.read_ns = monotonic_ns();
        self.dumps.iter_mut().for_each(|(.., dump)| dump.read_on(self.read_ns));
    }

    fn find(&self, address: u64, time_ns: u64) -> Option<CodeId> {
        let found = self.dumps.iter().enumerate().filter_map(|(index, (_, is_own, dump))| {
            Some((*is_own, (index, dump.find(address, time_ns)?)))
        });
        found.max().map(|(_, id)| id)
    }

    fn search(&mut self, pid: u32) {
        self.pause_ns = (2 * self.pause_ns).clamp(FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
        self.next_search_ns = monotonic_ns() + self.pause_ns;
        for mapping in procfs::mappings(pid) {
            let name = mapping.path.file_name().unwrap_or_default().as_bytes();
            let is_dump = name.starts_with(b"jit-") && name.ends_with(b".dump");
            if is_dump && self.dumps.iter().all(|(inode, ..)| *inode != mapping.inode) {
                let is_own = name == file_name(pid).as_bytes();
                self.add(mapping.inode, is_own, open_mapped(pid, &mapping));
            }
        }
    }
}

fn file_name(pid: u32) -> String {
    format!("jit-{pid}.dump")
}

fn open_mapped(pid: u32, mapping: &Mapping) -> Option<File> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let path = if mapping.is_deleted {
        let mut descriptors = fs::read_dir(process.join("fd")).ok()?.flatten().map(|it| it.path());
        let is_it = |link: PathBuf| {
            link.as_os_str().as_bytes().starts_with(mapping.path.as_os_str().as_bytes())
        };
        descriptors.find(|path| fs::read_link(path).is_ok_and(is_it))?
    } else {
        mapping.path.clone()
    };
    let in_its_root = process.join("root").join(path.strip_prefix("/").ok()?);
    [path, in_its_root].iter().find_map(|path| open_regular_file(path, OFlags::empty()).ok())
}

impl Dumps {
    fn lock(&self) -> MutexGuard<'_, Found> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The code that was at an address at a time on the agents' clock, as far as is known by now.
    pub fn find(&self, pid: Option<u32>, address: u64, time_ns: u64) -> Option<CodeId> {
        let mut found = self.lock();
        if time_ns > found.read_ns {
            found.read_on();
        }
        found.find(address, time_ns).or_else(|| {
            let pid = pid.filter(|_| found.read_ns >= found.next_search_ns)?;
            found.search(pid);
            found.find(address, time_ns)
        })
    }

    /// Reads the last that was written. For a process that ended before its mappings were seen,
    /// looks where compilers put their dumps.
    pub fn catch_up(&self, lineage: &Lineage, origin: Origin) {
        let mut found = self.lock();
        found.read_on();
        if !found.dumps.is_empty() {
            return;
        }
        let user = lineage.user.unwrap_or(rustix::process::geteuid().as_raw());
        // Anyone can make a file in `/tmp`, and an earlier process may have had the same id.
        let is_genuine = |file: &File| {
            let is_new = |found: &fs::Metadata| found.mtime() as u64 + 1 >= origin.unix_ns / SECOND;
            file.metadata().is_ok_and(|found| [0, user].contains(&found.uid()) && is_new(&found))
        };
        for (generation, &pid) in lineage.pids.iter().enumerate() {
            let paths = [".", "/tmp"].map(|folder| Path::new(folder).join(file_name(pid)));
            let mut files =
                paths.iter().filter_map(|path| open_regular_file(path, OFlags::NOFOLLOW).ok());
            found.add(0, generation == 0, files.find(is_genuine));
        }
    }

    pub fn frame(&self, address: u64, time_ns: u64) -> Option<Frame> {
        let found = self.lock();
        found.dumps[found.find(address, time_ns)?.0].2.frame(address, time_ns)
    }

    pub fn is_empty(&self) -> bool {
        self.lock().dumps.is_empty()
    }
}
