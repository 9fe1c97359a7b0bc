//! `softstep annotate`.

mod costs;
mod instructions;
mod lines;
mod listing;
mod matching;

use std::path::PathBuf;

use listing::Listing;
use matching::Selection;
use softstep_profile::file::DEFAULT_FILE;
use softstep_profile::filter::Glob;
use softstep_profile::frames::Frames;

use crate::filter_args::FilterArgs;
use crate::input::{Input, PeriodArgs};
use crate::source::SourceArgs;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The function: its name, the end of its name, or a glob
    #[arg(id = "annotated", value_name = "FUNCTION")]
    function: Glob,
    /// A recording, or another tool's profile that has lines; - is standard input
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Show machine instructions beside the source, each with its cost
    #[arg(long)]
    asm: bool,
    /// Also show long stretches that cost nothing
    #[arg(long)]
    unfold: bool,
    /// Show at most this many of the functions that match; 0 shows all
    #[arg(short = 'n', long, value_name = "FUNCTIONS", default_value_t = 5)]
    limit: usize,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (input, Selection { names, functions }) = load(args)?;
    let profile = &input.profile;
    let limit = if args.limit == 0 { usize::MAX } else { args.limit };
    let sources = args.source.finder(profile, &args.file);
    let mut listing = Listing::new(profile, &names, sources, args.unfold);
    let print = if args.asm { instructions::print } else { lines::print };
    terminal::to_stdout(|page| {
        input.print_total(page)?;
        page.rows(&functions, limit, |page, function| {
            listing.heading(page, function)?;
            print(page, &mut listing, function)
        })?;
        listing.print_notes(page)
    })?;
    // These come last, where a long listing does not push them off the screen.
    listing.warnings().for_each(terminal::warning);
    Ok(())
}

/// The profile without the plumbing of runtimes, unless the function is part of that.
fn load(args: &Args) -> anyhow::Result<(Input, Selection)> {
    let input = Input::load(&args.file, &args.period, &args.filter, Frames::Program)?;
    input.warnings.iter().for_each(|text| terminal::warning(text));
    // A pipe cannot be read a second time.
    let may_reload = args.filter.frames().is_none() && args.file.is_file();
    match Selection::of(&input.profile, &args.function) {
        Ok(selection) => Ok((input, selection)),
        Err(error) if may_reload => {
            drop(input);
            load_plumbing(args).map_err(|_| error)
        }
        Err(error) => Err(error),
    }
}

fn load_plumbing(args: &Args) -> anyhow::Result<(Input, Selection)> {
    let mut input = Input::load(&args.file, &args.period, &args.filter, Frames::All)?;
    let mut selection = Selection::of(&input.profile, &args.function)?;
    // The interpreted frames below an interpreter's loop would take all of its self time.
    if selection.functions.iter().all(|it| !input.profile.functions[it.id].is_runtime()) {
        Frames::Native.apply(&mut input.profile);
        selection = Selection::of(&input.profile, &args.function)?;
    }
    Ok((input, selection))
}
