//! Puts processes that exist already under the probes.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::Obstacle;

use super::engine::Engine;
use super::process::{Process, Standing, Thread};
use super::scribe::Scribe;
use crate::time::monotonic_ns;
use crate::transcript::{Errand, ErrandKind};
use crate::{procfs, sys};

/// A thread that is born during an attach may inherit nothing, so the list is read again.
const PASSES: usize = 4;

impl Engine {
    fn attach(&mut self, pid: u32, scribe: &Scribe) -> io::Result<Process> {
        let (mut threads, mut tried) = (FxHashMap::default(), FxHashSet::default());
        for _ in 0..PASSES {
            let new = Vec::from_iter(procfs::threads(pid).filter(|&tid| tried.insert(tid)));
            if new.is_empty() {
                break;
            }
            for tid in new {
                match self.probes.attach(tid) {
                    Ok(line) => {
                        _ = threads
                            .insert(tid, Thread::new(line, procfs::thread_name(&tid.to_string())))
                    }
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                    Err(error) if error.raw_os_error() == Some(libc::EMFILE) => {
                        let why = "each thread needs a descriptor for each CPU; raise `ulimit -Hn`";
                        return Err(io::Error::other(why));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        if threads.is_empty() {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        Ok(Process::look_at(pid, threads, scribe))
    }

    /// For a process that was running before the recording began.
    pub fn attach_tree(&mut self, pid: u32, scribe: &Scribe) -> io::Result<()> {
        let process = self.attach(pid, scribe)?;
        self.welcome(process, scribe);
        self.attach_descendants(pid, scribe);
        Ok(())
    }

    fn welcome(&mut self, mut process: Process, scribe: &Scribe) {
        if scribe.policy.covers_all {
            process.earlier_cpu_ns = sys::process::cpu_ns(process.pid).unwrap_or(0);
            process.decide(scribe);
        }
        self.family.insert(process);
    }

    /// Those that have an agent are left to it, with their own.
    fn attach_descendants(&mut self, pid: u32, scribe: &Scribe) {
        let mut waiting = procfs::children(pid);
        while let Some(pid) = waiting.pop() {
            let unseen = || Process::look_at(pid, FxHashMap::default(), scribe);
            if pid == std::process::id()
                || self.family.processes.contains_key(&pid)
                || !scribe.policy.covers_all && unseen().standing == Standing::Passed
            {
                continue;
            } else if !scribe.policy.follows_children {
                unseen().list_as(Obstacle::NotAsked, scribe);
                continue;
            }
            match self.attach(pid, scribe) {
                Ok(process) => self.welcome(process, scribe),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    unseen().list_as(Obstacle::Privileged, scribe);
                }
                Err(error) => scribe.remark(&format!("some processes were left out: {error}")),
            }
            waiting.extend(procfs::children(pid));
            // The rings fill meanwhile.
            self.pump(scribe);
        }
    }

    pub fn await_exec(&mut self, pid: u32, image: u64, scribe: &Scribe) -> io::Result<()> {
        let mut process = self.attach(pid, scribe)?;
        (process.standing, process.promised) = (Standing::Passed, Some((image, monotonic_ns())));
        self.family.insert(process);
        Ok(())
    }

    pub fn run_errand(&mut self, errand: Errand, scribe: &Scribe) -> io::Result<()> {
        let Errand { kind, address: (namespace, pid), image, time_ns, .. } = errand;
        let pid = if namespace == 0 { Some(pid) } else { procfs::outer_pid(namespace, pid) };
        let Some(pid) = pid else { return Ok(()) };
        self.pump(scribe);
        if let ErrandKind::SilentThread { tid, thread } = kind {
            return self.cover_thread((pid, tid), (image, thread), scribe);
        }
        let is_new = self.family.processes.get(&pid).is_none_or(|process| process.is_partial);
        if is_new {
            let process = self.attach(pid, scribe)?;
            self.family.insert(process);
        }
        let Some(process) = self.family.processes.get_mut(&pid) else { return Ok(()) };
        let time_ns = scribe.origin.monotonic_ns + time_ns;
        let is_same_image = is_new || process.since_ns <= time_ns;
        match (kind, process.standing) {
            (ErrandKind::Declined, Standing::Passed) if is_same_image => {
                process.cover(image, monotonic_ns(), scribe);
            }
            (ErrandKind::Secretive, _) => process.is_secretive = is_same_image,
            (ErrandKind::Starting | ErrandKind::Silent, Standing::Passed | Standing::Undecided) => {
                process.promised = Some((image, monotonic_ns()));
            }
            _ => {}
        }
        if is_new && (process.standing != Standing::Passed || process.is_secretive) {
            self.attach_descendants(pid, scribe);
        }
        Ok(())
    }

    /// Samples one thread of a process that is its agent's. The tree knows both by these ids.
    fn cover_thread(
        &mut self,
        (pid, tid): (u32, u32),
        (image, id): (u64, u64),
        scribe: &Scribe,
    ) -> io::Result<()> {
        let known = self.family.processes.get_mut(&pid).and_then(|it| it.threads.remove(&tid));
        let mut thread = match known {
            Some(thread) => thread,
            None => Thread::new(self.probes.attach(tid)?, Vec::new()),
        };
        (thread.ids, thread.covered_in) = (Some((id, tid)), Some(image));
        scribe.note_coverage(image);
        match self.family.processes.get_mut(&pid) {
            Some(process) => _ = process.threads.insert(tid, thread),
            None => {
                let mut process =
                    Process::look_at(pid, FxHashMap::from_iter([(tid, thread)]), scribe);
                (process.standing, process.is_partial) = (Standing::Passed, true);
                self.family.insert(process);
            }
        }
        Ok(())
    }

    /// For a process that has run a program with more privileges.
    pub(super) fn attach_again(&mut self, before: Process, scribe: &Scribe) {
        let (pid, attached) = (before.pid, self.attach(before.pid, scribe));
        let is_allowed = attached.is_ok();
        let mut process = match attached {
            Ok(process) => process,
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                return before.end(monotonic_ns(), scribe);
            }
            Err(_) => Process::look_at(pid, FxHashMap::default(), scribe),
        };
        (process.promised, process.earlier_cpu_ns) = (before.promised, before.earlier_cpu_ns);
        process.sampled_ns = before.sampled_ns;
        match is_allowed {
            true => self.family.insert(process),
            false => process.list_as(Obstacle::Privileged, scribe),
        }
    }
}
