//! Where the sources are.

use std::fs;
use std::path::{Path, PathBuf};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

#[track_caller]
pub fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// What is in a folder, in order.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    paths
}

/// Each crate's name, without `softstep-`, and its folder.
pub fn crates() -> Vec<(String, PathBuf)> {
    let named = |folder: PathBuf| (folder.file_name().unwrap().display().to_string(), folder);
    entries(&root().join("crates")).into_iter().map(named).collect()
}
