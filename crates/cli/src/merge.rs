//! `softstep merge`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::bail;
use softstep_profile::merge::{Merger, why_irreplaceable};

use crate::output::{self, Kind};
use crate::{input, terminal, units};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write; it may be one of the inputs
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// softstep, pprof or folded files; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut merger = Merger::default();
    for path in &args.files {
        let name = input::name_of(path);
        let stored = input::read(path)?;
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
    if merger.mixes_modes() {
        terminal::warning("the inputs mix CPU time with wall time");
    }
    output::write(&args.output, Kind::Binary, |out| merger.write(out))
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
