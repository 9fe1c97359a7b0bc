//! The source of a profile's functions, as it is on this machine now.

mod binary;
mod change;
mod extent;
mod finder;
mod names;
mod text;

use std::path::{Path, PathBuf};

pub use finder::{Missing, Source, SourceFinder};
pub use names::{SEPARATORS, bare_name, without_arguments};
use softstep_profile::Profile;

#[derive(clap::Args)]
pub struct SourceArgs {
    /// Look for source files in this folder and below it; may be repeated
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    source_path: Vec<PathBuf>,
}

impl SourceArgs {
    /// A finder for a profile that was read from `profile_path`.
    pub fn finder<'a>(&self, profile: &'a Profile, profile_path: &Path) -> SourceFinder<'a> {
        let here = std::env::current_dir().ok();
        let beside = profile_path.canonicalize().ok().filter(|path| path.is_file());
        let beside = beside.and_then(|path| Some(path.parent()?.to_owned()));
        let mut usual = Vec::from_iter(here.into_iter().chain(beside));
        usual.dedup();
        SourceFinder::new(profile, self.source_path.clone(), usual)
    }
}

fn parse_folder(text: &str) -> Result<PathBuf, String> {
    match std::fs::metadata(text) {
        Ok(found) if found.is_dir() => Ok(text.into()),
        Ok(_) => Err("expected the folder that holds the source, and this is a file".into()),
        Err(error) => Err(error.to_string()),
    }
}
