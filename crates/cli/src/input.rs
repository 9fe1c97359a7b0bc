//! Loading the profile that a command reads.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, bail};
use softstep_profile::Profile;
use softstep_profile::analysis::Coverage;
use softstep_profile::file::{Stored, StoredRecording};
use softstep_profile::model::{Measure, Unit};
pub use softstep_recorder::DEFAULT_FILE;

use crate::caveats;
use crate::filter_args::FilterArgs;
use crate::terminal;
use crate::units::parse_duration;

#[derive(clap::Args)]
pub struct InputArgs {
    /// A recording, or a profile such as pprof, folded, `perf script`, speedscope, .cpuprofile or
    /// JFR; - is standard input
    #[arg(default_value = DEFAULT_FILE)]
    pub file: PathBuf,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

#[derive(clap::Args)]
pub struct PeriodArgs {
    /// The CPU time of one count, such as 10ms, for a file that does not say [folded stacks: 1ms]
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    period: Option<u64>,
}

fn parse_period(text: &str) -> Result<u64, String> {
    let ns = u64::try_from(parse_duration(text)?.as_nanos()).ok().filter(|&ns| ns > 0);
    ns.ok_or_else(|| "expected a time above zero, such as 10ms".into())
}

/// The end of a sentence that offers `--period`, if that would help.
pub fn period_remedy<'a>(measures: impl IntoIterator<Item = Option<&'a Measure>>) -> &'static str {
    match measures.into_iter().flatten().any(|measure| measure.unit == Unit::Samples) {
        true => ", or give the length of a sample, as in --period 1ms",
        false => "",
    }
}

/// Refuses recordings whose weights cannot be added up.
pub fn check_one_measure(recordings: &[StoredRecording]) -> anyhow::Result<()> {
    let mut measures = recordings.iter().map(StoredRecording::measure);
    let first = measures.next().flatten();
    if let Some(other) = measures.find(|&measure| measure != first) {
        let (remedy, [first, other]) =
            (period_remedy([first, other]), [first, other].map(Measure::describe));
        bail!("{first} cannot be added to {other}; keep them in separate files{remedy}");
    }
    Ok(())
}

/// Refuses a profile that is not of time, for something that would call it so.
pub fn check_is_time(profile: &Profile, taker: &str) -> anyhow::Result<()> {
    if let measure @ Some(_) = profile.measure() {
        let (what, remedy) = (Measure::describe(measure), period_remedy([measure]));
        bail!(
            "{taker} takes only CPU or wall time, and this profile holds {what}; export it as \
             pprof, folded, svg, html or speedscope{remedy}"
        );
    }
    Ok(())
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
        let input = Input::load(&self.file, &self.period, &self.filter)?;
        for text in &input.warnings {
            terminal::warning(text);
        }
        Ok(input)
    }
}

impl Input {
    /// Loads and filters a profile. Its warnings are for the caller to print.
    pub fn load(path: &Path, period: &PeriodArgs, filters: &FilterArgs) -> anyhow::Result<Self> {
        let stored = read(path, period)?;
        check_one_measure(&stored.recordings).with_context(|| name_of(path))?;
        let mut profile = Profile::from_stored(stored);
        let mut warnings = caveats::warnings(&profile, &Coverage::of(&profile));
        let filter = filters.to_filter();
        let unfiltered_ns = (!filter.is_empty()).then(|| profile.sampled_ns());
        warnings.extend(filter.apply(&mut profile).map(|why| why.to_string()));
        filters.frames().apply(&mut profile);
        Ok(Self { profile, unfiltered_ns, warnings })
    }
}

/// Reads a profile in any format.
pub fn read(path: &Path, period: &PeriodArgs) -> anyhow::Result<Stored> {
    let mut stored = read_as_it_is(path, period.period)?;
    for recording in &mut stored.recordings {
        softstep_recorder::improve_names(recording);
        period.period.inspect(|&period_ns| recording.assume_period(period_ns));
    }
    Ok(stored)
}

fn read_as_it_is(path: &Path, period_ns: Option<u64>) -> anyhow::Result<Stored> {
    let name = || name_of(path);
    let bytes = read_bytes(path).with_context(|| format!("cannot read {}", name()))?;
    if path != "-" && path.is_file() && softstep_formats::is_softstep_file(&bytes) {
        // It may be one that a recorder left unfinished.
        softstep_recorder::open(path, &bytes).with_context(name)
    } else {
        let mut stored =
            softstep_formats::read_with_period(&bytes, period_ns).with_context(name)?;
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
    if path == "-" {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes)?;
        return Ok(bytes);
    }
    match softstep_recorder::stream::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && path == DEFAULT_FILE => {
            bail!("there is none here; name a file, or make one with `softstep record -- COMMAND`")
        }
        read => Ok(read?),
    }
}
