//! Follows the processes under the perf events, record by record.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::Author;
use softstep_symbols::{KERNEL, Kernel};

use super::copiers::Copiers;
use super::late::LateSamples;
use super::perf_events::{AttachId, PerfEvents};
use super::process::{Process, Sampler, Thread};
use super::records::{self, Record, Stamp};
use super::sample::KERNEL_KEY;
use crate::sources::announce;
use crate::sources::remote::{Snapshots, Walker};
use crate::sources::writer::SpoolWriter;
use crate::time::{MILLISECOND, SECOND, monotonic_ns};
use crate::{procfs, sys};

const UPKEEP_NS: u64 = 250 * MILLISECOND;
/// After a `fork` or an `exec`, more are expected for this long.
const BUSY_NS: u64 = 100 * MILLISECOND;
/// An `exec` that has not happened this long after it was announced has failed.
const EXEC_PATIENCE_NS: u64 = 5 * SECOND;

pub struct Engine {
    pub perf_events: PerfEvents,
    pub table: ProcessTable,
    /// They run only while some process needs snapshots.
    copiers: Option<Copiers>,
    next_upkeep_ns: u64,
}

/// The processes that the engine follows, and all else that the kernel's records change.
#[derive(Default)]
pub struct ProcessTable {
    pub processes: FxHashMap<u32, Process>,
    /// Some of the processes, for which it is not known yet whether they have an agent.
    pub undecided: FxHashSet<u32>,
    /// Those whose last thread has lost its events, each with the time.
    without_events: Vec<(Process, u64)>,
    /// Processes that have just been found to need snapshots.
    to_copy: Vec<(u32, Arc<Snapshots>)>,
    walker: Walker,
    late: LateSamples,
    kernel: Option<Kernel>,
    lost: u64,
    has_lost_track: bool,
    pub busy_until_ns: u64,
    last_sample_ns: u64,
    /// Whether each sample must be walked at once, because a runtime's memory is read for it.
    pub needs_prompt_walks: bool,
}

impl Engine {
    pub fn new(writer: &SpoolWriter) -> io::Result<Self> {
        let perf_events = PerfEvents::new(writer.policy.period_ns, writer.policy.follows_children)?;
        if let Some(kernel) = &perf_events.kernel {
            let author = Author { image: writer.new_id(), time_ns: monotonic_ns() };
            writer.emit_entry(&announce::module(
                author,
                KERNEL_KEY,
                0,
                &kernel.build_id,
                KERNEL.as_ref(),
            ));
        }
        writer.lacks_kernel_time.store(!perf_events.sees_kernel_time, Relaxed);
        let table = ProcessTable { kernel: perf_events.kernel.clone(), ..ProcessTable::default() };
        Ok(Self { perf_events, table, copiers: None, next_upkeep_ns: 0 })
    }

    pub fn is_busy(&self) -> bool {
        // A snapshot's functions must be named before they are freed.
        let is_copying = self.copiers.is_some() && self.table.needs_prompt_walks;
        let (now_ns, table) = (monotonic_ns(), &self.table);
        now_ns < table.busy_until_ns || is_copying && now_ns < table.last_sample_ns + BUSY_NS
    }

    /// Whether to sleep on the rings. A ring wakes only one thread for each sample, so where there
    /// are copiers the engine polls instead. If a copier woke it, the program would wait longer for
    /// its CPU.
    pub fn awaits_rings(&self) -> bool {
        self.table.needs_prompt_walks && self.copiers.is_none()
    }

    pub fn pump(&mut self, writer: &SpoolWriter) {
        self.pump_with_patience(0, writer);
    }

    /// Stops at a sample whose copier has yet to come, unless it is older than `patience_ns`.
    pub fn pump_with_patience(&mut self, patience_ns: u64, writer: &SpoolWriter) {
        let (now_ns, table) = (monotonic_ns(), &mut self.table);
        let is_ready = |ring, time_ns| {
            time_ns + patience_ns <= now_ns
                || self.copiers.as_ref().is_none_or(|copiers| copiers.have_passed(ring, time_ns))
        };
        self.perf_events.drain(now_ns, is_ready, |stamp, attach_id, bytes| {
            if let Some(record) = records::parse(bytes) {
                table.take(stamp, attach_id, record, writer);
            }
        });
        table.late.store_overdue(now_ns, &mut table.walker.stack, writer);
        for (pid, snapshots) in table.to_copy.drain(..) {
            // Without copiers the engine takes each snapshot itself, too late for brief calls.
            self.copiers = self.copiers.take().or_else(|| Copiers::start(&self.perf_events).ok());
            self.copiers.iter().for_each(|copiers| copiers.add(pid, &snapshots));
        }
        table.undecided.retain(|pid| {
            let Some(process) = table.processes.get_mut(pid) else { return false };
            if process.is_overdue(now_ns, writer) {
                process.decide(writer);
            }
            process.sampler == Sampler::Undecided
        });
        for (process, time_ns) in std::mem::take(&mut table.without_events) {
            // The kernel also takes the events off a process that gains privileges.
            match procfs::is_exiting(process.pid) {
                true => process.end(time_ns, writer),
                false => self.attach_again(process, writer),
            }
        }
        if now_ns >= self.next_upkeep_ns {
            self.next_upkeep_ns = now_ns + UPKEEP_NS;
            self.table.recover_from_losses(now_ns, writer);
            self.copiers.take_if(|copiers| !copiers.is_needed());
            if !writer.policy.covers_all && !writer.is_paused() {
                self.leave_to_agents(now_ns);
            }
        }
    }

    /// Closes the events under which every process has an agent.
    fn leave_to_agents(&mut self, now_ns: u64) {
        let processes = &mut self.table.processes;
        let needs_engine = |process: &&Process| {
            process.sampler != Sampler::Agent
                || process.spawns_without_libc
                || process.threads.values().any(|thread| thread.covered_in.is_some())
                || process
                    .expected_image
                    .is_some_and(|(_, since_ns)| now_ns < since_ns + EXEC_PATIENCE_NS)
        };
        let needy = processes.values().filter(needs_engine).flat_map(|it| it.threads.values());
        let attachments = FxHashSet::from_iter(needy.map(|thread| thread.attach_id));
        self.perf_events.retain(|attach_id| attachments.contains(&attach_id));
        processes.retain(|_, it| {
            it.threads.values().all(|thread| attachments.contains(&thread.attach_id))
        });
    }

    pub fn finish(mut self, writer: &SpoolWriter) {
        self.pump(writer);
        self.table.late.store_overdue(u64::MAX, &mut self.table.walker.stack, writer);
        for pid in &self.table.undecided {
            self.table.processes.entry(*pid).and_modify(|process| process.decide(writer));
        }
        writer.count_lost(self.perf_events.close().saturating_sub(self.table.lost));
    }
}

impl ProcessTable {
    pub fn insert(&mut self, process: Process) {
        if process.sampler == Sampler::Undecided {
            self.undecided.insert(process.pid);
        }
        self.processes.insert(process.pid, process);
    }

    fn take(
        &mut self,
        stamp: Stamp,
        attach_id: Option<AttachId>,
        record: Record,
        writer: &SpoolWriter,
    ) {
        let Stamp { pid, tid, time_ns, .. } = stamp;
        if let Record::Lost { count } = record {
            (self.lost, self.has_lost_track) = (self.lost + count, true);
            writer.count_lost(count);
            return;
        }
        let Some(attach_id) = attach_id else { return };
        let is_exit = matches!(record, Record::Exited);
        // No sample may come after its thread's end, nor be replaced by one of much later.
        let is_ending = is_exit || matches!(record, Record::Named { by_exec: true, .. });
        let until_ns = if is_ending { u64::MAX } else { time_ns };
        self.late.store_overdue(until_ns, &mut self.walker.stack, writer);
        let stray = || Thread::new(attach_id, procfs::thread_name(&tid.to_string()));
        if !self.processes.contains_key(&pid) {
            // The record of its birth was lost.
            let is_wanted = writer.policy.follows_children && !is_exit && !procfs::is_exiting(pid);
            if !is_wanted {
                return;
            }
            self.insert(Process::look_at(pid, FxHashMap::default(), writer));
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if is_exit && !process.threads.contains_key(&tid) {
            return;
        }
        let thread = process.threads.entry(tid).or_insert_with(stray);
        if thread.attach_id != attach_id {
            return;
        }
        match record {
            Record::Created { pid: new_pid, tid: new_tid } => {
                let new = Thread::new(attach_id, thread.name.clone());
                self.create(stamp, (new_pid, new_tid), new, writer);
            }
            Record::Exited => {
                process.end_thread(tid, time_ns, writer);
                if process.threads.is_empty() && process.is_partial {
                    self.processes.remove(&pid);
                } else if process.threads.is_empty() {
                    self.without_events.extend(self.processes.remove(&pid).map(|it| (it, time_ns)));
                }
            }
            _ if time_ns < process.since_ns => {}
            Record::Sample(sample) => {
                let had_snapshots = process.space.snapshots().is_some();
                let tools = (&mut self.walker, &mut self.late, self.kernel.as_ref());
                process.take(stamp, sample, tools, writer);
                let new = process.space.snapshots().filter(|_| !had_snapshots);
                self.to_copy.extend(new.map(|snapshots| (pid, snapshots.clone())));
                self.last_sample_ns = time_ns;
                self.needs_prompt_walks |= process.space.needs_prompt_walks();
            }
            Record::Mapped(mapping) => process.map(mapping, time_ns, writer),
            Record::Named { name, by_exec: true, .. } => {
                process.exec(Thread::new(attach_id, name.into()), time_ns, writer);
                self.undecided.insert(pid);
                self.busy_until_ns = time_ns + BUSY_NS;
            }
            Record::Named { tid, name, .. } => process.rename(tid, name, time_ns, writer),
            Record::Lost { .. } => {}
        }
    }

    /// A task that is known already was found by an attach, after its birth.
    fn create(&mut self, by: Stamp, (pid, tid): (u32, u32), thread: Thread, writer: &SpoolWriter) {
        if pid == by.pid {
            let Some(process) =
                self.processes.get_mut(&pid).filter(|it| !it.threads.contains_key(&tid))
            else {
                return;
            };
            process.decide(writer);
            process.threads.insert(tid, thread);
            process.watch(tid, Some(by.time_ns), writer);
        } else if self.processes.get(&pid).is_none_or(|known| known.since_ns < by.time_ns) {
            let Some(parent) = self.processes.get_mut(&by.pid) else { return };
            let child = parent.fork(pid, thread, by.time_ns, writer);
            self.busy_until_ns = by.time_ns + BUSY_NS;
            if writer.policy.follows_children {
                self.insert(child);
            }
        }
    }

    /// Ends the processes that have gone unannounced, and after a loss looks at the others anew.
    fn recover_from_losses(&mut self, now_ns: u64, writer: &SpoolWriter) {
        let has_lost_track = std::mem::take(&mut self.has_lost_track);
        let gone = self.processes.extract_if(|&pid, process| {
            let is_missing = sys::process::cpu_ns(pid).is_none();
            if has_lost_track && !is_missing {
                process.space.read_regions();
            }
            std::mem::replace(&mut process.is_missing, is_missing) && is_missing
        });
        gone.for_each(|(_, process)| process.end(now_ns, writer));
        self.needs_prompt_walks = self.processes.values().any(|it| it.space.needs_prompt_walks());
    }
}
