//! Looks for a source file in folders, by the end of its path.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// How many entries of one tree are listed. It may be the user's whole home.
const MAX_ENTRIES: usize = 100_000;

/// A path in a profile can have any length, and each of its tails costs a system call.
const MAX_TAIL: usize = 32;

/// Some folders, and all that is below them.
pub struct SourceFolders {
    roots: Vec<PathBuf>,
    by_name: OnceCell<HashMap<OsString, Vec<PathBuf>>>,
}

impl SourceFolders {
    /// Nothing is read until a file is asked for.
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self { roots, by_name: OnceCell::new() }
    }

    /// The files that have the name of `wanted`, first those that share most of its path.
    pub fn candidates(&self, wanted: &Path) -> Vec<PathBuf> {
        let Some(name) = wanted.file_name() else { return Vec::new() };
        // These are found even where the listing stopped short, or through a link.
        let direct = self.roots.iter().flat_map(|root| tails(wanted).map(|tail| root.join(tail)));
        let listed = self.by_name.get_or_init(|| self.list()).get(name).into_iter().flatten();
        let mut seen = HashSet::new();
        let mut found = Vec::from_iter(direct.filter(|path| path.is_file()).chain(listed.cloned()));
        found.retain(|path| seen.insert(path.clone()));
        found.sort_by_key(|path| Reverse(shared_tail(path, wanted)));
        found
    }

    /// Whether a file is in one of the folders itself, and not below it.
    pub fn is_at_top(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| path.parent() == Some(root))
    }

    /// Lists the trees breadth first, without hidden folders and links to folders.
    fn list(&self) -> HashMap<OsString, Vec<PathBuf>> {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for root in &self.roots {
            let (mut folders, mut room) = (VecDeque::from([root.clone()]), MAX_ENTRIES);
            while let Some(folder) = folders.pop_front().filter(|_| room > 0) {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                let mut entries = Vec::from_iter(entries.take(room));
                entries.sort_by_cached_key(fs::DirEntry::file_name);
                room -= entries.len();
                for entry in entries {
                    let name = entry.file_name();
                    if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        by_name.entry(name).or_default().push(entry.path());
                    } else if !name.as_encoded_bytes().starts_with(b".") {
                        folders.push_back(entry.path());
                    }
                }
            }
        }
        by_name
    }
}

/// How many components at the ends of two paths agree.
pub fn shared_tail(one: &Path, other: &Path) -> usize {
    one.components().rev().zip(other.components().rev()).take_while(|(a, b)| a == b).count()
}

/// `c.py`, `b/c.py` and `a/b/c.py` for `/a/b/c.py`. None of them leads out of a folder.
fn tails(path: &Path) -> impl Iterator<Item = PathBuf> {
    let names = path.components().rev().take_while(|part| matches!(part, Component::Normal(_)));
    names.take(MAX_TAIL).scan(None, |tail: &mut Option<PathBuf>, name| {
        let name = Path::new(name.as_os_str());
        *tail = Some(tail.as_ref().map_or_else(|| name.into(), |tail| name.join(tail)));
        tail.clone()
    })
}
