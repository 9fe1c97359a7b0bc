//! Loading the profile that a command reads.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail};
use softstep_profile::Profile;
use softstep_profile::analysis::Coverage;
use softstep_profile::file::Stored;

use crate::caveats;
use crate::filter_args::FilterArgs;
use crate::terminal;

/// Where `record` writes, and the other commands read, unless told otherwise.
pub const DEFAULT_FILE: &str = "out.softstep";

#[derive(clap::Args)]
pub struct InputArgs {
    /// A softstep, pprof or folded file; - is standard input
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    #[command(flatten)]
    filter: FilterArgs,
}

/// A profile, narrowed by the user's filters.
pub struct Input {
    pub profile: Profile,
    /// The weight before filtering, if there were filters.
    pub unfiltered_ns: Option<u64>,
    /// Whatever makes it less than it seems.
    pub warnings: Vec<String>,
}

impl InputArgs {
    /// Loads and filters the profile, and warns of whatever makes it less than it seems.
    pub fn load(&self) -> anyhow::Result<Input> {
        let input = Input::load(&self.file, &self.filter)?;
        for text in &input.warnings {
            terminal::warning(text);
        }
        Ok(input)
    }
}

impl Input {
    /// Loads and filters a profile. Its warnings are for the caller to print.
    pub fn load(path: &Path, filters: &FilterArgs) -> anyhow::Result<Self> {
        let mut profile = Profile::from_stored(read(path)?);
        let mut warnings = caveats::warnings(&profile, &Coverage::of(&profile));
        let filter = filters.to_filter();
        let unfiltered_ns = (!filter.is_empty()).then(|| profile.sampled_ns());
        warnings.extend(filter.apply(&mut profile).map(|why| why.to_string()));
        filters.frames().apply(&mut profile);
        Ok(Self { profile, unfiltered_ns, warnings })
    }
}

/// Reads a profile in any format.
pub fn read(path: &Path) -> anyhow::Result<Stored> {
    let name = || name_of(path);
    let bytes = read_bytes(path).with_context(|| format!("cannot read {}", name()))?;
    if path != "-" && path.is_file() && softstep_formats::is_softstep_file(&bytes) {
        // It may be one that a recorder left unfinished.
        softstep_recorder::open(path, &bytes).with_context(name)
    } else {
        let mut stored = softstep_formats::read(&bytes).with_context(name)?;
        if softstep_formats::gperftools::recognises(&bytes) {
            name_from_binaries(&mut stored, path);
        }
        Ok(stored)
    }
}

/// For a format that holds only addresses. A binary that is newer than the profile is not used.
fn name_from_binaries(stored: &mut Stored, path: &Path) {
    let written =
        path.metadata().and_then(|found| found.modified()).unwrap_or_else(|_| SystemTime::now());
    let unix_ns = written.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    for recording in &mut stored.recordings {
        softstep_recorder::name_frames(recording, unix_ns as u64);
    }
}

pub fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path == "-" {
        io::stdin().read_to_end(&mut bytes)?;
        return Ok(bytes);
    }
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && path == DEFAULT_FILE => {
            bail!("there is none here; name a file, or make one with `softstep record -- COMMAND`")
        }
        opened => opened?,
    };
    let kind = file.metadata()?.file_type();
    if kind.is_char_device() || kind.is_block_device() {
        bail!("it is a device, not a profile");
    }
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
