//! `softstep report`.

pub mod functions;
mod groups;
mod wall;

use std::io;
use std::str::FromStr;

use softstep_profile::analysis::{Coverage, FlatProfile};
use softstep_profile::filter::Glob;

use crate::caveats;
use crate::input::{Input, InputArgs};
use crate::terminal::{self, Page};
use crate::units::percent;

const DEFAULT_ROWS: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// Show the call tree, from the roots down
    #[arg(long, conflicts_with_all = ["callers", "by"])]
    tree: bool,
    /// Show who calls this function; it may be a glob
    #[arg(long, value_name = "FUNCTION", conflicts_with = "by")]
    callers: Option<Glob>,
    /// Group by function, line, process, thread or label:KEY
    #[arg(long, value_name = "WHAT")]
    by: Option<Grouping>,
    /// Show at most this many rows; 0 shows all [default: 30; in a tree, all of 0.5% or more]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(Clone)]
enum Grouping {
    Function,
    Line,
    Process,
    Thread,
    Label(String),
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "function" => Ok(Self::Function),
            "line" => Ok(Self::Line),
            "process" => Ok(Self::Process),
            "thread" => Ok(Self::Thread),
            _ => (text.strip_prefix("label:").filter(|key| !key.is_empty()))
                .map(|key| Self::Label(key.into()))
                .ok_or("expected function, line, process, thread or label:KEY"),
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let input = args.input.load()?;
    let profile = &input.profile;
    terminal::to_stdout(|page| {
        let coverage = Coverage::of(profile);
        heading(page, &input, &coverage)?;
        if !profile.is_empty() {
            page.line("")?;
            body(page, &input, args)?;
            input.check_unchanged()?;
        }
        let notes = caveats::notes(profile, &coverage);
        if !notes.is_empty() {
            page.line("")?;
        }
        (notes.iter()).try_for_each(|note| page.line(format!("note: {note}")))
    })
}

fn heading(page: &mut Page<'_>, input: &Input, coverage: &Coverage<'_>) -> io::Result<()> {
    page.line(format!("Total: {}", input.profile.measure.amount(coverage.sampled)))?;
    if let Some(all) = input.unfiltered_total {
        let (share, all) = (percent(coverage.sampled, all), input.profile.unit().text(all));
        page.line(format!("The filters keep {share} of {all}"))
    } else if let Some(account) = caveats::cpu_account(coverage) {
        page.line(format!("Coverage: {account}"))
    } else {
        Ok(())
    }
}

fn body(page: &mut Page<'_>, input: &Input, args: &Args) -> io::Result<()> {
    let profile = &input.profile;
    let limit = args.limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
    let rows = limit.unwrap_or(DEFAULT_ROWS);
    if args.tree {
        return functions::tree(page, profile, limit);
    }
    if let Some(function) = &args.callers {
        return functions::callers(page, &FlatProfile::of(profile), function, rows);
    }
    // Most imports know nothing of threads, and would show all their time as one thread's, running.
    let knows_threads = profile.threads.values().any(|thread| thread.tid != 0)
        || profile.sums().all.running < profile.total();
    match (&args.by, profile.is_wall()) {
        (None, true) if knows_threads => wall::overview(page, profile, rows),
        (None | Some(Grouping::Function), _) => {
            functions::table(page, &FlatProfile::of(profile), "function", rows)
        }
        (Some(Grouping::Line), _) => {
            functions::table(page, &FlatProfile::by_line(profile), "line", rows)
        }
        (Some(Grouping::Process), _) => groups::processes(page, profile, rows),
        (Some(Grouping::Thread), _) => groups::threads(page, profile, rows),
        (Some(Grouping::Label(key)), _) => groups::label_values(page, profile, key, rows),
    }
}
