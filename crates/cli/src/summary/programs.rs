//! For a tree: the programs that took the time, and what they were given.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::sum_by;
use softstep_profile::model::{ImageId, ThreadId};

use crate::terminal::Page;
use crate::units::percent;

const ROWS: usize = 3;

/// A program or a command is named once it has one part in this many of the time.
const NOTABLE_RATIO: u64 = 100;

pub fn print(
    page: &mut Page<'_>,
    profile: &Profile,
    heading: &str,
    times_ns: impl Iterator<Item = (ThreadId, u64)>,
) -> io::Result<()> {
    let sampled = times_ns.filter(|&(_, ns)| ns > 0);
    let images = sum_by(sampled.map(|(thread, ns)| (profile.threads[thread].image, ns)));
    let whole: u64 = images.iter().map(|&(_, ns)| ns).sum();
    let command = |image: ImageId| profile.images[image].brief_command();
    let commands = sum_by(images.iter().map(|&(image, ns)| (command(image), ns)));
    let is_notable = |rank: usize, ns: u64| rank == 0 || ns >= whole / NOTABLE_RATIO;

    // Where the command itself took all the time, the user knows that already.
    let first_processes = profile.processes.values().filter(|process| process.parent.is_none());
    let mut first_commands = first_processes.flat_map(|it| &it.images).map(|&image| command(image));
    let is_alone = commands.get(1).is_none_or(|&(_, ns)| !is_notable(1, ns));
    if is_alone && commands.first().is_none_or(|(only, _)| first_commands.any(|it| it == *only)) {
        return Ok(());
    }

    let program = |image: ImageId| profile.images[image].program();
    let programs = sum_by(images.iter().map(|&(image, ns)| (program(image), ns)));
    let notable = programs.iter().enumerate().filter(|&(rank, &(_, ns))| is_notable(rank, ns));
    let shares = notable.take(ROWS).map(|(_, &(name, ns))| {
        match images.iter().filter(|&&(image, _)| program(image) == name).count() {
            1 => format!("{name:.40} {}", percent(ns, whole)),
            runs => format!("{name:.40} {} in {runs} runs", percent(ns, whole)),
        }
    });
    page.line(format!("{heading}: {}", Vec::from_iter(shares).join(", ")))?;
    let rows = commands.iter().enumerate().filter(|&(rank, &(_, ns))| is_notable(rank, ns));
    rows.take(ROWS).try_for_each(|(_, (command, ns))| {
        page.line(format!("  {:>6}  {command}", percent(*ns, whole)))
    })
}
