//! Where pages go that the user has not named.
//!
//! Ubuntu's browsers are snaps. A snap has a `/tmp` of its own, and snapd's `home` interface lets it
//! read only files that the user owns in the home folder, outside `~/snap` and the hidden folders
//! there. That rules out every usual place for a temporary file or a cache.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use rustix::process::geteuid;
use tempfile::TempPath;

const FOLDER: &str = "softstep-pages";
const PREFIX: &str = "temporary-page-";
const RANDOM_LETTERS: usize = 8;
const SUFFIX: &str = ".html";

/// A page stays a while, so that its tab can be reloaded.
const MAX_PAGES: usize = 10;
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// An empty file that only the user can read. It is removed unless it is kept.
pub fn new_page() -> io::Result<TempPath> {
    // Under `sudo`, HOME may still be that of a user who could not remove what root puts there.
    let home = env::var_os("HOME").map(PathBuf::from);
    let home = home.filter(|home| fs::metadata(home).is_ok_and(|found| is_own(&found)));
    let in_home = home.and_then(|home| new_page_in(&home.join(FOLDER)).ok());
    let temporary = env::temp_dir().join(format!("{FOLDER}-{}", geteuid().as_raw()));
    in_home.map_or_else(|| new_page_in(&temporary), Ok)
}

fn new_page_in(folder: &Path) -> io::Result<TempPath> {
    let folder = path::absolute(folder)?;
    make_private_folder(&folder)?;
    remove_old_pages(&folder);
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).rand_bytes(RANDOM_LETTERS).suffix(SUFFIX);
    Ok(builder.tempfile_in(folder)?.into_temp_path())
}

fn is_own(found: &fs::Metadata) -> bool {
    found.uid() == geteuid().as_raw()
}

fn make_private_folder(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        made => return made,
    }
    let found = fs::symlink_metadata(folder)?;
    if !found.is_dir() || !is_own(&found) {
        return Err(io::Error::other(format!("{} is not a folder of yours", folder.display())));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Makes room for one more. A page that the user has renamed stays, like any other file.
fn remove_old_pages(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let pages = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_page_name));
    let mut pages = Vec::from_iter(
        pages.filter_map(|page| Some((page.metadata().ok()?.modified().ok()?, page.path()))),
    );
    pages.sort_by_key(|&(written, _)| Reverse(written));
    for (rank, (written, path)) in pages.into_iter().enumerate() {
        if rank + 1 >= MAX_PAGES || written.elapsed().is_ok_and(|age| age > MAX_AGE) {
            // Another `view` may just have removed it.
            let _ = fs::remove_file(path);
        }
    }
}

fn is_page_name(name: &str) -> bool {
    let middle = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(SUFFIX));
    middle.is_some_and(|it| {
        it.len() == RANDOM_LETTERS && it.bytes().all(|c| c.is_ascii_alphanumeric())
    })
}
