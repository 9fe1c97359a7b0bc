//! The few lines that `record` prints when it ends.

use std::io;
use std::path::Path;

use softstep_profile::Profile;
use softstep_profile::analysis::{Coverage, FlatProfile, stacks_without_idle_pools, thread_groups};
use softstep_profile::file::DEFAULT_FILE;
use softstep_profile::names::FunctionNames;

use crate::caveats;
use crate::terminal::{self, Page};
use crate::units::{count, percent, quoted, time};

const TOP_ROWS: usize = 5;

/// Prints the summary of the profile at `path` to standard error.
pub fn print(profile: &Profile, path: &Path) {
    terminal::to_stderr(|page| write(page, profile, path));
}

fn write(page: &mut Page<'_>, profile: &Profile, path: &Path) -> io::Result<()> {
    let coverage = Coverage::of(profile);
    page.line(format!(
        "softstep: recorded {} and {} in {} to {}",
        count(profile.processes.len(), "process"),
        count(profile.threads.len(), "thread"),
        time(profile.duration_ns()),
        path.display()
    ))?;
    let account = caveats::cpu_account(&coverage);
    let account = account.unwrap_or_else(|| format!("sampled {}", time(coverage.sampled)));
    page.line(format!("softstep: {account}"))?;

    let names = FunctionNames::of(profile);
    let busy = profile
        .is_wall()
        .then(|| stacks_without_idle_pools(profile, &thread_groups(profile, &names)));
    let flat = FlatProfile::new(profile, &names, busy.as_ref().unwrap_or(&profile.sums().by_stack));
    let total_ns = flat.total();
    for cost in (flat.costs().iter().take(TOP_ROWS)).filter(|cost| cost.self_value > 0) {
        let share = percent(cost.self_value, total_ns);
        page.line(format!("  {share:>6}  {:.120}", cost.name))?;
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

    let command = if profile.is_empty() { "info" } else { "report" };
    let file = if path == DEFAULT_FILE { String::new() } else { quoted(&path.to_string_lossy()) };
    page.line(format!("softstep: next, try: softstep {command} {file}"))
}
