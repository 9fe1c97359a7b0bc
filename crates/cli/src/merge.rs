//! `softstep merge`.

use std::path::PathBuf;

use anyhow::{Context, bail};
use softstep_formats::Format;
use softstep_profile::merge::{Merger, why_irreplaceable};

use crate::input::{self, PeriodArgs};
use crate::output::{self, Target, is_same_file};
use crate::{terminal, units};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write; it may be one of the inputs
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Recordings or other tools' profiles; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    period: PeriodArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let target = Target::check(&args.output, Format::Softstep, &[], None)?;
    let mut merger = Merger::default();
    for path in &args.files {
        let name = input::name_of(path);
        let stored = input::read(path, &args.period)?;
        if is_same_file(path, &args.output)
            && let Some(why) = why_irreplaceable(&stored)
        {
            bail!("will not replace {name}, because {why}; merge into another file");
        }
        for damage in &stored.damage {
            terminal::warning(&format!("{name}: {damage}"));
        }
        if !stored.recordings.iter().all(|r| r.is_finished()) {
            terminal::warning(&format!(
                "{name}: a recording is unfinished; what it holds so far is merged"
            ));
        }
        let repeats = merger.add(stored);
        if repeats > 0 {
            let repeats = units::count(repeats, "recording");
            terminal::warning(&format!(
                "{name}: {repeats} also came in an earlier input, and will count once"
            ));
        }
    }
    input::measure_of(merger.recordings(), None)?;
    if merger.mixes_modes() {
        terminal::warning("the inputs mix CPU time with wall time");
    }
    let is_kept_whole = args.files.iter().any(|path| is_same_file(path, &args.output));
    if !is_kept_whole && args.output != *"-" && output::replaceable(&args.output).is_some() {
        softstep_recorder::make_way(&args.output)
            .with_context(|| format!("will not replace {}", args.output.display()))?;
    }
    target.write(|out| merger.write(out))
}
