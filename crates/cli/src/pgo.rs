//! `softstep pgo`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use softstep_recorder::pgo::{self, Collected, Destination};

use crate::output::{self, Kind};
use crate::terminal;
use crate::units::count;

/// The status of a run whose command succeeded but whose counts could not be stored.
const FAILED: u8 = 125;

#[derive(clap::Args)]
pub struct Args {
    /// Where to write the profile that -fprofile-use takes
    #[arg(short, long, value_name = "OUT", default_value = "default.profdata")]
    output: PathBuf,
    /// Add to OUT rather than replace it; safe from many runs at once
    #[arg(long)]
    append: bool,
    /// Go on until every descendant has ended, daemons too
    #[arg(long)]
    wait_all: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// The command to run, with its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> ExitCode {
    let outcome = Destination::check(&args.output, args.append, &args.command)
        .and_then(|destination| Ok((destination, pgo::collect(&args.command, args.wait_all)?)));
    let (destination, (status, collected)) = match outcome {
        Ok(outcome) => outcome,
        Err(error) => {
            terminal::error(&error.to_string());
            return ExitCode::from(error.exit_status());
        }
    };
    collected.warnings.iter().for_each(|text| terminal::warning(text));
    if collected.processes == 0 {
        terminal::warning(&format!(
            "no counts were saved, so {} was not written; the program must be built with clang's \
             -fprofile-generate or -fprofile-instr-generate, or rustc's -Cprofile-generate",
            args.output.display()
        ));
    } else if let Err(failure) = destination.store(&collected.counts, replace) {
        terminal::error(&failure);
        if status.success() {
            return ExitCode::from(FAILED);
        }
    } else if !args.quiet {
        print_summary(&collected, args);
    }
    softstep_recorder::command::end_as(status)
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    output::write(path, Kind::Binary, |out| out.write_all(bytes))
        .map_err(|error| io::Error::other(error.root_cause().to_string()))
}

fn print_summary(Collected { counts, processes, fates, .. }: &Collected, args: &Args) {
    terminal::to_stderr(|page| {
        page.line(format!(
            "softstep: {} the counts of {} to {}; {} of {} ran",
            if args.append { "added" } else { "wrote" },
            count(*processes, "process"),
            args.output.display(),
            counts.run_count(),
            count(counts.function_count(), "function"),
        ))?;
        fates.iter().try_for_each(|(fate, number)| page.line(format!("{number:>7} {fate}")))
    });
}
