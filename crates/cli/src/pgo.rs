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
    let outcome = Destination::check(&args.output, args.append, &args.command).and_then(|to| {
        pgo::collect(&args.command, args.wait_all, |collected| store(&collected, &to, args))
    });
    let (status, stored) = match outcome {
        Ok(outcome) => outcome,
        Err(error) => {
            terminal::error(&error.to_string());
            return ExitCode::from(error.exit_status());
        }
    };
    let is_stored = stored.unwrap_or_else(|error| {
        terminal::error(&format!("{} was not written: {error}", args.output.display()));
        false
    });
    if status.success() && !is_stored {
        return ExitCode::from(FAILED);
    }
    softstep_recorder::command::end_as(status)
}

/// Writes the file and tells the user. False if there is no new file.
fn store(collected: &Collected, destination: &Destination, args: &Args) -> bool {
    let stored = if collected.processes > 0 {
        destination.store(&collected.counts, replace)
    } else {
        let why = match collected.warnings.is_empty() {
            true => {
                "the program must be built with clang's -fprofile-generate or \
                     -fprofile-instr-generate, or rustc's -Cprofile-generate"
            }
            false => "the warnings above say why",
        };
        Err(format!("no counts were saved, so {} was not written; {why}", args.output.display()))
    };
    collected.warnings.iter().for_each(|text| terminal::warning(text));
    match &stored {
        Err(failure) => terminal::error(failure),
        Ok(()) if args.quiet => {}
        Ok(()) => print_summary(collected, args),
    }
    stored.is_ok()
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
