//! Puts processes that exist already under the perf events.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::Obstacle;

use super::engine::Engine;
use super::process::{Process, Sampler, Thread};
use crate::events::{AttachReason, AttachRequest};
use crate::sources::writer::SpoolWriter;
use crate::time::monotonic_ns;
use crate::{procfs, sys};

/// A thread that is born during an attach may inherit nothing, so the list is read again.
const PASSES: usize = 4;

impl Engine {
    fn attach(&mut self, pid: u32, writer: &SpoolWriter) -> io::Result<Process> {
        let (mut threads, mut tried) = (FxHashMap::default(), FxHashSet::default());
        for _ in 0..PASSES {
            let new = Vec::from_iter(procfs::threads(pid).filter(|&tid| tried.insert(tid)));
            if new.is_empty() {
                break;
            }
            for tid in new {
                match self.perf_events.attach(tid) {
                    Ok(attach_id) => {
                        _ = threads.insert(
                            tid,
                            Thread::new(attach_id, procfs::thread_name(&tid.to_string())),
                        )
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
        Ok(Process::look_at(pid, threads, writer))
    }

    /// For a process that was running before the recording began.
    pub fn attach_tree(&mut self, pid: u32, writer: &SpoolWriter) -> io::Result<()> {
        let process = self.attach(pid, writer)?;
        self.adopt(process, writer);
        self.attach_descendants(pid, writer);
        Ok(())
    }

    fn adopt(&mut self, mut process: Process, writer: &SpoolWriter) {
        if writer.policy.covers_all {
            process.earlier_cpu_ns = sys::process::cpu_ns(process.pid).unwrap_or(0);
            process.decide(writer);
        }
        self.table.insert(process);
    }

    /// Those that have an agent are left to it, with their own.
    pub(super) fn attach_descendants(&mut self, pid: u32, writer: &SpoolWriter) {
        let mut waiting = procfs::children(pid);
        while let Some(pid) = waiting.pop() {
            let unseen = || Process::look_at(pid, FxHashMap::default(), writer);
            if pid == std::process::id()
                || self.table.processes.contains_key(&pid)
                || !writer.policy.covers_all && unseen().sampler == Sampler::Agent
            {
                continue;
            } else if !writer.policy.follows_children {
                unseen().list_as(Obstacle::NotAsked, writer);
                continue;
            }
            match self.attach(pid, writer) {
                Ok(process) => self.adopt(process, writer),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    unseen().list_as(Obstacle::Privileged, writer);
                }
                Err(error) => writer.remark(&format!("some processes were left out: {error}")),
            }
            waiting.extend(procfs::children(pid));
            // The rings fill meanwhile.
            self.pump(writer);
        }
    }

    pub fn await_exec(&mut self, pid: u32, image: u64, writer: &SpoolWriter) -> io::Result<()> {
        let mut process = self.attach(pid, writer)?;
        (process.sampler, process.expected_image) = (Sampler::Agent, Some((image, monotonic_ns())));
        self.table.insert(process);
        Ok(())
    }

    pub fn handle_request(
        &mut self,
        request: AttachRequest,
        writer: &SpoolWriter,
    ) -> io::Result<()> {
        let AttachRequest { kind, address: (namespace, pid), image, time_ns, .. } = request;
        let pid = if namespace == 0 { Some(pid) } else { procfs::outer_pid(namespace, pid) };
        let Some(pid) = pid else { return Ok(()) };
        self.pump(writer);
        if let AttachReason::SilentThread { tid, thread } = kind {
            return self.cover_thread((pid, tid), (image, thread), writer);
        }
        let is_new = self.table.processes.get(&pid).is_none_or(|process| process.is_partial);
        if is_new {
            let process = self.attach(pid, writer)?;
            self.table.insert(process);
        }
        let Some(process) = self.table.processes.get_mut(&pid) else { return Ok(()) };
        let time_ns = writer.origin.monotonic_ns + time_ns;
        let is_same_image = is_new || process.since_ns <= time_ns;
        match (kind, process.sampler) {
            (AttachReason::Declined, Sampler::Agent) if is_same_image => {
                process.cover(image, monotonic_ns(), writer);
            }
            (AttachReason::SpawnsWithoutLibc, _) => process.spawns_without_libc = is_same_image,
            (
                AttachReason::Starting | AttachReason::Silent,
                Sampler::Agent | Sampler::Undecided,
            ) => {
                process.expected_image = Some((image, monotonic_ns()));
            }
            _ => {}
        }
        if is_new && (process.sampler != Sampler::Agent || process.spawns_without_libc) {
            self.attach_descendants(pid, writer);
        }
        Ok(())
    }

    /// Samples one thread of a process that is its agent's. The tree knows both by these ids.
    fn cover_thread(
        &mut self,
        (pid, tid): (u32, u32),
        (image, id): (u64, u64),
        writer: &SpoolWriter,
    ) -> io::Result<()> {
        let known = self.table.processes.get_mut(&pid).and_then(|it| it.threads.remove(&tid));
        let mut thread = match known {
            Some(thread) => thread,
            None => Thread::new(self.perf_events.attach(tid)?, Vec::new()),
        };
        (thread.ids, thread.covered_in) = (Some((id, tid)), Some(image));
        writer.note_coverage(image);
        match self.table.processes.get_mut(&pid) {
            Some(process) => _ = process.threads.insert(tid, thread),
            None => {
                let mut process =
                    Process::look_at(pid, FxHashMap::from_iter([(tid, thread)]), writer);
                (process.sampler, process.is_partial) = (Sampler::Agent, true);
                self.table.insert(process);
            }
        }
        Ok(())
    }

    /// For a process that has run a program with more privileges.
    pub(super) fn attach_again(&mut self, before: Process, writer: &SpoolWriter) {
        let (pid, attached) = (before.pid, self.attach(before.pid, writer));
        let is_allowed = attached.is_ok();
        let mut process = match attached {
            Ok(process) => process,
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {
                return before.end(monotonic_ns(), writer);
            }
            Err(_) => Process::look_at(pid, FxHashMap::default(), writer),
        };
        (process.expected_image, process.earlier_cpu_ns) =
            (before.expected_image, before.earlier_cpu_ns);
        process.sampled_ns = before.sampled_ns;
        match is_allowed {
            true => self.table.insert(process),
            false => process.list_as(Obstacle::Privileged, writer),
        }
    }
}
