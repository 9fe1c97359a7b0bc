//! Loading the profile that a command reads.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, anyhow, bail};
use softstep_formats::{gperftools, stream};
use softstep_profile::Profile;
use softstep_profile::analysis::{Coverage, CriticalPath};
use softstep_profile::file::{DEFAULT_FILE, Stored, StoredRecording};
use softstep_profile::filter::Filter;
use softstep_profile::frames::Frames;
use softstep_profile::load::{MeasureError, choose_measure};
use softstep_profile::model::{Measure, Unit};
use softstep_profile::tasks::{self, Tracks};

use crate::caveats;
use crate::filter_args::FilterArgs;
use crate::terminal::{self, Page};
use crate::units::{parse_duration, percent};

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
pub fn period_remedy<'a>(measures: impl IntoIterator<Item = &'a Measure>) -> &'static str {
    match measures.into_iter().any(|measure| measure.unit == Unit::Samples) {
        true => ", or give the length of a sample, as in --period 1ms",
        false => "",
    }
}

/// The measure with this name, or else the main one. Refuses values that cannot be added up.
pub fn measure_of(recordings: &[StoredRecording], name: Option<&str>) -> anyhow::Result<Measure> {
    choose_measure(recordings, name).map_err(|error| match &error {
        MeasureError::Mixed(measures) => anyhow!("{error}{}", period_remedy(&**measures)),
        MeasureError::Absent { .. } | MeasureError::NoHeap(_) => error.into(),
    })
}

/// Refuses a profile that is not of time, for something that would call it so.
pub fn check_is_time(profile: &Profile, taker: &str) -> anyhow::Result<()> {
    let measure = &profile.measure;
    if !measure.is_time() {
        bail!(
            "{taker} takes only CPU or wall time, and this profile holds {measure}; export it as \
             pprof, folded, svg, html or speedscope{}",
            period_remedy([measure])
        );
    }
    Ok(())
}

const NO_WAKERS: &str = "no wait in this profile was ended by a thread that is in it, so the path \
    never leaves its first; `softstep record --mode wall` notes those, for all threads unless --threads is given";

const NO_TASKS: &str = "no sample in this profile has a task, so it is shown by thread; softstep follows \
    asyncio's tasks, greenlets, Ruby's fibers and virtual threads";

/// A profile, narrowed by the user's filters.
pub struct Input {
    pub profile: Profile,
    /// The total before filtering, if there were filters or it is a critical path.
    pub unfiltered_total: Option<u64>,
    /// Whether its total is 0 because all that it sampled was freed, which is an answer.
    pub is_empty_heap: bool,
    /// What the user has asked for, which has been applied.
    pub filter: Filter,
    /// The critical path that the samples are of, if they are of one.
    pub path: Option<CriticalPath>,
    /// Sentences about what it lacks.
    pub warnings: Vec<String>,
    /// For a page: the same by task if this is by thread, and the other way round.
    pub other: Option<Box<Input>>,
}

impl InputArgs {
    /// Whether the user has chosen a measure.
    pub fn names_measure(&self) -> bool {
        self.filter.measure().is_some()
    }

    /// Loads and filters the profile, and prints its warnings.
    pub fn load(&self) -> anyhow::Result<Input> {
        self.load_showing(Frames::All, false)
    }

    /// The same, with these frames unless the user has chosen others, and perhaps by task in any case.
    pub fn load_showing(&self, frames: Frames, by_task: bool) -> anyhow::Result<Input> {
        let filter = self.filter.with_tasks(by_task || self.filter.wants_tasks());
        Input::load(&self.file, &self.period, &filter, frames).inspect(Input::print_warnings)
    }

    /// As [`Input::load_for_page`], and prints the warnings.
    pub fn load_for_page(&self) -> anyhow::Result<Input> {
        Input::load_for_page(&self.file, &self.period, &self.filter, Frames::All)
            .inspect(Input::print_warnings)
    }
}

impl Input {
    /// Loads and filters a profile. Its warnings are for the caller to print. `frames` are those
    /// to show unless the user has chosen others.
    pub fn load(
        path: &Path,
        period: &PeriodArgs,
        filters: &FilterArgs,
        frames: Frames,
    ) -> anyhow::Result<Self> {
        Self::of(whole_profile(path, period, filters)?, path, filters, frames)
    }

    /// The same, with what the viewer's switch between threads and tasks needs.
    pub fn load_for_page(
        path: &Path,
        period: &PeriodArgs,
        filters: &FilterArgs,
        frames: Frames,
    ) -> anyhow::Result<Self> {
        let profile = whole_profile(path, period, filters)?;
        let has_both =
            !(profile.tasks.is_empty() || profile.is_by_task() || filters.wants_critical_path());
        let other =
            || Self::of(profile.clone(), path, &filters.with_tasks(!filters.wants_tasks()), frames);
        let other = has_both.then(other).transpose()?.map(|other| Box::new(other.with_tracks()));
        Ok(Self { other, ..Self::of(profile, path, filters, frames)?.with_tracks() })
    }

    fn of(
        mut profile: Profile,
        path: &Path,
        filters: &FilterArgs,
        frames: Frames,
    ) -> anyhow::Result<Self> {
        let mut warnings = caveats::warnings(&profile, &Coverage::of(&profile));
        match filters.wants_tasks() {
            true if profile.tasks.is_empty() => warnings.push(NO_TASKS.into()),
            true => tasks::show(&mut profile),
            false => {}
        }
        let filter = filters.to_filter();
        let total = profile.total();
        let frames = filters.frames().unwrap_or(frames);
        let (critical, no_match) = if filters.wants_critical_path() {
            let (critical, no_match) = CriticalPath::apply(&mut profile, &filter, frames)
                .with_context(|| name_of(path))?;
            warnings.extend(
                (!critical.has_wakers && profile.threads.len() > 1).then(|| NO_WAKERS.into()),
            );
            (Some(critical), no_match)
        } else {
            (None, filter.apply(&mut profile, frames))
        };
        let is_part = !filter.is_empty() || critical.is_some();
        let unfiltered_total = is_part.then(|| profile.whole_heap().unwrap_or(total));
        let is_empty_heap =
            profile.heap_measure().is_some() && profile.total() == 0 && no_match.is_none();
        warnings.extend(no_match.map(|why| why.to_string()));
        profile.check_unchanged().with_context(|| name_of(path))?;
        Ok(Self {
            profile,
            unfiltered_total,
            is_empty_heap,
            filter,
            path: critical,
            warnings,
            other: None,
        })
    }

    /// If it is by task, gives the tasks rows of their own, for a timeline. A path keeps its threads.
    pub fn with_tracks(mut self) -> Self {
        if self.path.is_none() {
            tasks::give_tracks(&mut self.profile, Tracks::SideBySide);
        }
        self
    }

    /// Of it and [the other](Self::other), the one that has the functions of suspended tasks too.
    pub fn fullest(&self) -> &Self {
        self.other.as_deref().filter(|other| other.profile.is_by_task()).unwrap_or(self)
    }

    pub fn print_warnings(&self) {
        self.warnings.iter().for_each(|text| terminal::warning(text));
    }

    /// Prints the total, and how much of everything the filters keep.
    pub fn print_total(&self, page: &mut Page<'_>) -> io::Result<()> {
        let (profile, total) = (&self.profile, self.profile.total());
        page.line(match self.path {
            Some(_) => format!("Total: {} on the critical path", profile.unit().text(total)),
            None => format!("Total: {}", profile.amount()),
        })?;
        // For `live` and `peak` a range of time changes the question, and leaves nothing out.
        let is_news =
            |&all: &u64| self.path.is_none() && (all != total || profile.heap_measure().is_none());
        let Some(all) = self.unfiltered_total.filter(is_news) else { return Ok(()) };
        let (share, all) = (percent(total, all), profile.unit().text(all));
        page.line(format!("The filters keep {share} of {all}"))
    }

    /// Samples are read again for most outputs. Call this afterwards, before the output is kept.
    pub fn check_unchanged(&self) -> io::Result<()> {
        self.profile.check_unchanged().map_err(io::Error::other)
    }
}

fn whole_profile(
    path: &Path,
    period: &PeriodArgs,
    filters: &FilterArgs,
) -> anyhow::Result<Profile> {
    let stored = read(path, period)?;
    let measure =
        measure_of(&stored.recordings, filters.measure()).with_context(|| name_of(path))?;
    Ok(Profile::with_measure(stored, measure))
}

/// Reads a profile in any format.
pub fn read(path: &Path, period: &PeriodArgs) -> anyhow::Result<Stored> {
    let mut stored = read_as_it_is(path, period.period)?;
    for recording in &mut stored.recordings {
        softstep_naming::improve_names(recording);
        if let Some(period_ns) = period.period {
            recording.assume_period(period_ns).with_context(|| name_of(path))?;
        }
    }
    Ok(stored)
}

fn read_as_it_is(path: &Path, period_ns: Option<u64>) -> anyhow::Result<Stored> {
    let (name, cannot_read) = (|| name_of(path), || format!("cannot read {}", name_of(path)));
    let mut bytes = Vec::new();
    if path == "-" {
        io::stdin().read_to_end(&mut bytes).with_context(cannot_read)?;
    } else {
        let file = open(path).with_context(cannot_read)?;
        if path.is_file()
            && let Some(stored) = softstep_formats::read_own_file(&file).with_context(name)?
        {
            let is_finished = stored.recordings.iter().all(StoredRecording::is_finished);
            return Ok(if is_finished { stored } else { softstep_recorder::recover(path, stored) });
        }
        bytes = stream::read_to_end(file).with_context(cannot_read)?;
    }
    let mut stored = softstep_formats::read_with_period(&bytes, period_ns).with_context(name)?;
    if gperftools::recognises(&bytes) || gperftools::recognises_heap(&bytes) {
        let written =
            path.metadata().and_then(|it| it.modified()).unwrap_or_else(|_| SystemTime::now());
        stored.recordings.iter_mut().for_each(|it| softstep_naming::name_frames(it, written));
    }
    Ok(stored)
}

pub fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

fn open(path: &Path) -> anyhow::Result<std::fs::File> {
    match stream::open_to_read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && path == DEFAULT_FILE => {
            bail!("there is none here; name a file, or make one with `softstep record -- COMMAND`")
        }
        opened => Ok(opened?),
    }
}
