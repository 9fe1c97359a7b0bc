//! What the recorder finds out by looking: who has died unannounced, and who is still running.

use softstep_profile::file::event::Event;

use super::{Process, Tree};
use crate::time::SECOND;
use crate::{procfs, sys};

/// Long enough for all that is in the spool about a process to have been read.
const REMEMBERED_NS: u64 = SECOND;
/// A process in another PID namespace cannot be looked at, so its parent gets this long to wait.
const UNREAPED_NS: u64 = 60 * SECOND;

impl Tree {
    /// Notes each process's CPU time, or that it has gone. Read the spool afterwards.
    pub fn poll(&mut self, now_ns: u64) {
        let mut gone = Vec::new();
        for process in self.processes.values_mut().filter(|process| process.gone_ns.is_none()) {
            let is_there = match process.address() {
                (0, pid) => (sys::process::cpu_ns(pid))
                    .map(|ns| process.seen_cpu_ns = ns.saturating_sub(process.earlier_cpu_ns))
                    .is_some(),
                _ => process
                    .record
                    .end_ns
                    .is_none_or(|end_ns| now_ns < end_ns.saturating_add(UNREAPED_NS)),
            };
            if let (true, (0, pid)) = (process.causes.hides_kernel, process.address()) {
                let times = procfs::cpu_times(&pid.to_string());
                process.causes.kernel_ns =
                    times.map_or(process.causes.kernel_ns, |it| it.kernel_ns);
            }
            if std::mem::take(&mut process.resident.has_new_peak) {
                self.changed.insert(process.record.id);
            }
            gone.extend((!is_there).then_some(process.record.id));
        }
        for id in gone {
            self.processes.entry(id).and_modify(|process| process.gone_ns = Some(now_ns));
        }
    }

    /// Stores an end for each process that had been found gone by this time, and whose end nobody
    /// has reported.
    pub fn emit_exits(&mut self, gone_by_ns: u64, events: &mut Vec<Event>) {
        let dead = self.processes.values().filter(|process| !process.has_ended());
        let dead = dead.filter_map(|process| Some((process.record.id, process.gone_ns?)));
        for (id, gone_ns) in Vec::from_iter(dead.filter(|&(_, gone_ns)| gone_ns <= gone_by_ns)) {
            self.settle_launch(id, events);
            self.mark_gone(id, gone_ns);
        }
        self.flush(events);
    }

    /// Forgets the processes that went long ago.
    pub fn forget(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        let long_ago_ns = now_ns.saturating_sub(REMEMBERED_NS);
        self.emit_exits(long_ago_ns, events);
        let is_past =
            |_: &u64, process: &mut Process| process.gone_ns.is_some_and(|ns| ns <= long_ago_ns);
        for (id, process) in Vec::from_iter(self.processes.extract_if(is_past)) {
            self.forget_max_rss(&process);
            self.forgotten_cpu_ns = self.forgotten_cpu_ns.saturating_add(process.cpu_ns());
            if self.by_address.get(&process.address()) == Some(&id) {
                self.by_address.remove(&process.address());
            }
            for image in &process.images {
                self.by_image.remove(image);
                self.originals.remove(image);
            }
            self.launches.remove(&id);
            if self.in_new_namespaces.remove(&id).is_some() {
                self.nested.retain(|&(parent, _), _| parent != id);
            }
        }
    }

    /// The programs that are still running, as far as the recorder can see.
    pub fn running(&self) -> impl Iterator<Item = &str> {
        let visible = self.processes.values().filter(|process| process.record.namespace == 0);
        let running = visible.filter(|process| {
            process.gone_ns.is_none()
                && procfs::is_running(
                    process.record.pid,
                    self.origin.since_boot(process.record.start_ns),
                )
        });
        running.map(|process| {
            let launch = self.launches.get(&process.record.id).map(|launch| &launch.command);
            let command = launch.or(process.image.as_ref().map(|image| &image.command));
            let program = command.and_then(|command| command.first()).map_or("?", String::as_str);
            program.rsplit('/').next().unwrap_or(program)
        })
    }

    /// Stores the CPU time so far of the processes that outlive the recording.
    pub fn note_unfinished(&mut self) {
        for process in self.processes.values_mut() {
            if process.gone_ns.is_none()
                && process.record.cpu_ns.is_none()
                && process.seen_cpu_ns > 0
            {
                process.record.cpu_ns = Some(process.seen_cpu_ns);
                self.changed.insert(process.record.id);
            }
        }
    }
}
