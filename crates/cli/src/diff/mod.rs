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

use crate::filter_args::FilterArgs;
use crate::input::{self, Input, PeriodArgs};
use crate::output::Target;
use crate::terminal::{self, Page};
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
    if args.before == Path::new("-") && args.after == Path::new("-") {
        bail!("only one of the two profiles can come from standard input");
    }
    let prints_graph = args.svg.as_deref() == Some(Path::new("-"));
    if prints_graph && args.json {
        bail!("the graph and the JSON cannot both go to standard output; give --svg a file");
    }
    let inputs = [args.before.as_path(), &args.after];
    let graph = args.svg.as_ref().map(|path| Target::check(path, Format::Svg, &inputs, None));
    let graph = graph.transpose()?;
    let (before, after) = (load(&args.before, args)?, load(&args.after, args)?);
    let by = if args.shares { Comparison::Shares } else { Comparison::Amounts };
    let (first, second) = (&before.measure, &after.measure);
    if !first.adds_to(second) && !args.shares {
        let remedy = input::period_remedy([first, second]);
        bail!("one profile holds {first} and the other {second}; add --shares{remedy}");
    }
    if before.mode() != after.mode() {
        terminal::warning(
            "one profile is of CPU time and the other of wall time; add --state running",
        );
    }
    let difference = Difference::of(&before, &after, by);
    before.check_unchanged().and(after.check_unchanged())?;
    let [old_samples, new_samples] = difference.effective_samples;
    let table = Table { difference, units: [before.unit(), after.unit()], by };
    let mut shown = Ok(());
    if let Some(graph) = graph {
        shown = graph.write(|out| svg::write_difference(&before, &after, by, out));
    }
    let limit = args.limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
    let regression = args.fail_above.and_then(|limit| table.judge(limit));
    if args.json {
        let (limit, regression) = (limit.unwrap_or(usize::MAX), regression.as_deref());
        let document = json::document(&table, [&before, &after], inputs, limit, regression);
        shown = shown.and(crate::json::print(&document));
    } else if !prints_graph {
        shown = shown.and(terminal::to_stdout(|page| {
            total(page, "Before:", &args.before, &before, old_samples)?;
            total(page, "After:", &args.after, &after, new_samples)?;
            table.print(page, limit.unwrap_or(DEFAULT_ROWS))
        }));
    }
    // A closed pipe does not change the verdict.
    shown.or_else(|error| if terminal::is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    Ok(regression)
}

fn load(path: &Path, args: &Args) -> anyhow::Result<Profile> {
    let Input { profile, warnings, .. } =
        Input::load(path, &args.period, &args.filter, Frames::All)?;
    let name = input::name_of(path);
    for text in warnings {
        terminal::warning(&format!("{name}: {text}"));
    }
    if profile.total() == 0 {
        bail!("{name} has no samples to compare");
    }
    Ok(profile)
}

fn total(
    page: &mut Page<'_>,
    side: &str,
    path: &Path,
    profile: &Profile,
    samples: f64,
) -> io::Result<()> {
    let (amount, name) = (profile.measure.amount(profile.total()), input::name_of(path));
    let worth = format!(", worth {samples:.0} samples");
    let worth = if profile.measure.is_time() { &worth } else { "" };
    page.line(format!("{side:<8}{amount}{worth}, in {name}"))
}
