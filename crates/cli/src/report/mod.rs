//! `softstep report`.

mod contents;
mod json;
mod locks;
mod path;
pub mod text;
mod threads;
mod tree;

use std::str::FromStr;

use anyhow::bail;
use softstep_profile::analysis::Coverage;
use softstep_profile::filter::Glob;
use softstep_profile::frames::Frames;
use softstep_profile::tasks::{self, Tracks};

use crate::input::InputArgs;
use crate::{caveats, terminal};
use contents::{Grouping, Request, Sort, Subject};

#[derive(clap::Args)]
#[group(skip)]
#[command(group(clap::ArgGroup::new("subject").args(["tree", "callers", "callees", "by"])))]
pub struct Args {
    /// Show the call tree, from the roots down
    #[arg(long, conflicts_with = "sort")]
    tree: bool,
    /// Show who calls this function: its name, part of its name, or a glob
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<Glob>,
    /// Show what this function calls
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<Glob>,
    /// Group by function, line, file, library, process, thread, task, lock or label:KEY
    #[arg(long, value_name = "WHAT", value_parser = Grouping::from_str)]
    by: Option<Grouping>,
    /// The column that orders the rows [default: self; for callers and callees, total]
    #[arg(long, value_enum, ignore_case = true)]
    sort: Option<Sort>,
    /// Show at most this many rows; 0 shows all [default: 30; in a tree, all of 0.5% or more; in
    /// JSON, all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Print JSON, with whole names
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut input =
        args.input.load_showing(Frames::Program, matches!(args.by, Some(Grouping::Task)))?;
    if matches!(args.by, Some(Grouping::Lock)) && (!input.profile.is_wall() || input.path.is_some())
    {
        bail!(
            "--by lock needs the waits of all threads; record with --mode wall, and choose neither another measure nor --critical-path"
        );
    }
    let heading = if args.json { Vec::new() } else { text::heading(&mut input) };
    let is_overview =
        !args.tree && args.callers.is_none() && args.callees.is_none() && args.by.is_none();
    if is_overview && input.path.is_none() {
        tasks::give_tracks(&mut input.profile, Tracks::One);
    }
    let subject = match (args.tree, &args.callers, &args.callees, &args.by) {
        (true, ..) => Subject::Tree,
        (_, Some(function), ..) => Subject::Callers(function),
        (_, _, Some(function), _) => Subject::Callees(function),
        (.., Some(grouping)) => Subject::Groups(grouping),
        _ => input.path.as_ref().map_or(Subject::Overview, Subject::Path),
    };
    let request = Request { subject, sort: args.sort };
    let limit = args.limit.map(|rows| if rows == 0 { usize::MAX } else { rows });
    let mut notes = caveats::notes(&input.profile, &Coverage::of(&input.profile));
    notes.extend(caveats::tasks(&input.profile).filter(|_| input.path.is_none()));
    if args.json {
        let document = json::document(&input, &request, limit, &notes)?;
        input.check_unchanged()?;
        return crate::json::print(&document);
    }
    terminal::to_stdout(|page| {
        text::print(page, &input, &heading, &request, limit)?;
        input.check_unchanged()?;
        if !notes.is_empty() {
            page.line("")?;
        }
        (notes.iter()).try_for_each(|note| page.line(format!("note: {note}")))
    })
}
