//! `softstep view`.

mod browser;
mod excerpts;
mod folder;
mod page;

use std::io::{self, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail};
pub use excerpts::Excerpts;
pub use page::{write_comparison, write_page};
use softstep_formats::Format;
use softstep_profile::analysis::Comparison;
use softstep_profile::file::DEFAULT_FILE;
use softstep_profile::frames::Frames;

use crate::filter_args::FilterArgs;
use crate::input::{Input, PeriodArgs};
use crate::output::Target;
use crate::source::SourceArgs;
use crate::units::count;
use crate::{pair, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or a profile such as pprof, folded, `perf script`, speedscope, .cpuprofile or
    /// JFR; - is standard input
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// A later profile, to compare the first with
    after: Option<PathBuf>,
    /// Keep the page here [default: a file in ~/softstep-pages that only you can read]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Write the page and print its path, but start no browser
    #[arg(long)]
    no_open: bool,
    /// Leave source code out of the page, so that it can be shared
    #[arg(long, conflicts_with = "source_path")]
    no_source: bool,
    #[command(flatten)]
    source: SourceArgs,
    /// Compare shares of each profile's total, for runs of different length or on other machines
    #[arg(long, requires = "after")]
    shares: bool,
    #[command(flatten)]
    period: PeriodArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if args.output.as_deref() == Some(Path::new("-")) {
        bail!("a browser needs a file; to print the page, use `softstep export --format html`");
    }
    let path = match &args.after {
        None => show_one(args)?,
        Some(after) => show_two(args, [&args.file, after])?,
    };
    terminal::to_stdout(|page| page.line(path.display()))?;
    if !args.no_open
        && let Err(why) = browser::open(&path)
    {
        terminal::warning(&format!(
            "no browser was started: {why:#}; set BROWSER, or open the page yourself, on any machine"
        ));
    }
    Ok(())
}

fn show_one(args: &Args) -> anyhow::Result<PathBuf> {
    let input = Input::load_for_page(&args.file, &args.period, &args.filter, Frames::Program)?;
    input.print_warnings();
    let source = args.excerpts(input.fullest(), &args.file);
    args.save(&[&args.file], source.as_ref(), |out| write_page(&input, source.as_ref(), out))
}

fn show_two(args: &Args, paths: [&Path; 2]) -> anyhow::Result<PathBuf> {
    let by = if args.shares { Comparison::Shares } else { Comparison::Amounts };
    let inputs = pair::load(paths, &args.period, &args.filter, Frames::Program, by)?;
    pair::check_drawable(&inputs, paths)?;
    let source = args.excerpts(&inputs[1], paths[1]);
    args.save(&paths, source.as_ref(), |out| {
        write_comparison(inputs.each_ref(), paths, by, source.as_ref(), out)
    })
}

impl Args {
    fn excerpts(&self, input: &Input, path: &Path) -> Option<Excerpts> {
        (!self.no_source).then(|| Excerpts::of(&input.profile, path, &self.source))
    }

    /// Writes the page where it belongs, and returns that path.
    fn save(
        &self,
        inputs: &[&Path],
        source: Option<&Excerpts>,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<PathBuf> {
        let Some(output) = &self.output else {
            let page =
                folder::new_page().context("cannot make a file for the page; name one with -o")?;
            Target::check(&page, Format::Html, inputs, None)?.write(produce)?;
            return Ok(page.keep()?);
        };
        let path = path::absolute(output)?;
        Target::check(&path, Format::Html, inputs, None)?.write(produce)?;
        if let Some(files) = source.map(Excerpts::file_count).filter(|&files| files > 0) {
            let files = count(files, "file");
            terminal::to_stderr(|page| {
                page.line(format!(
                    "note: the page holds source code from {files}; to share it without, add --no-source"
                ))
            });
        }
        Ok(path)
    }
}
