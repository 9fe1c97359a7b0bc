//! One polled process: its threads, and which of them are worth a look at each poll.

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::{End, Limit, Record};

use super::fairness::Visitor;
use super::thread::{Context, Thread};
use crate::procfs::{self, Program};
use crate::sources::jvm;
use crate::sources::remote::AddressSpace;
use crate::sys;
use crate::time::{MILLISECOND, SECOND, monotonic_ns};

/// With no more threads than this, reading them all is cheaper than finding the lock's holder.
const FEW_THREADS: usize = 3;
/// A thread is warm, and so is looked at in each poll, for so many periods after it was found running.
const WARM_PERIODS: u64 = 20;
/// A sweep also warms one that has run for one part in this many of the time.
const WARM_DIVISOR: u64 = 50;
/// The other threads are read once the process's clock is so far ahead of them, or after the next time.
const AHEAD_NS: u64 = 5 * MILLISECOND;
const READ_ALL_NS: u64 = 250 * MILLISECOND;
/// Running time of so many periods that no poll has seen is given out as that.
const UNSEEN_PERIODS: u64 = 150;
/// A runtime is looked for again and again, each time after twice as long.
const SEARCH_PAUSES_NS: [u64; 2] = [5 * MILLISECOND, 4 * SECOND];

/// Who samples a process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sampler {
    /// Nobody, until the recording has begun.
    Waiting,
    Polls,
    Agent,
}

pub struct Process {
    pub pid: u32,
    pub image: u64,
    pub program: Program,
    pub sampler: Sampler,
    is_nested: bool,
    /// `None` if its memory may not be read.
    space: Option<AddressSpace>,
    threads: FxHashMap<u32, Thread>,
    /// By their own ids.
    tids: FxHashMap<u32, u32>,
    /// Each with the time until which it is.
    warm: FxHashMap<u32, u64>,
    pub earlier_cpu_ns: u64,
    /// Its clock at the last sweep.
    cpu_ns: u64,
    /// How far that clock is ahead of its threads for good: by those that have ended, or are older.
    explained_ns: u64,
    /// How far it was ahead when they were all last read, and when that was.
    read_all: (u64, u64),
    /// When to look for a runtime next, and the pause before that. `None` once there is no more need.
    search: Option<(u64, u64)>,
}

impl Process {
    pub fn new(pid: u32, image: u64, program: Program, earlier_cpu_ns: u64) -> Self {
        Self {
            pid,
            image,
            program,
            sampler: Sampler::Waiting,
            is_nested: procfs::is_nested(pid),
            space: AddressSpace::open(pid),
            threads: FxHashMap::default(),
            tids: FxHashMap::default(),
            warm: FxHashMap::default(),
            earlier_cpu_ns,
            cpu_ns: earlier_cpu_ns,
            explained_ns: 0,
            read_all: (0, 0),
            search: Some((0, SEARCH_PAUSES_NS[0])),
        }
    }

    pub fn is_readable(&self) -> bool {
        self.space.is_some()
    }

    pub fn has_interpreter(&self) -> bool {
        self.sampler == Sampler::Polls
            && self.space.as_ref().is_some_and(AddressSpace::has_interpreter)
    }

    pub fn cpu_ns(&self) -> u64 {
        self.cpu_ns
    }

    /// Begins to poll it. `is_new` says that all its running time so far belongs in the recording.
    pub fn start(&mut self, is_new: bool, context: &mut Context) {
        self.sampler = Sampler::Polls;
        context.writer.emit(context.author(), Record::SampledFromOutside {}, &[]);
        context.writer.emit(context.author(), Record::Limited { limit: Limit::Polled }, &[]);
        if !self.is_readable() {
            context.writer.note_denied_memory(self.pid);
        }
        self.list_threads(is_new, context);
        self.explain_all();
    }

    /// How far its clock is ahead of its threads' readings.
    fn lead_ns(&self, cpu_ns: u64) -> u64 {
        cpu_ns.saturating_sub(self.threads.values().map(Thread::run_ns).sum())
    }

    fn explain_all(&mut self) {
        self.explained_ns = self.lead_ns(sys::process::cpu_ns(self.pid).unwrap_or(0));
    }

    fn list_threads(&mut self, are_new: bool, context: &mut Context) {
        let listed = FxHashSet::from_iter(procfs::threads(self.pid));
        for &tid in &listed {
            if !self.threads.contains_key(&tid)
                && let Some(mut thread) = Thread::find(self.pid, tid, self.is_nested, are_new)
            {
                if context.writer.policy.is_wall {
                    thread.watch(context);
                }
                self.tids.insert(thread.own_tid, tid);
                self.threads.insert(tid, thread);
            }
        }
        // A listing can skip a thread while others come and go.
        let unlisted = self.threads.iter_mut().filter(|(tid, _)| !listed.contains(tid));
        let ended =
            Vec::from_iter(unlisted.filter_map(|(&tid, thread)| (!thread.read()).then_some(tid)));
        self.end_threads(ended, context);
    }

    fn end_threads(&mut self, tids: Vec<u32>, context: &mut Context) {
        if tids.is_empty() {
            return;
        }
        let lead_ns = self.lead_ns(sys::process::cpu_ns(self.pid).unwrap_or(self.cpu_ns));
        let (mut unexplained_ns, has_interpreter) =
            (lead_ns.saturating_sub(self.explained_ns), self.has_interpreter());
        for tid in tids {
            let Some(mut thread) = self.threads.remove(&tid) else { continue };
            self.tids.remove(&thread.own_tid);
            self.warm.remove(&tid);
            if context.writer.is_paused() {
                unexplained_ns = 0;
                thread.skip();
            }
            let run_ns = thread.run_ns();
            let tail_ns = thread.end(has_interpreter, unexplained_ns, context);
            (unexplained_ns, self.explained_ns) =
                (unexplained_ns - tail_ns, self.explained_ns + run_ns + tail_ns);
        }
    }

    /// For an image that has ended, or that an agent samples from now on.
    pub fn end_all_threads(&mut self, context: &mut Context) {
        self.threads.values_mut().for_each(|thread| _ = thread.read());
        self.end_threads(Vec::from_iter(self.threads.keys().copied()), context);
    }

    /// Gives out all running time so far, or at the end of a pause leaves it out.
    pub fn set_paused(&mut self, is_paused: bool, context: &mut Context) {
        if self.sampler != Sampler::Polls {
            return;
        }
        self.list_threads(is_paused, context);
        let has_interpreter = self.has_interpreter();
        for thread in self.threads.values_mut() {
            if is_paused {
                thread.read();
                thread.settle(has_interpreter, context);
            } else {
                thread.skip();
            }
        }
        self.explain_all();
    }

    /// Reads its clock, and says whether that has moved. `None` if the process has gone.
    pub fn has_run(&mut self) -> Option<bool> {
        let cpu_ns = sys::process::cpu_ns(self.pid)?;
        Some(std::mem::replace(&mut self.cpu_ns, cpu_ns) != cpu_ns)
    }

    /// Looks for its runtime if that is due, and says whether it is a JVM that is to get the agent.
    pub fn search(&mut self, context: &mut Context) -> bool {
        let now_ns = monotonic_ns();
        let Some((_, pause_ns)) = self.search.filter(|&(due_ns, _)| due_ns <= now_ns) else {
            return false;
        };
        self.search = Some((now_ns + pause_ns, (2 * pause_ns).min(SEARCH_PAUSES_NS[1])));
        if let Some(space) = &mut self.space {
            context.walker.search_for_runtimes(space);
            let findings = context.walker.findings();
            // No poll has a native frame, and an attach leaves a runtime's flags as they are.
            findings.objects.clear();
            findings.flags.drain(..).for_each(|flag| context.writer.remark(flag.if_late));
        }
        let is_jvm = context.writer.policy.enters_jvms && jvm::is_jvm(self.pid);
        if !is_jvm && self.space.as_ref().is_some_and(AddressSpace::has_interpreter) {
            self.end_search();
        }
        is_jvm
    }

    pub fn end_search(&mut self) {
        self.search = None;
    }

    /// For a process that has run: finds its new threads and those that have become busy, and gives out
    /// the time of those that no poll reads.
    pub fn sweep(&mut self, may_have_new_threads: bool, context: &mut Context) {
        let (now_ns, period_ns) = (monotonic_ns(), context.writer.policy.period_ns);
        if may_have_new_threads || procfs::thread_count(self.pid) != self.threads.len() as u64 {
            self.list_threads(true, context);
        }
        let (lead_before_ns, before_ns) = self.read_all;
        let is_due = self.threads.len() <= FEW_THREADS
            || self.lead_ns(self.cpu_ns) > lead_before_ns + AHEAD_NS.max(2 * period_ns)
            || now_ns > before_ns + READ_ALL_NS;
        if !is_due || context.writer.is_paused() {
            return;
        }
        let has_interpreter = self.has_interpreter();
        for (&tid, thread) in &mut self.threads {
            let run_before_ns = thread.run_ns();
            thread.read();
            if !has_interpreter || thread.is_native(now_ns) {
                if thread.uncounted_ns() >= period_ns {
                    thread.give_without_stack(End::NoRegisters, context);
                }
            } else if thread.uncounted_ns() > UNSEEN_PERIODS * period_ns {
                thread.give_without_stack(End::Root, context);
            }
            let is_busy =
                thread.run_ns().saturating_sub(run_before_ns) * WARM_DIVISOR > now_ns - before_ns;
            if has_interpreter && is_busy {
                self.warm.insert(tid, now_ns + READ_ALL_NS);
            }
        }
        self.read_all = (self.lead_ns(self.cpu_ns), now_ns);
    }

    /// The threads to look at in a poll.
    pub fn candidates(&mut self, context: &mut Context) -> Vec<u32> {
        let now_ns = monotonic_ns();
        let has_many = self.threads.len() > FEW_THREADS;
        // Where threads come and go, the holder may be too brief for any sweep.
        let is_wanted = has_many || self.threads.len() as u64 != procfs::thread_count(self.pid);
        if let Some(holder) =
            self.space.as_ref().filter(|_| is_wanted).and_then(AddressSpace::lock_holder)
        {
            if !self.tids.contains_key(&holder) {
                self.list_threads(true, context);
            }
            if let Some((&tid, thread)) =
                self.tids.get(&holder).and_then(|it| Some((it, self.threads.get_mut(it)?)))
            {
                thread.note_lock();
                self.warm.entry(tid).and_modify(|it| *it = now_ns.max(*it)).or_insert(now_ns);
            }
        }
        self.warm.retain(|_, until_ns| *until_ns >= now_ns);
        let mut tids = match has_many {
            true => Vec::from_iter(self.warm.keys().copied()),
            false => Vec::from_iter(self.threads.keys().copied()),
        };
        tids.retain(|tid| self.threads.get(tid).is_some_and(|thread| !thread.is_native(now_ns)));
        tids
    }

    /// See [`Thread::look`].
    pub fn look(&mut self, tid: u32) -> Option<usize> {
        self.threads.get_mut(&tid)?.look()
    }

    /// See [`Thread::sample`].
    pub fn sample(&mut self, tid: u32, visitor: Option<&Visitor>, context: &mut Context) {
        if let Some((thread, space)) = self.threads.get_mut(&tid).zip(self.space.as_mut()) {
            thread.sample(space, visitor, context);
            self.warm.insert(tid, monotonic_ns() + WARM_PERIODS * context.writer.policy.period_ns);
        }
    }
}
