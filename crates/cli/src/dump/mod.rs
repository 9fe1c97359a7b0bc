//! `softstep dump`.

mod json;
mod tasks;
mod text;

use clap::value_parser;
use softstep_profile::analysis::LockWaits;
use softstep_profile::frames::Frames;
use softstep_profile::model::{Marker, Place, Sample};
use softstep_recorder::dump::{Dump, Holder};
use tasks::Tasks;

use crate::filter_args::parse_frames;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// The process to look at, with its descendants
    #[arg(short, long, value_parser = value_parser!(u32).range(1..))]
    pid: u32,
    /// Look at this process only
    #[arg(long)]
    no_children: bool,
    /// Show all frames, all but a runtime's plumbing, only those of interpreters and JIT compilers, or
    /// only native ones
    #[arg(long, value_name = "all|program|runtime|native", default_value = "program", value_parser = parse_frames)]
    frames: Frames,
    /// Print JSON, with each thread by itself
    #[arg(long)]
    json: bool,
}

/// One thread as it is shown.
struct Shown<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    sample: Sample,
    /// False for a running thread that could not be sampled.
    has_stack: bool,
    /// What it waits for, such as `mutex table_lock`.
    awaited: Option<String>,
    holders: &'a [Holder],
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut dump = softstep_recorder::dump::dump(args.pid, !args.no_children)?;
    // Hidden frames may be those that tell a wait for a lock, or that there is no stack.
    let (profile, locks) = (&dump.profile, LockWaits::of(&dump.profile));
    let facts = Vec::from_iter(profile.samples().map(|Sample { state, stack, object, .. }| {
        let leaf = profile.locations[profile.stacks[stack].location].place;
        let awaited =
            object.map(|id| profile.objects[id].describe(locks.is_lock_wait(state, stack, object)));
        (!matches!(leaf, Place::Marker(Marker::Unobserved | Marker::NoRegisters)), awaited)
    }));
    let mut by_task = dump.profile.clone();
    softstep_profile::tasks::show(&mut by_task);
    args.frames.apply(&mut by_task);
    args.frames.apply(&mut dump.profile);
    let tasks = Tasks::of(&by_task);

    let Dump { profile, holders, deadlocks, warnings } = &dump;
    warnings.iter().for_each(|text| terminal::warning(text));
    let threads = profile.samples().zip(facts).zip(holders).map(
        |((sample, (has_stack, awaited)), holders)| {
            let (pid, thread) = (
                profile.processes[profile.image_of(&sample).process].pid,
                &profile.threads[sample.thread],
            );
            Shown {
                pid,
                tid: thread.tid,
                name: thread.name_at(u64::MAX),
                sample,
                has_stack,
                awaited,
                holders,
            }
        },
    );
    let threads = Vec::from_iter(threads);
    match args.json {
        true => crate::json::print(&json::document(profile, &threads, &tasks, deadlocks)),
        false => {
            terminal::to_stdout(|page| text::print(page, profile, &threads, &tasks, deadlocks))
        }
    }
}
