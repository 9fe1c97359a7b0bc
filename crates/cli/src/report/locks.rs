//! The contended locks, each with where it was waited for and where it was held.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{ContendedLock, LockName, OwnCode, brief_frames, sum_by};
use softstep_profile::model::StackId;
use softstep_profile::names::FunctionNames;

use super::path::threads_text;
use super::threads::frames_text;
use crate::terminal::Page;
use crate::units::{CELL_WIDTH, amount_and_share, milliseconds, percent};

/// How many stacks of each side a lock shows, unless all are asked for.
const STACKS: usize = 4;
/// A stack under one part in this many of a lock's time is left out.
const LEAST_RATIO: u64 = 100;

/// `mutex table_lock`, `lock in save (store.py:12)`.
pub fn title(lock: &ContendedLock) -> String {
    match &lock.name {
        LockName::Interpreter => "interpreter lock".into(),
        name => format!("{} {name}", lock.kind.word().replace("-lock", " lock")),
    }
}

pub fn print(
    page: &mut Page<'_>,
    profile: &Profile,
    locks: &[ContendedLock],
    limit: usize,
) -> io::Result<()> {
    if locks.is_empty() {
        return page.line("No thread was seen waiting for a lock.");
    }
    let names = FunctionNames::of(profile);
    let own_code = OwnCode::of(profile, &names);
    let frames = |stack: StackId| brief_frames(profile, &names, &own_code, stack);
    page.rows(locks, limit, |page, lock| {
        let threads = threads_text(profile, lock.threads.iter().copied());
        page.line(format!("{}: {} lost by {threads}", title(lock), milliseconds(lock.lost_ns)))?;
        let (most, least_ns) =
            if limit == usize::MAX { (limit, 0) } else { (STACKS, lock.lost_ns / LEAST_RATIO) };
        let waiters = sum_by(lock.waiters.iter().map(|&(stack, ns)| (Some(frames(stack)), ns)));
        let holders = sum_by(lock.holders.iter().map(|&(stack, ns)| (stack.map(frames), ns)));
        for (side, stacks) in [("waiting", waiters), ("holding", holders)] {
            for (frames, ns) in stacks.iter().filter(|(_, ns)| *ns >= least_ns).take(most) {
                let room = page.room(CELL_WIDTH + side.len() + 4);
                let text = frames.as_ref().map_or("[not known]".into(), |it| frames_text(it, room));
                page.line(format!(
                    "{}  {side}  {text}",
                    amount_and_share(profile.unit(), *ns, lock.lost_ns)
                ))?;
            }
        }
        if lock.guessed_ns > lock.lost_ns / LEAST_RATIO {
            let share = percent(lock.guessed_ns, lock.lost_ns);
            page.line(format!(
                "{:CELL_WIDTH$}  for {share} of that time the holder is a guess",
                ""
            ))?;
        }
        page.line("")
    })
}
