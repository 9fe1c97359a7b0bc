//! The report of a wall-time profile: thread by thread, since a sum would be mostly idle threads.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{
    FlatProfile, ThreadGroup, stacks_without_idle_pools, thread_groups,
};
use softstep_profile::names::FunctionNames;

use super::functions;
use crate::terminal::Page;
use crate::units::{amount_and_share, milliseconds};

const ACTIVE_ROWS: usize = 6;
const IDLE_ROWS: usize = 3;
const NAME_WIDTH: usize = 60;

pub fn overview(page: &mut Page<'_>, profile: &Profile, limit: usize) -> io::Result<()> {
    let names = FunctionNames::of(profile);
    let groups = thread_groups(profile, &names);
    page.rows(&groups, limit, |page, group| thread(page, profile, group, limit))?;
    let busy = stacks_without_idle_pools(profile, &groups);
    let flat = FlatProfile::new(profile, &names, &busy);
    let scope = if flat.total() < profile.total() {
        "All threads but the idle pools"
    } else {
        "All threads"
    };
    page.line(format!("{scope}: {}", milliseconds(flat.total())))?;
    functions::table(page, &flat, "function", limit)
}

fn thread(
    page: &mut Page<'_>,
    profile: &Profile,
    group: &ThreadGroup<'_>,
    limit: usize,
) -> io::Result<()> {
    let first = &profile.threads[group.threads[0]];
    let image = &profile.images[first.image];
    let name = if group.name.is_empty() { "[unnamed]" } else { &group.name };
    let program = image.program();
    let who = match group.threads.len() {
        1 => {
            let pid = profile.processes[image.process].pid;
            format!("Thread {name} (tid {}) of {program} (pid {pid})", first.tid)
        }
        threads => format!("{threads} idle threads named {name} of {program}"),
    };
    page.line(format!("{who}: {}", milliseconds(group.total_ns)))?;

    let rows = match limit {
        usize::MAX => limit,
        _ if group.idle => IDLE_ROWS,
        _ => ACTIVE_ROWS,
    };
    let shown = &group.activities[..rows.min(group.activities.len())];
    for &(state, ns) in &group.states {
        page.line(format!("{}  {state}", amount_and_share(profile.unit(), ns, group.total_ns)))?;
        for (activity, ns) in shown.iter().filter(|(activity, _)| activity.state == state) {
            let cell = amount_and_share(profile.unit(), *ns, group.total_ns);
            let frames = activity.frames.iter().map(|name| format!("{name:.NAME_WIDTH$}"));
            page.line(format!("{cell}      {}", Vec::from_iter(frames).join(" < ")))?;
        }
    }
    page.line("")
}
