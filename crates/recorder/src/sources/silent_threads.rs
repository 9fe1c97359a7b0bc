//! Finds the threads that an agent takes no samples of: those whose start it did not see, that it
//! has no clock for, or that its signal does not reach.
//!
//! A process's threads are listed only while its CPU time runs away from its samples, or in wall
//! mode while it has more threads than it has announced. A silent one is left to the outside engine.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::{Author, Batch, Record, Spool, State};

use crate::events::{AttachReason, AttachRequest, EventBuilder};
use crate::time::{MILLISECOND, cost_ns, monotonic_ns};
use crate::{procfs, sys};

const SHORTEST_PAUSE_NS: u64 = 50 * MILLISECOND;
/// Listing threads takes at most one part in this many of a core.
const WORK_DIVISOR: u64 = 200;
/// A thread is silent once it has run its own code for this long, and two periods, with no sample.
/// A system call can last any time without one.
const SILENCE_NS: u64 = 40 * MILLISECOND;
/// The name of the agent's own threads.
const OWN_NAME: &[u8] = b"softstep";

#[derive(Default)]
pub struct SilentThreads {
    /// By image.
    processes: FxHashMap<u64, Process>,
    next_poll_ns: u64,
    dropped_samples: u64,
}

#[derive(Default)]
struct Process {
    pid: u32,
    /// Its CPU time less its sampled time, when its threads were last listed.
    deficit_ns: i64,
    /// By the kernel's id. Empty until they are first listed.
    threads: FxHashMap<u32, Thread>,
    /// The kernel's id for each id that its agent's samples carry.
    tids: FxHashMap<u64, u32>,
    is_newly_listed: bool,
    has_ended: bool,
}

#[derive(Default)]
struct Thread {
    user_ns: u64,
    /// Its `user_ns` at the last listing before which its agent had sampled it.
    heard_at_ns: u64,
    has_new_sample: bool,
    /// How many listings have found it while its agent had not announced it, up to 2.
    unannounced_listings: u8,
    /// The id that the recorder has announced it by.
    own_id: Option<u64>,
    /// While it is silent: the time that the outside engine has sampled since.
    outside_ns: Option<u64>,
    overlap: Overlap,
    has_ended: bool,
}

/// Time that has been sampled from outside, and that the agent may yet count again. An agent that
/// gets through again gives one of its next samples all the time that it has missed, if it has a
/// timer to tell it.
#[derive(Default)]
struct Overlap {
    time_ns: u64,
    /// After the agent has sampled this much more, that sample is no longer expected.
    patience_ns: u64,
}

impl Overlap {
    /// The part of an agent's sample that has not been counted yet.
    fn deduct_from(&mut self, weight_ns: u64) -> u64 {
        // A perf event counts stolen time too, so the missed time can be somewhat the smaller.
        if self.patience_ns > 0 && weight_ns >= self.time_ns / 2 {
            return weight_ns.saturating_sub(std::mem::take(self).time_ns);
        }
        self.patience_ns = self.patience_ns.saturating_sub(weight_ns);
        weight_ns
    }
}

fn silence_ns(spool: Spool) -> u64 {
    let control = spool.control();
    let period_ns = control.period_ns.load(Relaxed).max(control.tick_ns.load(Relaxed));
    period_ns.saturating_mul(2).saturating_add(SILENCE_NS)
}

impl SilentThreads {
    /// Lists the threads of the processes that may have silent ones. Read the spool afterwards.
    pub fn poll(&mut self, now_ns: u64, builder: &EventBuilder, spool: Spool) {
        let control = spool.control();
        if now_ns < self.next_poll_ns || control.options().main_thread_only || control.is_paused() {
            return;
        }
        let cost_ns = cost_ns(|| {
            let mut before = std::mem::take(&mut self.processes);
            for (image, pid, sampled_ns) in builder.tree.agents() {
                let mut process =
                    before.remove(&image).unwrap_or(Process { pid, ..Process::default() });
                let deficit_ns = sys::process::cpu_ns(pid).unwrap_or(0) as i64 - sampled_ns as i64;
                let is_behind = deficit_ns - process.deficit_ns >= silence_ns(spool) as i64;
                let announced = || builder.threads.of_image(image).count() as u64;
                let has_more = || procfs::thread_count(pid) > announced();
                if is_behind || spool.control().options().wall && has_more() {
                    process.list_threads(image, builder);
                    process.deficit_ns = deficit_ns;
                }
                process.deficit_ns = process.deficit_ns.min(deficit_ns);
                self.processes.insert(image, process);
            }
            // One that is also sampled from outside is kept until its last samples have been read.
            before.retain(|&image, process| {
                process.threads.values().any(|thread| thread.own_id.is_some())
                    && !std::mem::replace(&mut process.has_ended, builder.tree.has_ended(image))
            });
            self.processes.extend(before);
        });
        self.next_poll_ns = now_ns + SHORTEST_PAUSE_NS.max(cost_ns * WORK_DIVISOR);
    }

    /// Excuses all silence so far, which a pause has caused.
    pub fn start_afresh(&mut self, builder: &EventBuilder) {
        for (image, pid, sampled_ns) in builder.tree.agents() {
            let process =
                self.processes.entry(image).or_insert(Process { pid, ..Process::default() });
            process.deficit_ns = sys::process::cpu_ns(pid).unwrap_or(0) as i64 - sampled_ns as i64;
            process.list_threads(image, builder);
            process.threads.values_mut().for_each(|thread| thread.has_new_sample = true);
        }
    }

    /// Notes which threads have been heard from, and leaves no time in the batch twice.
    pub fn reconcile(&mut self, batch: &mut Batch, spool: Spool) {
        for record in &batch.records {
            if let Record::Thread { thread, tid } = record.body
                && let Some(process) = self.processes.get_mut(&record.author.image)
                && process.threads.contains_key(&tid)
            {
                process.tids.insert(thread, tid);
            }
        }
        batch.samples.retain_mut(|sample| {
            let is_tick = sample.header.state == State::Running;
            let (id, weight_ns) = (sample.header.thread, &mut sample.header.value);
            let process = self.processes.get_mut(&sample.author.image).filter(|_| is_tick);
            let Some(thread) = process.and_then(|it| it.threads.get_mut(it.tids.get(&id)?)) else {
                return true;
            };
            if thread.own_id == Some(id) {
                return thread.outside_ns.as_mut().map(|ns| *ns += *weight_ns).is_some();
            }
            thread.has_new_sample = true;
            if let Some(time_ns) = thread.outside_ns.take() {
                thread.overlap = Overlap { time_ns, patience_ns: silence_ns(spool) };
            }
            *weight_ns = thread.overlap.deduct_from(*weight_ns);
            *weight_ns > 0
        });
    }

    /// Announces the threads that the last look has shown to be silent, and returns what the outside
    /// engine is to do about them.
    pub fn judge(&mut self, builder: &mut EventBuilder, spool: Spool) -> Vec<AttachRequest> {
        let dropped = spool.control().dropped_samples.load(Relaxed);
        let has_dropped = std::mem::replace(&mut self.dropped_samples, dropped) != dropped;
        let mut requests = Vec::new();
        for (&image, process) in &mut self.processes {
            if !std::mem::take(&mut process.is_newly_listed) {
                continue;
            }
            let announced = process.tids.values().copied().collect::<FxHashSet<_>>();
            for (&tid, thread) in &mut process.threads {
                if std::mem::take(&mut thread.has_new_sample) || has_dropped {
                    thread.heard_at_ns = thread.user_ns;
                }
                let is_unannounced = !announced.contains(&tid);
                thread.unannounced_listings +=
                    u8::from(is_unannounced && thread.unannounced_listings < 2);
                let is_unwatched = is_unannounced && spool.control().options().wall;
                let is_silent = thread.outside_ns.is_none()
                    && thread.user_ns.saturating_sub(thread.heard_at_ns) >= silence_ns(spool);
                if thread.own_id.is_none()
                    && (is_silent || is_unwatched && thread.unannounced_listings == 2)
                {
                    let Some(id) = announce(image, (process.pid, tid), is_unwatched, spool) else {
                        continue;
                    };
                    thread.own_id = Some(id);
                    process.tids.insert(id, tid);
                }
                if let Some(id) = thread.own_id.filter(|_| is_silent) {
                    thread.outside_ns = Some(0);
                    builder.tree.note_silent_thread(image);
                    let kind = AttachReason::SilentThread { tid, thread: id };
                    requests.extend(builder.tree.request(kind, image, builder.origin.elapsed_ns()));
                }
            }
        }
        requests
    }
}

impl Process {
    fn list_threads(&mut self, image: u64, builder: &EventBuilder) {
        self.tids.retain(|_, tid| self.threads.get(tid).is_some_and(|it| it.own_id.is_some()));
        self.tids.extend(builder.threads.of_image(image).map(|it| (it.id, it.tid)));
        let announced = self.tids.values().copied().collect::<FxHashSet<_>>();
        let mut before = std::mem::take(&mut self.threads);
        for tid in procfs::threads(self.pid) {
            let Some(times) = procfs::cpu_times(&format!("{}/task/{tid}", self.pid)) else {
                continue;
            };
            let thread = before.remove(&tid).unwrap_or_else(|| {
                // The first thread's time so far may be that of an earlier program.
                let has_new_sample = tid == self.pid || announced.contains(&tid);
                Thread { has_new_sample, ..Thread::default() }
            });
            self.threads.insert(tid, Thread { user_ns: times.user_ns, has_ended: false, ..thread });
        }
        // The last samples of a thread that has just ended may be still to come.
        before.retain(|_, it| it.own_id.is_some() && !std::mem::replace(&mut it.has_ended, true));
        self.threads.extend(before);
        self.is_newly_listed = true;
    }
}

/// Says what the thread's agent would have said, and returns the id that it gives the thread.
fn announce(image: u64, (pid, tid): (u32, u32), is_watched: bool, spool: Spool) -> Option<u64> {
    let name = procfs::thread_name(&format!("{pid}/task/{tid}"));
    if name.is_empty() || name == OWN_NAME && tid != pid {
        return None;
    }
    let (author, thread) = (Author { image, time_ns: monotonic_ns() }, spool.control().new_id());
    spool.write_record(author, Record::Thread { thread, tid }, [&name[..]].into_iter());
    if is_watched {
        spool.write_record(author, Record::Mark { thread, cpu_ns: None }, std::iter::empty());
    }
    Some(thread)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deducted(weights_ms: &[u64]) -> Vec<u64> {
        let mut overlap = Overlap { time_ns: 500 * MILLISECOND, patience_ns: SILENCE_NS };
        weights_ms.iter().map(|ms| overlap.deduct_from(ms * MILLISECOND) / MILLISECOND).collect()
    }

    #[test]
    fn the_sample_that_makes_up_for_a_silence_loses_what_was_sampled_from_outside() {
        assert_eq!(deducted(&[600, 1, 600]), [100, 1, 600]);
        assert_eq!(deducted(&[1, 1, 600, 600]), [1, 1, 100, 600]);
    }

    #[test]
    fn a_long_system_call_well_after_a_silence_keeps_its_time() {
        assert_eq!(deducted(&[20, 20, 600]), [20, 20, 600]);
    }
}
