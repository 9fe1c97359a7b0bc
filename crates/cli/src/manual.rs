//! `softstep completions` and `softstep man`, both made from the command line's own definition.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Command;
use clap_complete::Shell;

use crate::output::{self, Kind};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to write a script for
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Write a page for softstep and one for each command into this folder
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub fn completions(args: &CompletionsArgs, mut cli: Command) -> anyhow::Result<()> {
    // Into memory, since the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut cli, "softstep", &mut script);
    output::write(Path::new("-"), Kind::Text, |out| out.write_all(&script))
}

pub fn man(args: &ManArgs, cli: Command) -> anyhow::Result<()> {
    let cli = cli.disable_help_subcommand(true);
    let Some(folder) = &args.output else {
        let page = clap_mangen::Man::new(cli);
        return output::write(Path::new("-"), Kind::Text, |out| page.render(out));
    };
    (fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(cli, folder)))
        .with_context(|| format!("cannot write to {}", folder.display()))
}
