//! The few lines that `record` prints when it ends.

mod code;
mod heap;
mod programs;
mod waits;

use std::io;
use std::path::Path;

use softstep_profile::Profile;
use softstep_profile::analysis::{Coverage, Relevance, WallTime};
use softstep_profile::file::DEFAULT_FILE;
use softstep_profile::frames::Frames;

use crate::terminal::{self, Page};
use crate::units::{count, quoted, time};
use crate::{caveats, memory};
use code::Code;

/// Prints the summary of the profile at `path` to standard error.
pub fn print(mut profile: Profile, path: &Path) {
    Frames::Program.apply(&mut profile);
    terminal::to_stderr(|page| write(page, &mut profile, path));
}

fn write(page: &mut Page<'_>, profile: &mut Profile, path: &Path) -> io::Result<()> {
    page.line(format!(
        "softstep: recorded {} and {} in {} to {}",
        count(profile.processes.len(), "process"),
        count(profile.thread_count(), "thread"),
        time(profile.duration_ns()),
        path.display()
    ))?;
    let account = caveats::cpu_account(&Coverage::of(profile));
    let account = account.unwrap_or_else(|| format!("sampled {}", time(profile.total())));
    if profile.has_heap() {
        page.line(format!("softstep: {account}"))?;
        heap::print(page, profile)?;
        profile.show_heap(None);
        if !profile.is_empty() && !profile.is_wall() {
            page.line("Where the time went:")?;
        }
    } else {
        let resident = memory::resident(profile, false).map(|text| format!("; {text}"));
        page.line(format!("softstep: {account}{}", resident.unwrap_or_default()))?;
    }

    let coverage = Coverage::of(profile);
    if profile.is_wall() {
        wall_time(page, profile)?;
    } else {
        cpu_time(page, profile)?;
    }

    for text in caveats::notes(profile, &coverage) {
        page.line(format!("note: {text}"))?;
    }
    for text in caveats::remarks(&coverage) {
        page.line(format!("note: {text}"))?;
    }
    for text in caveats::warnings(profile, &coverage) {
        page.line(format!("warning: {text}"))?;
    }

    let command = match (profile.has_heap(), profile.is_empty()) {
        (true, _) => "report --measure peak",
        (false, false) => "report",
        (false, true) => "info",
    };
    let file = if path == DEFAULT_FILE { String::new() } else { quoted(&path.to_string_lossy()) };
    if !profile.tasks.is_empty() && !profile.is_by_task() {
        let tasks = count(profile.tasks.len(), "task");
        page.line(format!(
            "softstep: to see it by task ({tasks}), try: softstep report --tasks {file}"
        ))?;
    }
    if profile.waits().any(|wait| !wait.is_start() && wait.waker.is_some()) {
        page.line(format!(
            "softstep: to see who was waited for, try: softstep report --critical-path {file}"
        ))?;
    }
    page.line(format!("softstep: next, try: softstep {command} {file}"))
}

fn cpu_time(page: &mut Page<'_>, profile: &Profile) -> io::Result<()> {
    let by_thread = profile.sums().by_thread.iter().map(|(id, tally)| (id, tally.value));
    programs::print(page, profile, "Programs", by_thread)?;
    let code = Code::new(profile, &profile.sums().by_stack);
    code.hot_path(page)?;
    code.own_functions(page)?;
    code.leaves(page)
}

/// Shares are of the time in which threads had work, since the rest grows with every idle thread.
fn wall_time(page: &mut Page<'_>, profile: &Profile) -> io::Result<()> {
    let wall = WallTime::of(profile);
    let busy = wall.parts.iter().filter(|part| part.reason.relevance() == Relevance::Busy);
    programs::print(page, profile, "Busy programs", busy.map(|part| (part.thread, part.ns)))?;
    let values = wall.by_stack(profile, Relevance::Busy);
    let code = Code::new(profile, &values);
    waits::print(page, profile, &wall, &code)?;
    code.hot_path(page)?;
    code.leaves(page)
}
