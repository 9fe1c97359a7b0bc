//! A pause closes every event, so the program has no interrupts. The kernel then tells of no new thread,
//! process or program either, so at its end each process is looked at anew.

use rustc_hash::FxHashMap;

use super::engine::Engine;
use super::process::{Process, Sampler, Thread};
use crate::procfs;
use crate::sources::writer::SpoolWriter;
use crate::time::monotonic_ns;

impl Engine {
    pub fn pause(&mut self, writer: &SpoolWriter) {
        self.pump(writer);
        self.perf_events.retain(|_| false);
        self.pump(writer);
        for process in self.table.processes.values_mut() {
            process.paused_in.get_or_insert_with(|| procfs::Program::of(process.pid));
        }
    }

    pub fn resume(&mut self, writer: &SpoolWriter) {
        let paused = self.table.processes.extract_if(|_, process| process.paused_in.is_some());
        let mut parents = Vec::new();
        for (pid, mut process) in Vec::from_iter(paused) {
            let (before, now) = (process.paused_in.take().flatten(), procfs::Program::of(pid));
            let Some((before, now)) = before.zip(now).filter(|(a, b)| a.is_same_process(b)) else {
                process.end(monotonic_ns(), writer);
                continue;
            };
            if before != now {
                process.begin_unseen_image(writer);
            }
            self.attach_threads_again(&mut process, writer);
            process.space.read_regions();
            if process.sampler != Sampler::Agent || process.spawns_without_libc {
                parents.push(pid);
            }
            self.table.insert(process);
        }
        parents.into_iter().for_each(|pid| self.attach_descendants(pid, writer));
    }

    fn attach_threads_again(&mut self, process: &mut Process, writer: &SpoolWriter) {
        let (pid, now_ns) = (process.pid, monotonic_ns());
        let tids = procfs::threads(pid)
            .filter(|tid| !process.is_partial || process.threads.contains_key(tid));
        let attached = tids.filter_map(|tid| Some((tid, self.perf_events.attach(tid).ok()?)));
        let attached = FxHashMap::from_iter(attached);
        for tid in
            Vec::from_iter(process.threads.keys().copied().filter(|it| !attached.contains_key(it)))
        {
            process.end_thread(tid, now_ns, writer);
        }
        for (tid, attach_id) in attached {
            let name = procfs::thread_name(&tid.to_string());
            match process.threads.get_mut(&tid) {
                Some(known) => {
                    known.attach_id = attach_id;
                    if known.name != name {
                        process.rename(tid, &name, now_ns, writer);
                    }
                }
                None => {
                    process.threads.insert(tid, Thread::new(attach_id, name));
                    process.watch(tid, None, writer);
                }
            }
        }
    }
}
