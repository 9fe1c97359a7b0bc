//! `softstep diff`.

mod json;
mod table;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use softstep_formats::{Format, svg};
use softstep_profile::Profile;
use softstep_profile::analysis::{Comparison, Difference};
use softstep_profile::frames::Frames;
use softstep_profile::model::HeapMeasure;

use crate::filter_args::FilterArgs;
use crate::input::{self, PeriodArgs};
use crate::output::Target;
use crate::terminal::{self, Page};
use crate::{pair, view};
use table::Table;

/// The statuses of `diff` and `cmp`, so that a script can tell a regression from a broken run.
const REGRESSION: u8 = 1;
const TROUBLE: u8 = 2;

const DEFAULT_ROWS: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier profile: a recording or another tool's file; - is standard input
    before: PathBuf,
    /// The later profile
    after: PathBuf,
    /// Exit with 1 if the total, or a function, grew by more than this part of the first profile's
    /// total, such as 5%, and by more than sampling noise
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_above: Option<f64>,
    /// Compare shares of each profile's total, for runs of different length or on other machines
    #[arg(long)]
    shares: bool,
    /// Also write a differential flame graph; with -, only that is printed
    #[arg(long, short = 'o', value_name = "OUT", visible_alias = "output")]
    svg: Option<PathBuf>,
    /// Also write the viewer's page that compares the two, with no source in it
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// Show at most this many rows; 0 shows all [default: 30; in JSON, all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Print JSON, with whole names
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).trim().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    Ok(percent.ok_or("expected a percentage, such as 5%")? / 100.0)
}

pub fn run(args: &Args) -> ExitCode {
    match compare(args) {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(regression)) => {
            terminal::error(&regression);
            ExitCode::from(REGRESSION)
        }
        Err(error) => {
            terminal::error(&format!("{error:#}"));
            ExitCode::from(TROUBLE)
        }
    }
}

/// Shows the difference, and gives the regression if there is one.
fn compare(args: &Args) -> anyhow::Result<Option<String>> {
    let to_stdout = |path: &Option<PathBuf>| path.as_deref() == Some(Path::new("-"));
    let printed = [to_stdout(&args.svg), to_stdout(&args.html), args.json];
    let printed = printed.into_iter().filter(|&is_printed| is_printed).count();
    if printed > 1 {
        bail!("only one of --svg, --html and --json can go to standard output; name a file");
    }
    let paths = [args.before.as_path(), &args.after];
    let graph = args.svg.as_ref().map(|path| Target::check(path, Format::Svg, &paths, None));
    let page = args.html.as_ref().map(|path| Target::check(path, Format::Html, &paths, None));
    let (graph, page) = (graph.transpose()?, page.transpose()?);
    let by = if args.shares { Comparison::Shares } else { Comparison::Amounts };
    // With every frame, nearly all of the heap would be the allocator's own.
    let is_of_heap = args.filter.measure().and_then(HeapMeasure::named).is_some();
    let frames = if is_of_heap { Frames::Program } else { Frames::All };
    let inputs = pair::load(paths, &args.period, &args.filter, frames, by)?;
    if graph.is_some() || page.is_some() {
        pair::check_drawable(&inputs, paths)?;
    }
    let [before, after] = inputs.each_ref().map(|input| &input.profile);
    let difference = Difference::of(before, after, by);
    before.check_unchanged().and(after.check_unchanged())?;
    let [old_samples, new_samples] = difference.effective_samples;
    let table = Table { difference, units: [before.unit(), after.unit()], by };
    let mut shown = Ok(());
    if let Some(graph) = graph {
        shown = graph.write(|out| svg::write_difference(before, after, by, out));
    }
    if let Some(page) = page {
        shown = shown
            .and(page.write(|out| view::write_comparison(inputs.each_ref(), paths, by, None, out)));
    }
    let limit = args.limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
    let regression = args.fail_above.and_then(|limit| table.judge(limit));
    if args.json {
        let (limit, regression) = (limit.unwrap_or(usize::MAX), regression.as_deref());
        let document = json::document(&table, [before, after], paths, limit, regression);
        shown = shown.and(crate::json::print(&document));
    } else if printed == 0 {
        shown = shown.and(terminal::to_stdout(|page| {
            total(page, "Before:", &args.before, before, old_samples)?;
            total(page, "After:", &args.after, after, new_samples)?;
            table.print(page, limit.unwrap_or(DEFAULT_ROWS))
        }));
    }
    // A closed pipe does not change the verdict.
    shown.or_else(|error| if terminal::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    Ok(regression)
}

fn total(
    page: &mut Page<'_>,
    side: &str,
    path: &Path,
    profile: &Profile,
    samples: f64,
) -> io::Result<()> {
    let (amount, name) = (profile.amount(), input::name_of(path));
    let worth = format!(", worth {samples:.0} samples");
    let worth = if profile.measure.is_time() { &worth } else { "" };
    page.line(format!("{side:<8}{amount}{worth}, in {name}"))
}
