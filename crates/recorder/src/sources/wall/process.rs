//! The watched threads of one image, and when to poll each.

use rustc_hash::FxHashMap;

use super::edges::Edges;
use super::ledger::Ledger;
use super::poll::{PollContext, ProcessState, Results, Thread};
use super::tasks::TaskTicks;
use crate::procfs::OuterTids;
use crate::sources::remote::{AddressSpace, Walker};
use crate::sources::sleep::{SchedStat, Task};
use crate::sources::tasks::{Interest, Watcher};

use crate::events::EventBuilder;
use crate::time::MILLISECOND;
use crate::{procfs, sys};

/// The pause before a sleeper's next poll is its sleep so far divided by this. Once it has slept
/// for `COLD_NS` it is cold, and is polled only if it may have run.
const BACK_OFF: u64 = 16;
const COLD_NS: u64 = 300 * MILLISECOND;
/// So few cold threads are cheaper to read than the process's clock.
const FEW_THREADS: usize = 4;

pub struct Process {
    shared: ProcessState,
    /// Where the ids that the recorder is given are not its own.
    outer_tids: Option<OuterTids>,
    /// Whether the threads' own ids are not the recorder's.
    is_nested: bool,
    warm: FxHashMap<u64, Thread>,
    cold: FxHashMap<u64, Thread>,
    /// The process's CPU time, less that of its warm threads, when no cold thread had run.
    cold_cpu_ns: Option<u64>,
    pub task_ticks: TaskTicks,
}

impl Process {
    /// `None` if the recorder cannot see it.
    pub fn find(image: u64, lacks_kernel_ticks: bool, builder: &EventBuilder) -> Option<Self> {
        let (namespace, pid) = builder.tree.address_of(image)?;
        let pid = if namespace == 0 { pid } else { procfs::outer_pid(namespace, pid)? };
        let inner_pid = procfs::innermost_id(pid);
        Some(Self {
            task_ticks: TaskTicks::default(),
            shared: ProcessState {
                image,
                pid,
                inner_pid: inner_pid.unwrap_or(pid),
                tasks: Watcher::default(),
                origin: builder.origin,
                space: None,
                renamings: 0,
                alive_ns: 0,
                last_end_ns: 0,
                has_agent: builder.tree.has_agent(image),
                lacks_kernel_ticks,
            },
            outer_tids: (namespace != 0
                || inner_pid != Some(pid) && builder.tree.is_attached(image))
            .then(OuterTids::default),
            is_nested: inner_pid != Some(pid),
            warm: FxHashMap::default(),
            cold: FxHashMap::default(),
            cold_cpu_ns: None,
        })
    }

    pub fn pid(&self) -> u32 {
        self.shared.pid
    }

    /// The last time at which any of its threads that have ended was seen.
    pub fn last_seen_ns(&self) -> u64 {
        self.shared.last_end_ns
    }

    pub fn is_empty(&self) -> bool {
        self.warm.is_empty() && self.cold.is_empty()
    }

    pub fn thread_count(&self) -> usize {
        self.warm.len() + self.cold.len()
    }

    pub fn has_warm_threads(&self) -> bool {
        !self.warm.is_empty()
    }

    pub fn note_renaming(&mut self) {
        self.shared.renamings += 1;
    }

    pub fn thread(&mut self, id: u64) -> Option<&mut Thread> {
        self.warm.get_mut(&id).or_else(|| self.cold.get_mut(&id))
    }

    /// Watches a thread closely from now on. If its CPU time is given, all of its waiting up to this
    /// time is also given out, with the labels that it has had so far.
    pub fn mark(
        &mut self,
        id: u64,
        tid: u32,
        time_ns: u64,
        cpu_ns: Option<u64>,
        results: &mut Results,
    ) {
        if let Some(thread) = self.cold.remove(&id) {
            self.cold_cpu_ns = self.cold_cpu_ns.map(|ns| ns.saturating_sub(thread.ledger.run_ns()));
            self.warm.insert(id, thread);
        }
        if let Some(thread) = self.warm.get_mut(&id) {
            thread.next_poll_ns = 0;
            if let Some(cpu_ns) = cpu_ns {
                let (polled_ns, queued_ns) = (thread.ledger.time_ns(), thread.ledger.queued_ns());
                thread.ledger.mark(time_ns, cpu_ns, thread.task.reading());
                results
                    .edges
                    .roster
                    .note_run(self.shared.member(id), polled_ns.min(time_ns)..=time_ns);
                if !thread.ledger.is_asleep() {
                    thread.end_sleep(time_ns, queued_ns, &mut results.edges);
                }
                self.shared.collect(id, thread, results);
            }
        } else if let Some(thread) = self.find_thread(tid, time_ns, cpu_ns) {
            self.cold_cpu_ns = None;
            results.edges.roster.add_thread(self.shared.member(id), thread.tid, time_ns);
            self.warm.insert(id, thread);
        }
    }

    /// `None` if it has ended already.
    fn find_thread(
        &mut self,
        announced_tid: u32,
        time_ns: u64,
        cpu_ns: Option<u64>,
    ) -> Option<Thread> {
        let outer_tid = match &mut self.outer_tids {
            Some(tids) => tids.find(self.shared.pid, announced_tid)?,
            None => announced_tid,
        };
        // The outside engine knows threads by the recorder's ids.
        let own_tid = || procfs::innermost_id(outer_tid);
        let task = Task::new(self.shared.pid, outer_tid);
        let now = task.reading().unwrap_or_default();
        let is_older = self.shared.lacks_kernel_ticks && cpu_ns != Some(0);
        Some(Thread {
            announced_tid,
            tid: self.is_nested.then(own_tid).flatten().unwrap_or(announced_tid),
            ledger: Ledger::new(time_ns, SchedStat { run_ns: cpu_ns.unwrap_or(now.run_ns), ..now }),
            sleep: None,
            next_poll_ns: 0,
            // A thread that has marked itself has also given its name.
            renamings: cpu_ns.map(|_| self.shared.renamings),
            full_name_renamings: None,
            walks_left: 0,
            next_walk_ns: None,
            earlier_kernel_ns: is_older.then(|| task.kernel_ns()).flatten().unwrap_or(0),
            task,
        })
    }

    /// Stops watching the threads that `is_over`, whose waits ended at this time or soon after
    /// they were last seen.
    pub fn drop_threads(
        &mut self,
        time_ns: Option<u64>,
        results: &mut Results,
        is_over: impl Fn(u64) -> bool,
    ) {
        let ended = self
            .warm
            .extract_if(|&id, _| is_over(id))
            .chain(self.cold.extract_if(|&id, _| is_over(id)));
        for (id, mut thread) in ended {
            self.shared.end(id, &mut thread, time_ns.unwrap_or(self.shared.alive_ns), results);
            self.cold_cpu_ns = None;
        }
    }

    pub fn drop_thread(&mut self, id: u64, time_ns: u64, results: &mut Results) {
        if let Some(mut thread) = self.warm.remove(&id).or_else(|| self.cold.remove(&id)) {
            self.shared.end(id, &mut thread, time_ns, results);
        }
    }

    /// What is known of its memory.
    pub fn space(&mut self) -> &mut Option<AddressSpace> {
        &mut self.shared.space
    }

    pub fn set_interest_in_tasks(
        &mut self,
        interest: Option<Interest>,
        walker: &mut Walker,
        results: &mut Results,
    ) {
        self.shared.set_interest_in_tasks(interest, walker, results);
    }

    pub fn poll_tasks(&mut self, now_ns: u64, context: &mut PollContext) {
        let threads = self.warm.iter().chain(&self.cold);
        self.shared.poll_tasks(
            now_ns,
            threads,
            &mut self.task_ticks,
            (context.walker, context.results),
        );
    }

    /// Hands over the time of its tasks. Unless `is_urgent`, that of many idle ones can wait.
    pub fn settle_tasks(&mut self, is_urgent: bool, results: &mut Results) {
        self.shared.tasks.give_all(is_urgent);
        self.shared.collect_tasks(results);
    }

    /// The same for an image that has ended at this time.
    pub fn end_tasks(&mut self, time_ns: u64, results: &mut Results) {
        self.shared.tasks.end(time_ns);
        self.shared.collect_tasks(results);
    }

    /// Polls each warm thread that is due.
    pub fn poll_warm(&mut self, now_ns: u64, context: &mut PollContext) {
        let shared = &mut self.shared;
        let mut has_ended = Vec::new();
        let leaving = self.warm.extract_if(|&id, thread| {
            if thread.next_poll_ns > now_ns {
                return false;
            }
            if !shared.poll(id, thread, false, context) {
                has_ended.push(id);
            }
            let slept_ns = now_ns.saturating_sub(thread.ledger.asleep_since_ns)
                * u64::from(thread.ledger.is_asleep());
            thread.next_poll_ns =
                if slept_ns / BACK_OFF > MILLISECOND { now_ns + slept_ns / BACK_OFF } else { 0 };
            slept_ns > COLD_NS
        });
        for (id, thread) in leaving {
            self.cold_cpu_ns = self.cold_cpu_ns.map(|ns| ns.wrapping_add(thread.ledger.run_ns()));
            self.cold.insert(id, thread);
        }
        self.drop_gone(has_ended, context);
    }

    /// Drops threads that a poll has found gone. One whose ticks must be set against its running
    /// time is kept until the outside engine tells of its end, which it does after the last tick.
    fn drop_gone(&mut self, ids: Vec<u64>, context: &mut PollContext) {
        if !self.shared.lacks_kernel_ticks {
            ids.into_iter()
                .for_each(|id| self.drop_thread(id, self.shared.alive_ns, context.results));
        }
    }

    /// The process's CPU time, less that of its warm threads. Those are read last, so it errs low:
    /// a figure that was too high would hide a cold thread's brief run from every later check.
    fn least_cold_cpu_ns(&self) -> Option<u64> {
        let all_ns = sys::process::cpu_ns(self.shared.pid)?;
        let run_ns = |thread: &Thread| {
            thread.task.reading().map_or(thread.ledger.run_ns(), |now| now.run_ns)
        };
        Some(all_ns.saturating_sub(self.warm.values().map(run_ns).sum()))
    }

    /// Finds the cold threads that have run. If the process's clock shows that none has, they are
    /// not read.
    pub fn check_cold(&mut self, now_ns: u64, context: &mut PollContext) {
        let cpu_ns = (self.cold.len() > FEW_THREADS).then(|| self.least_cold_cpu_ns()).flatten();
        if cpu_ns.zip(self.cold_cpu_ns).is_some_and(|(cpu_ns, known_ns)| cpu_ns <= known_ns) {
            self.shared.alive_ns = now_ns;
            return;
        }
        self.cold_cpu_ns = cpu_ns;
        self.sweep(context, |thread| {
            thread.task.reading().is_none_or(|now| !thread.ledger.has_slept_on(now))
        });
        if !self.cold.is_empty() {
            self.shared.alive_ns = now_ns;
        }
    }

    /// Polls the cold threads that `needs_poll`, and warms those that have run.
    fn sweep(&mut self, context: &mut PollContext, needs_poll: impl Fn(&Thread) -> bool) {
        let shared = &mut self.shared;
        let mut has_ended = Vec::new();
        let woken = self.cold.extract_if(|&id, thread| {
            let since_ns = thread.ledger.asleep_since_ns;
            if needs_poll(thread) && !shared.poll(id, thread, true, context) {
                has_ended.push(id);
            }
            !thread.ledger.is_asleep() || thread.ledger.asleep_since_ns != since_ns
        });
        for (id, mut thread) in woken {
            self.cold_cpu_ns = self.cold_cpu_ns.map(|ns| ns.saturating_sub(thread.ledger.run_ns()));
            thread.next_poll_ns = 0;
            self.warm.insert(id, thread);
        }
        self.drop_gone(has_ended, context);
    }

    /// Brings every thread's account up to now, and hands all of it over.
    pub fn settle(&mut self, context: &mut PollContext) {
        self.sweep(context, |_| true);
        self.warm.values_mut().for_each(|thread| thread.next_poll_ns = 0);
        self.poll_warm(self.shared.origin.elapsed_ns(), context);
        for (&id, thread) in self.warm.iter_mut().chain(&mut self.cold) {
            if self.shared.lacks_kernel_ticks
                && thread.ledger.has_uncounted_run()
                && let Some(kernel_ns) = thread.task.kernel_ns()
            {
                thread.ledger.give_kernel_time(kernel_ns.saturating_sub(thread.earlier_kernel_ns));
            }
            thread.ledger.flush();
            self.shared.collect(id, thread, context.results);
        }
    }

    /// Begins each thread's account anew.
    pub fn restart(&mut self, now_ns: u64) {
        self.warm.extend(self.cold.drain());
        (self.cold_cpu_ns, self.shared.alive_ns) = (None, now_ns);
        for thread in self.warm.values_mut() {
            let labels = thread.ledger.labels;
            thread.ledger = Ledger::new(now_ns, thread.task.reading().unwrap_or_default());
            (thread.ledger.labels, thread.next_poll_ns) = (labels, 0);
            if self.shared.lacks_kernel_ticks {
                thread.earlier_kernel_ns = thread.task.kernel_ns().unwrap_or(0);
            }
        }
    }

    /// The sleeps that go on are judged as far as they have come.
    pub fn cut_sleeps(&mut self, edges: &mut Edges) {
        let now_ns = self.shared.origin.elapsed_ns();
        self.warm
            .values_mut()
            .chain(self.cold.values_mut())
            .for_each(|it| it.cut_sleep(now_ns, edges));
    }

    /// Also hands over the long waits for a CPU that no tick has claimed yet.
    pub fn settle_without_ticks(&mut self, context: &mut PollContext) {
        self.settle(context);
        self.poll_tasks(self.shared.origin.elapsed_ns(), context);
        self.settle_tasks(true, context.results);
        for (&id, thread) in &mut self.warm {
            thread.ledger.give_long_queued();
            self.shared.collect(id, thread, context.results);
        }
    }
}
