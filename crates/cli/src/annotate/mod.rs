//! `softstep annotate`.

mod costs;
mod instructions;
mod lines;
mod listing;
mod matching;

use softstep_profile::filter::Glob;
use softstep_profile::names::FunctionNames;

use crate::input::InputArgs;
use crate::source::SourceArgs;
use crate::terminal;
use crate::units::percent;
use listing::Listing;

#[derive(clap::Args)]
pub struct Args {
    /// The function: its name, the end of its name, or a glob
    #[arg(id = "annotated", value_name = "FUNCTION")]
    function: Glob,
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
    input: InputArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let input = args.input.load()?;
    let profile = &input.profile;
    let names = FunctionNames::of(profile);
    let functions = matching::functions(profile, &names, &args.function)?;
    let limit = if args.limit == 0 { usize::MAX } else { args.limit };
    let sources = args.source.finder(profile, &args.input.file);
    let mut listing = Listing::new(profile, &names, sources, args.unfold);
    let print = if args.asm { instructions::print } else { lines::print };
    terminal::to_stdout(|page| {
        page.line(format!("Total: {}", profile.measure.amount(profile.total())))?;
        if let Some(all) = input.unfiltered_total {
            let (share, all) = (percent(profile.total(), all), profile.unit().text(all));
            page.line(format!("The filters keep {share} of {all}"))?;
        }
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
