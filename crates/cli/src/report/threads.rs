//! One thread or pool in the report of a wall profile.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{Reason, Relevance, ThreadGroup};
use softstep_profile::model::State;
use softstep_profile::names::shorten;

use crate::terminal::Page;
use crate::units::{CELL_WIDTH, amount_and_share, milliseconds};

/// How many stacks a group shows.
const ACTIVE_ROWS: usize = 6;
const IDLE_ROWS: usize = 3;

/// A state under one part in this many of the group's time is left out.
const LEAST_RATIO: u64 = 1000;

const NAME_WIDTH: usize = 60;
const INDENT: &str = "      ";
const NAMED_THREADS: usize = 3;

pub fn print(
    page: &mut Page<'_>,
    profile: &Profile,
    group: &ThreadGroup<'_>,
    limit: usize,
) -> io::Result<()> {
    page.line(format!("{}: {}", title(profile, group), milliseconds(group.total_ns)))?;
    let (rows, least_ns) = match group.relevance {
        _ if limit == usize::MAX => (limit, 0),
        Relevance::Busy => (ACTIVE_ROWS, group.total_ns / LEAST_RATIO),
        _ => (IDLE_ROWS, group.total_ns / LEAST_RATIO),
    };
    let cell = |ns| amount_and_share(profile.unit(), ns, group.total_ns);
    let notable = || group.activities.iter().filter(|&&(_, ns)| ns >= least_ns);
    for &(state, ns) in group.states.iter().filter(|&&(_, ns)| ns >= least_ns) {
        page.line(format!("{}  {}", cell(ns), state_text(state)))?;
        // However many ways a thread has of running, each kind of wait shows its heaviest stack.
        let own = notable().enumerate().filter(|(_, (activity, _))| activity.state == state);
        for (position, (rank, (activity, ns))) in own.enumerate() {
            if rank >= rows && (position > 0 || *ns < least_ns * 10) {
                break;
            }
            let room = page.room(CELL_WIDTH + INDENT.len());
            page.line(format!("{}{INDENT}{}", cell(*ns), frames_text(&activity.frames, room)))?;
        }
    }
    page.line("")
}

fn title(profile: &Profile, group: &ThreadGroup<'_>) -> String {
    let first = &profile.threads[group.threads[0]];
    let image = &profile.images[first.image];
    let names = group.names.iter().map(|name| if name.is_empty() { "[unnamed]" } else { name });
    let mut names = Vec::from_iter(names.take(NAMED_THREADS)).join(", ");
    if group.names.len() > NAMED_THREADS {
        names += " and others";
    }
    let (program, pid) = (image.program(), profile.processes[image.process].pid);
    match (group.threads.len(), group.relevance) {
        _ if profile.is_track(group.threads[0]) => format!("Task {names} of {program} (pid {pid})"),
        (1, _) => format!("Thread {names} (tid {}) of {program} (pid {pid})", first.tid),
        (count, Relevance::Housekeeping) => {
            format!("{count} housekeeping threads of {program} ({names})")
        }
        (count, Relevance::Idle) => format!("{count} idle threads named {names} of {program}"),
        (count, _) => format!("{count} threads named {names} of {program}"),
    }
}

fn state_text((state, reason): (State, Reason)) -> String {
    match (state, reason) {
        (_, Reason::Suspended | Reason::Ready) => reason.text().into(),
        (State::Blocked(_), reason) if reason != Reason::Blocked => {
            format!("{state}, {}", reason.text())
        }
        _ => state.to_string(),
    }
}

/// The leaf first. Where the line is too long, the names are shortened alike.
pub fn frames_text(frames: &[&str], room: usize) -> String {
    let join = |width| Vec::from_iter(frames.iter().map(|name| shorten(name, width))).join(" < ");
    let mut texts = [NAME_WIDTH, NAME_WIDTH * 3 / 4].into_iter().map(join);
    texts.find(|text| text.chars().nth(room).is_none()).unwrap_or_else(|| join(NAME_WIDTH / 2))
}
