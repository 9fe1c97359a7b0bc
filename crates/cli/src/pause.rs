//! `softstep pause` and `softstep resume`.

use std::path::PathBuf;

use softstep_profile::file::DEFAULT_FILE;

#[derive(clap::Args)]
pub struct Args {
    /// The file that is being recorded to
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
}

pub fn run(args: &Args, is_paused: bool) -> anyhow::Result<()> {
    Ok(softstep_recorder::set_paused(&args.file, is_paused)?)
}
