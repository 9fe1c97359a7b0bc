//! Follows the processes under the probes, record by record.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::Author;
use softstep_symbols::{KERNEL, Kernel};

use super::copiers::Copiers;
use super::late::LateSamples;
use super::probes::{Line, Probes};
use super::process::{Process, Standing, Thread};
use super::records::{self, Record, Stamp};
use super::sample::KERNEL_KEY;
use super::scribe::Scribe;
use crate::remote::{Snapshots, Walker};
use crate::time::{MILLISECOND, SECOND, monotonic_ns};
use crate::{procfs, sys};

const UPKEEP_NS: u64 = 250 * MILLISECOND;
/// After a `fork` or an `exec`, more are expected for this long.
const LIVELY_NS: u64 = 100 * MILLISECOND;
/// An `exec` that has not happened this long after it was announced has failed.
const PROMISE_NS: u64 = 5 * SECOND;

pub struct Engine {
    pub probes: Probes,
    pub family: Family,
    /// They run only while some process needs snapshots.
    copiers: Option<Copiers>,
    next_upkeep_ns: u64,
}

/// All that records change.
#[derive(Default)]
pub struct Family {
    pub processes: FxHashMap<u32, Process>,
    /// Some of the processes, for which it is not known yet whether they have an agent.
    pub undecided: FxHashSet<u32>,
    /// Those whose last thread has lost its events, each with the time.
    bereft: Vec<(Process, u64)>,
    /// Processes that have just been found to need snapshots.
    to_copy: Vec<(u32, Arc<Snapshots>)>,
    walker: Walker,
    late: LateSamples,
    kernel: Option<Kernel>,
    lost: u64,
    has_lost_track: bool,
    pub lively_until_ns: u64,
    last_sample_ns: u64,
    /// Whether each sample is to be taken out at once.
    pub needs_haste: bool,
}

impl Engine {
    pub fn new(scribe: &Scribe) -> io::Result<Self> {
        let probes = Probes::new(scribe.policy.period_ns, scribe.policy.follows_children)?;
        if let Some(kernel) = &probes.kernel {
            let author = Author { image: scribe.new_id(), time_ns: monotonic_ns() };
            scribe.emit_module(author, KERNEL_KEY, 0, &kernel.build_id, KERNEL.as_bytes());
        }
        scribe.lacks_kernel_time.store(!probes.sees_kernel_time, Relaxed);
        let family = Family { kernel: probes.kernel.clone(), ..Family::default() };
        Ok(Self { probes, family, copiers: None, next_upkeep_ns: 0 })
    }

    pub fn is_lively(&self) -> bool {
        // A snapshot's functions must be named before they are freed.
        let is_copying = self.copiers.is_some() && self.family.needs_haste;
        let (now_ns, family) = (monotonic_ns(), &self.family);
        now_ns < family.lively_until_ns || is_copying && now_ns < family.last_sample_ns + LIVELY_NS
    }

    /// Whether to wait for the rings. Each tells only one thread of a sample, and a copier that
    /// woke the engine would keep the program from its CPU for longer.
    pub fn awaits_rings(&self) -> bool {
        self.family.needs_haste && self.copiers.is_none()
    }

    pub fn pump(&mut self, scribe: &Scribe) {
        self.pump_with_patience(0, scribe);
    }

    /// Stops at a sample whose copier has yet to come, unless it is older than `patience_ns`.
    pub fn pump_with_patience(&mut self, patience_ns: u64, scribe: &Scribe) {
        let (now_ns, family) = (monotonic_ns(), &mut self.family);
        let is_ready = |ring, time_ns| {
            time_ns + patience_ns <= now_ns
                || self.copiers.as_ref().is_none_or(|copiers| copiers.have_passed(ring, time_ns))
        };
        self.probes.drain(now_ns, is_ready, |stamp, line, bytes| {
            records::parse(bytes).map(|record| family.take(stamp, line, record, scribe));
        });
        family.late.store_overdue(now_ns, &mut family.walker.stack, scribe);
        for (pid, snapshots) in family.to_copy.drain(..) {
            // Without them the engine takes each snapshot itself, too late for brief calls.
            self.copiers = self.copiers.take().or_else(|| Copiers::start(&self.probes).ok());
            self.copiers.iter().for_each(|copiers| copiers.add(pid, &snapshots));
        }
        family.undecided.retain(|pid| {
            let Some(process) = family.processes.get_mut(pid) else { return false };
            if process.is_overdue(now_ns, scribe) {
                process.decide(scribe);
            }
            process.standing == Standing::Undecided
        });
        for (process, time_ns) in std::mem::take(&mut family.bereft) {
            // The kernel also takes the events off a process that gains privileges.
            match procfs::is_exiting(process.pid) {
                true => process.end(time_ns, scribe),
                false => self.attach_again(process, scribe),
            }
        }
        if now_ns >= self.next_upkeep_ns {
            self.next_upkeep_ns = now_ns + UPKEEP_NS;
            self.family.make_up_for_losses(now_ns, scribe);
            self.copiers.take_if(|copiers| !copiers.is_needed());
            if !scribe.policy.covers_all {
                self.leave_to_agents(now_ns);
            }
        }
    }

    /// Closes the events under which every process has an agent.
    fn leave_to_agents(&mut self, now_ns: u64) {
        let processes = &mut self.family.processes;
        let is_needy = |process: &&Process| {
            process.standing != Standing::Passed
                || process.is_secretive
                || process.threads.values().any(|thread| thread.covered_in.is_some())
                || process.promised.is_some_and(|(_, since_ns)| now_ns < since_ns + PROMISE_NS)
        };
        let needy = processes.values().filter(is_needy).flat_map(|it| it.threads.values());
        let lines = FxHashSet::from_iter(needy.map(|thread| thread.line));
        self.probes.retain(|line| lines.contains(&line));
        processes.retain(|_, it| it.threads.values().all(|thread| lines.contains(&thread.line)));
    }

    pub fn finish(mut self, scribe: &Scribe) {
        self.pump(scribe);
        self.family.late.store_overdue(u64::MAX, &mut self.family.walker.stack, scribe);
        for pid in &self.family.undecided {
            self.family.processes.entry(*pid).and_modify(|process| process.decide(scribe));
        }
        scribe.count_lost(self.probes.close().saturating_sub(self.family.lost));
    }
}

impl Family {
    pub fn insert(&mut self, process: Process) {
        if process.standing == Standing::Undecided {
            self.undecided.insert(process.pid);
        }
        self.processes.insert(process.pid, process);
    }

    fn take(
        &mut self,
        stamp: Stamp,
        line: Option<Line>,
        record: Record,
        scribe: &Scribe,
    ) -> Option<()> {
        let Stamp { pid, tid, time_ns, .. } = stamp;
        if let Record::Lost { count } = record {
            (self.lost, self.has_lost_track) = (self.lost + count, true);
            scribe.count_lost(count);
            return None;
        }
        let (line, is_exit) = (line?, matches!(record, Record::Exited));
        // No sample may come after its thread's end, nor be replaced by one of much later.
        let is_ending = is_exit || matches!(record, Record::Named { by_exec: true, .. });
        let until_ns = if is_ending { u64::MAX } else { time_ns };
        self.late.store_overdue(until_ns, &mut self.walker.stack, scribe);
        let stray = || Thread::new(line, procfs::thread_name(&tid.to_string()));
        if !self.processes.contains_key(&pid) {
            // The record of its birth was lost.
            let is_wanted = scribe.policy.follows_children && !is_exit && !procfs::is_exiting(pid);
            self.insert(is_wanted.then(|| Process::look_at(pid, FxHashMap::default(), scribe))?);
        }
        let process = self.processes.get_mut(&pid)?;
        if is_exit && !process.threads.contains_key(&tid) {
            return None;
        }
        let thread = process.threads.entry(tid).or_insert_with(stray);
        if thread.line != line {
            return None;
        }
        match record {
            Record::Created { pid: new_pid, tid: new_tid } => {
                let new = Thread::new(line, thread.name.clone());
                self.create(stamp, (new_pid, new_tid), new, scribe);
            }
            Record::Exited => {
                process.end_thread(tid, time_ns, scribe);
                if process.threads.is_empty() && process.is_partial {
                    self.processes.remove(&pid);
                } else if process.threads.is_empty() {
                    self.bereft.push((self.processes.remove(&pid)?, time_ns));
                }
            }
            _ if time_ns < process.since_ns => {}
            Record::Sample(sample) => {
                let had_snapshots = process.space.snapshots().is_some();
                let tools = (&mut self.walker, &mut self.late, self.kernel.as_ref());
                process.take(stamp, sample, tools, scribe);
                let new = process.space.snapshots().filter(|_| !had_snapshots);
                self.to_copy.extend(new.map(|snapshots| (pid, snapshots.clone())));
                self.last_sample_ns = time_ns;
                self.needs_haste |= process.space.needs_prompt_walks();
            }
            Record::Mapped(mapping) => process.map(mapping, time_ns, scribe),
            Record::Named { name, by_exec: true, .. } => {
                process.exec(Thread::new(line, name.into()), time_ns, scribe);
                self.undecided.insert(pid);
                self.lively_until_ns = time_ns + LIVELY_NS;
            }
            Record::Named { tid, name, .. } => process.rename(tid, name, time_ns, scribe)?,
            Record::Lost { .. } => {}
        }
        Some(())
    }

    /// A task that is known already was found by an attach, after its birth.
    fn create(
        &mut self,
        by: Stamp,
        (pid, tid): (u32, u32),
        thread: Thread,
        scribe: &Scribe,
    ) -> Option<()> {
        if pid == by.pid {
            let process =
                self.processes.get_mut(&pid).filter(|it| !it.threads.contains_key(&tid))?;
            process.decide(scribe);
            process.threads.insert(tid, thread);
            process.watch(tid, Some(by.time_ns), scribe)
        } else if self.processes.get(&pid).is_none_or(|known| known.since_ns < by.time_ns) {
            let child = self.processes.get_mut(&by.pid)?.fork(pid, thread, by.time_ns, scribe);
            self.lively_until_ns = by.time_ns + LIVELY_NS;
            scribe.policy.follows_children.then(|| self.insert(child))
        } else {
            None
        }
    }

    /// Ends the processes that have gone unannounced, and after a loss looks at the others anew.
    fn make_up_for_losses(&mut self, now_ns: u64, scribe: &Scribe) {
        let has_lost_track = std::mem::take(&mut self.has_lost_track);
        let gone = self.processes.extract_if(|&pid, process| {
            let is_missing = sys::process::cpu_ns(pid).is_none();
            if has_lost_track && !is_missing {
                process.space.read_regions();
            }
            std::mem::replace(&mut process.is_missing, is_missing) && is_missing
        });
        gone.for_each(|(_, process)| process.end(now_ns, scribe));
        self.needs_haste = self.processes.values().any(|it| it.space.needs_prompt_walks());
    }
}
