//! The `.profdata` file, from the check that it can be written to the moment when it is replaced.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use softstep_formats::Format;
use softstep_llvm::{Counts, indexed};

use crate::Error;
use crate::output::check_is_no_input;

/// Where counts will go.
pub struct Destination {
    /// Free of links.
    path: PathBuf,
    append: bool,
}

impl Destination {
    /// Finds, before the command runs, whatever would keep its counts from being stored.
    pub fn check(path: &Path, append: bool, command: &[OsString]) -> Result<Self, Error> {
        let destination =
            Self { path: path.canonicalize().unwrap_or_else(|_| path.into()), append };
        let words = Vec::from_iter(command.iter().map(|word| word.to_string_lossy().into_owned()));
        let check = || {
            Format::Profdata.check_name(path)?;
            destination.try_out()?;
            if append || destination.is_null() { Ok(()) } else { check_is_no_input(path, &words) }
        };
        check().map_err(|cause| Error::Output { path: path.into(), cause })?;
        Ok(destination)
    }

    fn try_out(&self) -> io::Result<()> {
        if self.is_null() {
            return Ok(());
        }
        if self.path == Path::new("-") || fs::metadata(&self.path).is_ok_and(|it| !it.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        tempfile::tempfile_in(self.folder()).map_err(|error| io::Error::from(error.kind()))?;
        Format::Profdata.check_contents(&self.path, &|_| false)?;
        self.existing().map(drop)
    }

    fn is_null(&self) -> bool {
        self.path == Path::new("/dev/null")
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
    }

    /// The counts to add to.
    fn existing(&self) -> io::Result<Option<Counts>> {
        let mut bytes = Vec::new();
        if self.append && self.path.try_exists()? {
            File::open(&self.path)?.read_to_end(&mut bytes)?;
        }
        (!bytes.is_empty()).then(|| indexed::read(&bytes).map_err(io::Error::other)).transpose()
    }

    /// Has `replace` put the file's new contents in place, atomically. If that cannot be done, the
    /// counts go to a temporary file, which the error names.
    pub fn store(
        &self,
        counts: &Counts,
        replace: impl FnOnce(&Path, &[u8]) -> io::Result<()>,
    ) -> Result<(), String> {
        let attempt = || {
            // The file is about to be another, so its folder is what runs take turns at.
            let turn = self.append.then(|| File::open(self.folder())).transpose()?;
            turn.iter().try_for_each(File::lock)?;
            let mut sum = self.existing()?;
            if let Some(sum) = &mut sum {
                sum.merge(counts).map_err(io::Error::other)?;
                if sum.clashes() > 0 {
                    return Err(io::Error::other("some of its functions have other counters"));
                }
            }
            replace(&self.path, &indexed::write(sum.as_ref().unwrap_or(counts)))
        };
        attempt().map_err(|error| {
            let rescue = match rescue(counts) {
                Ok(path) => format!("this run's counts are in {}", path.display()),
                Err(error) => format!("nor could the counts be put elsewhere: {error}"),
            };
            format!("cannot write {}: {error}; {rescue}", self.path.display())
        })
    }
}

fn rescue(counts: &Counts) -> io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("softstep-").suffix(".profdata").tempfile()?;
    file.write_all(&indexed::write(counts))?;
    Ok(file.keep()?.1)
}
