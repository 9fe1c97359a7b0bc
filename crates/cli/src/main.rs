//! The `softstep` command: arguments and printing.

mod annotate;
mod asprof;
mod call_path;
mod caveats;
mod continuous;
mod diff;
mod doctor;
mod dump;
mod export;
mod filter_args;
mod info;
mod input;
mod json;
mod library;
mod manual;
mod memory;
mod merge;
mod output;
mod pair;
mod pause;
mod pgo;
mod push;
mod record;
mod report;
mod source;
mod summary;
mod terminal;
mod top;
mod units;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use softstep_embed::ASPROF_NAME;

/// A sampling profiler for whole process trees on Linux.
#[derive(Parser)]
#[command(name = "softstep", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile a command, or a running process, and everything that it starts
    Record(record::Args),
    /// Stop sampling for a while, in a recording that is running
    Pause(pause::Args),
    /// Go on sampling in a recording that is paused
    Resume(pause::Args),
    /// Show the heaviest functions, as a table or a call tree
    Report(report::Args),
    /// Show a function's source, or its instructions, with the cost of each line
    Annotate(annotate::Args),
    /// Show the heaviest functions of a running process, live
    Top(top::Args),
    /// Show what each thread of a running process is doing now, and who it waits for
    Dump(dump::Args),
    /// Show what was recorded, and what was not
    Info(info::Args),
    /// Open the interactive page in a browser
    View(view::Args),
    /// Write a profile in another tool's format
    Export(export::Args),
    /// Join profiles into one file
    Merge(merge::Args),
    /// Gather exact counts for profile-guided optimisation from an instrumented command
    Pgo(pgo::Args),
    /// Show what works on this machine, what does not, and the remedy
    Doctor,
    /// Print the path of a drop-in for another profiler, or of softstep's own library
    Library(library::Args),
    /// Profile a running JVM with async-profiler's commands and options
    Asprof(asprof::Args),
    /// What a library starts when its program profiles itself
    #[command(hide = true)]
    ServeScopes,
    /// Show what changed between two profiles
    Diff(diff::Args),
    /// Send a profile to Pyroscope or an OpenTelemetry collector
    Push(push::Args),
    /// Print a completion script for a shell
    Completions(manual::CompletionsArgs),
    /// Print the manual page
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    match parse().command {
        Command::Record(args) => record::run(args),
        Command::Pgo(args) => pgo::run(&args),
        Command::Pause(args) => status_of(pause::run(&args, true)),
        Command::Resume(args) => status_of(pause::run(&args, false)),
        Command::Asprof(args) => status_of(asprof::run(&args)),
        Command::Library(args) => status_of(library::run(&args)),
        Command::ServeScopes => status_of(library::serve()),
        Command::Doctor => status_of(doctor::run()),
        Command::Report(args) => status_of(report::run(&args)),
        Command::Annotate(args) => status_of(annotate::run(&args)),
        Command::Top(args) => status_of(top::run(&args)),
        Command::Dump(args) => status_of(dump::run(&args)),
        Command::Info(args) => status_of(info::run(&args)),
        Command::Export(args) => status_of(export::run(&args)),
        Command::Merge(args) => status_of(merge::run(&args)),
        Command::View(args) => status_of(view::run(&args)),
        Command::Push(args) => status_of(push::run(&args)),
        Command::Diff(args) => diff::run(&args),
        Command::Completions(args) => status_of(manual::completions(&args, Cli::command())),
        Command::Man(args) => status_of(manual::man(&args, Cli::command())),
    }
}

/// `record` and `pgo` exit with their command's status, so their own bad usage is 125 and not 2.
fn parse() -> Cli {
    let mut words = Vec::from_iter(std::env::args_os());
    if words.first().is_some_and(|name| std::path::Path::new(name).ends_with(ASPROF_NAME)) {
        words.splice(..1, ["softstep".into(), ASPROF_NAME.into()]);
    }
    Cli::try_parse_from(words).unwrap_or_else(|error| {
        let is_wrapper =
            std::env::args_os().nth(1).is_some_and(|name| name == "record" || name == "pgo");
        let _ = error.print();
        std::process::exit(if is_wrapper && error.use_stderr() { 125 } else { error.exit_code() })
    })
}

/// Reports a failure in one line. A reader that closes the pipe early, like `head`, is no failure.
fn status_of(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if terminal::is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    terminal::error(&format!("{error:#}"));
    ExitCode::FAILURE
}
