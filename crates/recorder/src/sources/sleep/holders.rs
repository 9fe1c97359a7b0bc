//! Which of some processes have a descriptor for a pipe, a socket or a file.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use softstep_spool::Action;

use crate::time::{MILLISECOND, monotonic_ns};
use crate::{procfs, sys};

/// Descriptors that were listed this lately are taken to be the same, if they have what is sought.
const FRESH_NS: u64 = 50 * MILLISECOND;

/// One process's descriptors, by where their links in `/proc` lead.
#[derive(Default)]
struct Listing {
    descriptors: FxHashMap<PathBuf, Vec<u32>>,
    /// The process's CPU time when they were listed. One that has not run has not changed them.
    cpu_ns: Option<u64>,
}

#[derive(Default)]
pub struct Holders {
    listings: FxHashMap<u32, Listing>,
    fresh_until_ns: u64,
}

pub fn link_path(pid: u32, descriptor: u32) -> String {
    format!("/proc/{pid}/fd/{descriptor}")
}

impl Holders {
    pub fn add_process(&mut self, pid: u32) {
        self.listings.insert(pid, Listing::default());
        self.fresh_until_ns = 0;
    }

    pub fn remove_process(&mut self, pid: u32) {
        self.listings.remove(&pid);
    }

    /// Each process id and descriptor that leads to `target`, and is open for this action.
    pub fn find(&mut self, target: &Path, action: Action) -> Vec<(u32, u32)> {
        let known = (monotonic_ns() < self.fresh_until_ns).then(|| self.look_up(target, action));
        known.filter(|found| !found.is_empty()).unwrap_or_else(|| {
            self.listings.iter_mut().for_each(|(&pid, listing)| listing.update(pid));
            self.fresh_until_ns = monotonic_ns() + FRESH_NS;
            self.look_up(target, action)
        })
    }

    fn look_up(&self, target: &Path, action: Action) -> Vec<(u32, u32)> {
        let access = match action {
            Action::Write => libc::S_IWUSR,
            Action::Read => libc::S_IRUSR,
            Action::Close => libc::S_IRUSR | libc::S_IWUSR,
        };
        let all = self.listings.iter().flat_map(|(&pid, listing)| {
            listing.descriptors.get(target).into_iter().flatten().map(move |&it| (pid, it))
        });
        // A link's own permissions say how its descriptor was opened.
        let is_open = |&(pid, descriptor): &(u32, u32)| {
            std::fs::symlink_metadata(link_path(pid, descriptor))
                .is_ok_and(|it| it.mode() & access != 0)
        };
        all.filter(is_open).collect()
    }
}

impl Listing {
    fn update(&mut self, pid: u32) {
        let cpu_ns = sys::process::cpu_ns(pid);
        if std::mem::replace(&mut self.cpu_ns, cpu_ns) == cpu_ns && cpu_ns.is_some() {
            return;
        }
        self.descriptors.clear();
        for descriptor in procfs::descriptors(pid) {
            if let Ok(target) = std::fs::read_link(link_path(pid, descriptor)) {
                self.descriptors.entry(target).or_default().push(descriptor);
            }
        }
    }
}
