//! What each thread of a running process and of its descendants is doing now. Nothing is stopped.

mod deadlocks;
mod java;
mod look;
mod stored;

use std::io;

use softstep_profile::Profile;

use crate::command::raise_descriptor_limit;
use crate::error::Error;
use crate::procfs;
use crate::time::Origin;
use look::{Looker, Target};

/// One thread, or with no `tid` any thread of a process. The ids are the caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Holder {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: Option<u32>,
}

/// Threads of which each waits for the next, and the last for the first.
pub struct Deadlock {
    /// Their places among the samples.
    pub threads: Vec<usize>,
    /// False if it goes through a descriptor, which a process outside the tree may hold too.
    pub is_certain: bool,
}

/// The threads of a tree at one time.
pub struct Dump {
    /// It has one sample for each thread, with its state, its stack and what it waits for. By task it also
    /// has one for each task that is on no thread.
    pub profile: Profile,
    /// For each sample, in their order: who could end its wait.
    pub holders: Vec<Vec<Holder>>,
    /// Each cycle of waits.
    pub deadlocks: Vec<Deadlock>,
    /// Sentences about the stacks that are missing, each with its remedy.
    pub warnings: Vec<String>,
}

/// Looks at a process, or that of a thread.
pub fn dump(pid: u32, with_children: bool) -> Result<Dump, Error> {
    let gone = || Error::Attach { pid, cause: io::Error::from_raw_os_error(libc::ESRCH) };
    let pid = procfs::process_of(pid).ok_or_else(gone)?;
    raise_descriptor_limit();
    let origin = Origin::now();
    let mut targets = vec![Target::open(pid)];
    if !targets[0].is_readable() {
        return Err(if procfs::is_running(pid, u64::MAX) {
            Error::Unreadable { pid }
        } else {
            gone()
        });
    }
    let mut next = 0;
    while let Some(parent) = targets.get(next).map(|target| target.pid).filter(|_| with_children) {
        let children =
            procfs::children(parent).into_iter().filter(|&child| child != std::process::id());
        targets.extend(
            children.filter(|&child| procfs::is_running(child, u64::MAX)).map(Target::open),
        );
        next += 1;
    }

    let mut looker = Looker::new(&targets);
    let mut threads = looker.look_at_all(&mut targets);
    let tasks = looker.look_at_tasks(&mut targets);
    let mut deadlocks = deadlocks::find(&threads);
    // The threads were seen one after another, so a cycle counts only if it is still there.
    deadlocks.retain(|deadlock| {
        deadlock.threads.iter().all(|&at| looker.is_unchanged(&threads[at], &mut targets))
    });
    let warnings = java::sample_running(&mut threads, &mut looker.records);
    let holders = threads.iter_mut().map(|thread| std::mem::take(&mut thread.holders)).collect();
    Ok(Dump {
        profile: stored::profile(origin, &targets, (&threads, &tasks), looker),
        holders,
        deadlocks,
        warnings,
    })
}
