//! The watched threads of one image, and when to look at each.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Marker, State};
use softstep_runtimes::{Subject, WaitObject};
use softstep_spool::End;
use softstep_unwind::Registers;

use super::ledger::{Found, Ledger, Share, Trace, Wait};
use super::task::{Doing, Reading, Task};
use crate::procfs::living_thread;
use crate::remote::{AddressSpace, Request, Walked, Walker};
use crate::time::{MILLISECOND, Origin};
use crate::transcript::{Sighting, Transcript, root_marker};
use crate::well_known::is_agent;
use crate::{procfs, sys};

/// A sleeper is looked at after this part of its sleep so far, until it is cold.
const BACK_OFF: u64 = 16;
const COLD_NS: u64 = 300 * MILLISECOND;
/// So few cold threads are cheaper to read than the process's clock.
const FEW_THREADS: usize = 4;
/// A sleep is walked at this many looks, at most, while its walks are incomplete.
const MAX_WALKS: u8 = 8;

/// A thread's share, with the ids of its image and of itself.
pub type Owned = (u64, u64, Share);

/// What a look needs, and where its results go.
pub struct Looking<'a> {
    pub transcript: &'a mut Transcript,
    pub walker: &'a mut Walker,
    pub shares: &'a mut Vec<Owned>,
    /// Whether the observer woke much later than it had asked to.
    pub is_late: bool,
}

pub struct Thread {
    task: Task,
    /// Its id in its own PID namespace.
    tid: u32,
    pub ledger: Ledger,
    next_look_ns: u64,
    /// The count of renamings when its name was last read.
    renamings: Option<u64>,
    /// The same for its name in a runtime.
    full_name_renamings: Option<u64>,
    /// How many more walks its present sleep may have.
    walks_left: u8,
    /// The time that it had spent in the kernel before it was watched, if that is needed.
    earlier_kernel_ns: u64,
}

/// The part of a process that a look at one thread needs.
struct Surroundings {
    image: u64,
    pid: u32,
    origin: Origin,
    space: Option<AddressSpace>,
    renamings: u64,
    /// The last time that its cold threads are known to have been asleep.
    alive_ns: u64,
    /// Whether its threads are sampled in user code only.
    lacks_kernel_ticks: bool,
}

pub struct Process {
    around: Surroundings,
    /// Whether the ids that the recorder is given are not its own, and whether the threads' are not.
    is_in_other_namespace: bool,
    is_nested: bool,
    warm: FxHashMap<u64, Thread>,
    cold: FxHashMap<u64, Thread>,
    /// The process's CPU time, less that of its warm threads, when no cold thread had run.
    cold_cpu_ns: Option<u64>,
}

impl Process {
    /// `None` if the recorder cannot see it.
    pub fn find(image: u64, lacks_kernel_ticks: bool, transcript: &Transcript) -> Option<Self> {
        let (namespace, pid) = transcript.tree.address_of(image)?;
        let pid = if namespace == 0 { pid } else { procfs::outer_pid(namespace, pid)? };
        Some(Self {
            around: Surroundings {
                image,
                pid,
                origin: transcript.origin,
                space: None,
                renamings: 0,
                alive_ns: 0,
                lacks_kernel_ticks,
            },
            is_in_other_namespace: namespace != 0,
            is_nested: procfs::innermost_id(&pid.to_string()) != Some(pid),
            warm: FxHashMap::default(),
            cold: FxHashMap::default(),
            cold_cpu_ns: None,
        })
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
        self.around.renamings += 1;
    }

    pub fn thread(&mut self, id: u64) -> Option<&mut Thread> {
        self.warm.get_mut(&id).or_else(|| self.cold.get_mut(&id))
    }

    /// Watches a thread closely from now on. With its CPU time, draws a line under its waits.
    pub fn mark(
        &mut self,
        id: u64,
        tid: u32,
        time_ns: u64,
        cpu_ns: Option<u64>,
        shares: &mut Vec<Owned>,
    ) -> Option<()> {
        if let Some(thread) = self.cold.remove(&id) {
            self.cold_cpu_ns = self.cold_cpu_ns.map(|ns| ns.saturating_sub(thread.ledger.run_ns()));
            self.warm.insert(id, thread);
        }
        let Some(thread) = self.warm.get_mut(&id) else {
            let outer_tid = if self.is_in_other_namespace {
                procfs::outer_tid(self.around.pid, tid)?
            } else {
                tid
            };
            // The outside engine knows threads by the recorder's ids.
            let own_tid = || procfs::innermost_id(&outer_tid.to_string());
            let tid = self.is_nested.then(own_tid).flatten().unwrap_or(tid);
            let task = Task::new(self.around.pid, outer_tid);
            let now = task.reading().unwrap_or_default();
            let ledger =
                Ledger::new(time_ns, Reading { run_ns: cpu_ns.unwrap_or(now.run_ns), ..now });
            let is_older = self.around.lacks_kernel_ticks && cpu_ns != Some(0);
            let earlier_kernel_ns = is_older.then(|| task.kernel_ns()).flatten().unwrap_or(0);
            self.cold_cpu_ns = None;
            // A thread that has marked itself has also given its name.
            let renamings = cpu_ns.map(|_| self.around.renamings);
            self.warm.insert(
                id,
                Thread {
                    task,
                    tid,
                    ledger,
                    next_look_ns: 0,
                    renamings,
                    full_name_renamings: None,
                    walks_left: 0,
                    earlier_kernel_ns,
                },
            );
            return Some(());
        };
        thread.next_look_ns = 0;
        thread.ledger.mark(time_ns, cpu_ns?, thread.task.reading());
        self.around.collect(id, thread, shares);
        Some(())
    }

    /// Stops watching the threads that `is_over`, whose waits ended at this time or soon after
    /// they were last seen.
    pub fn drop_threads(
        &mut self,
        time_ns: Option<u64>,
        shares: &mut Vec<Owned>,
        is_over: impl Fn(u64) -> bool,
    ) {
        let ended = self
            .warm
            .extract_if(|&id, _| is_over(id))
            .chain(self.cold.extract_if(|&id, _| is_over(id)));
        for (id, mut thread) in ended {
            self.around.end(id, &mut thread, time_ns.unwrap_or(self.around.alive_ns), shares);
            self.cold_cpu_ns = None;
        }
    }

    pub fn drop_thread(&mut self, id: u64, time_ns: u64, shares: &mut Vec<Owned>) {
        if let Some(mut thread) = self.warm.remove(&id).or_else(|| self.cold.remove(&id)) {
            self.around.end(id, &mut thread, time_ns, shares);
        }
    }

    /// Looks at each warm thread that is due.
    pub fn look_at_warm(&mut self, now_ns: u64, looking: &mut Looking) {
        let around = &mut self.around;
        let mut has_ended = Vec::new();
        let leaving = self.warm.extract_if(|&id, thread| {
            if thread.next_look_ns > now_ns {
                return false;
            }
            if !around.look(id, thread, false, looking) {
                has_ended.push(id);
            }
            let slept_ns = now_ns.saturating_sub(thread.ledger.asleep_since_ns)
                * u64::from(thread.ledger.is_asleep());
            thread.next_look_ns =
                if slept_ns / BACK_OFF > MILLISECOND { now_ns + slept_ns / BACK_OFF } else { 0 };
            slept_ns > COLD_NS
        });
        for (id, thread) in leaving {
            self.cold_cpu_ns = self.cold_cpu_ns.map(|ns| ns.wrapping_add(thread.ledger.run_ns()));
            self.cold.insert(id, thread);
        }
        self.drop_gone(has_ended, looking);
    }

    /// Drops threads that a look has found gone. One whose ticks must be set against its running
    /// time is kept until the outside engine tells of its end, which it does after the last tick.
    fn drop_gone(&mut self, ids: Vec<u64>, looking: &mut Looking) {
        if !self.around.lacks_kernel_ticks {
            ids.into_iter()
                .for_each(|id| self.drop_thread(id, self.around.alive_ns, looking.shares));
        }
    }

    /// The process's CPU time, less that of its warm threads. Those are read last, so it errs low:
    /// a figure that was too high would hide a cold thread's brief run from every later check.
    fn least_cold_cpu_ns(&self) -> Option<u64> {
        let all_ns = sys::process::cpu_ns(self.around.pid)?;
        let run_ns = |thread: &Thread| {
            thread.task.reading().map_or(thread.ledger.run_ns(), |now| now.run_ns)
        };
        Some(all_ns.saturating_sub(self.warm.values().map(run_ns).sum()))
    }

    /// Finds the cold threads that have run. If the process's clock shows that none has, they are
    /// not read.
    pub fn check_cold(&mut self, now_ns: u64, looking: &mut Looking) {
        let cpu_ns = (self.cold.len() > FEW_THREADS).then(|| self.least_cold_cpu_ns()).flatten();
        if cpu_ns.zip(self.cold_cpu_ns).is_some_and(|(cpu_ns, known_ns)| cpu_ns <= known_ns) {
            self.around.alive_ns = now_ns;
            return;
        }
        self.cold_cpu_ns = cpu_ns;
        self.sweep(looking, |thread| {
            thread.task.reading().is_none_or(|now| !thread.ledger.has_slept_on(now))
        });
        if !self.cold.is_empty() {
            self.around.alive_ns = now_ns;
        }
    }

    /// Looks at the cold threads that `needs_look`, and warms those that have run.
    fn sweep(&mut self, looking: &mut Looking, needs_look: impl Fn(&Thread) -> bool) {
        let around = &mut self.around;
        let mut has_ended = Vec::new();
        let woken = self.cold.extract_if(|&id, thread| {
            let since_ns = thread.ledger.asleep_since_ns;
            if needs_look(thread) && !around.look(id, thread, true, looking) {
                has_ended.push(id);
            }
            !thread.ledger.is_asleep() || thread.ledger.asleep_since_ns != since_ns
        });
        for (id, mut thread) in woken {
            self.cold_cpu_ns = self.cold_cpu_ns.map(|ns| ns.saturating_sub(thread.ledger.run_ns()));
            thread.next_look_ns = 0;
            self.warm.insert(id, thread);
        }
        self.drop_gone(has_ended, looking);
    }

    /// Brings every thread's account up to now, and hands all of it over.
    pub fn settle(&mut self, looking: &mut Looking) {
        self.sweep(looking, |_| true);
        self.warm.values_mut().for_each(|thread| thread.next_look_ns = 0);
        self.look_at_warm(self.around.origin.elapsed_ns(), looking);
        for (&id, thread) in self.warm.iter_mut().chain(&mut self.cold) {
            if self.around.lacks_kernel_ticks
                && thread.ledger.has_uncounted_run()
                && let Some(kernel_ns) = thread.task.kernel_ns()
            {
                thread.ledger.give_kernel_time(kernel_ns.saturating_sub(thread.earlier_kernel_ns));
            }
            thread.ledger.flush();
            self.around.collect(id, thread, looking.shares);
        }
    }
}

impl Surroundings {
    fn collect(&self, id: u64, thread: &mut Thread, shares: &mut Vec<Owned>) {
        shares.extend(thread.ledger.shares.drain(..).map(|share| (self.image, id, share)));
    }

    fn end(&self, id: u64, thread: &mut Thread, time_ns: u64, shares: &mut Vec<Owned>) {
        thread.ledger.end(time_ns);
        if self.lacks_kernel_ticks {
            thread.ledger.give_kernel_time(u64::MAX);
        }
        self.collect(id, thread, shares);
    }

    /// False if the thread has ended.
    fn look(&mut self, id: u64, thread: &mut Thread, is_cold: bool, looking: &mut Looking) -> bool {
        let subject = Subject { tid: thread.tid, ..Subject::default() };
        if thread.ledger.is_blocked()
            && let Some(WaitObject::InterpreterLock { since_ns: Some(since_ns) }) =
                self.space.as_ref().and_then(|it| it.waits_for(subject))
            && thread.task.reading().is_some_and(|now| thread.ledger.has_slept_on(now))
        {
            thread.ledger.await_lock(self.origin.since(since_ns).min(self.origin.elapsed_ns()));
        }
        if is_cold {
            thread.ledger.sleep_on(self.alive_ns);
        }
        let Some(reading) = thread.task.reading() else { return false };
        let now_ns = self.origin.elapsed_ns();
        if thread.renamings.replace(self.renamings) != Some(self.renamings) {
            let Transcript { threads, events, .. } = looking.transcript;
            threads.rename(id, now_ns, &thread.task.name(), events);
        }
        // One that has been woken has the same reading until it gets a CPU.
        let has_slept_on = thread.ledger.has_slept_on(reading);
        if !has_slept_on {
            thread.walks_left = MAX_WALKS;
        }
        let doing = (!(has_slept_on && is_cold)).then(|| thread.task.doing());
        let (mut name, mut is_incomplete) = (None, false);
        let wait = match doing {
            Some(Doing::Ended) => return false,
            Some(Doing::Running) => None,
            Some(Doing::Asleep { call, futex, pc, sp }) if thread.walks_left > 0 => {
                let wants_name = thread.full_name_renamings != Some(self.renamings);
                let request = Request { subject: Subject { futex, ..subject }, wants_name };
                self.walk(request, Registers::at(pc, sp), now_ns, looking).map(|(trace, walked)| {
                    (name, is_incomplete) = (walked.name, walked.may_improve);
                    let state = walked.wait.map_or(
                        call.map_or(State::Blocked(None), State::blocked_in_number),
                        |_| State::InterpreterLock,
                    );
                    Wait { state, trace: Arc::new(trace) }
                })
            }
            Some(Doing::AsleepInSecret) if !has_slept_on => {
                Some(Wait { state: State::Blocked(None), trace: Arc::new(denied()) })
            }
            _ => {
                thread.ledger.sleep_on(now_ns);
                self.collect(id, thread, looking.shares);
                return true;
            }
        };
        thread.walks_left = if is_incomplete { thread.walks_left.saturating_sub(1) } else { 0 };
        if let Some(name) = name {
            let Transcript { threads, events, .. } = looking.transcript;
            threads.complete_name(id, now_ns, &name, events);
            thread.full_name_renamings = Some(self.renamings);
        }
        // A thread that ran while it was being read may have left a stack that never existed.
        let wait = wait.filter(|_| thread.task.reading() == Some(reading));
        thread.ledger.look(
            now_ns,
            reading,
            wait.map_or(Found::Awake, Found::Asleep),
            looking.is_late,
        );
        self.collect(id, thread, looking.shares);
        true
    }

    /// A sleeper's stack, and whether it waits for an interpreter's lock.
    fn walk(
        &mut self,
        request: Request,
        registers: Registers,
        now_ns: u64,
        looking: &mut Looking,
    ) -> Option<(Trace, Walked)> {
        if self.space.is_none() {
            self.space = AddressSpace::open(self.pid);
        }
        let Some(space) = &mut self.space else {
            return Some((denied(), Walked::ending(End::Root)));
        };
        let walked = looking.walker.walk_sleeper(space, request, registers);
        // The agent sets them.
        looking.walker.findings().flags.clear();
        let Transcript { modules, functions, events, .. } = looking.transcript;
        for new in looking.walker.findings().functions.drain(..) {
            functions.add(
                new.id,
                new.first_line,
                &[new.language.as_bytes(), b"\0", &new.text].concat(),
                events,
            );
        }
        for (object, start) in looking.walker.findings().objects.drain(..) {
            modules.offered.extend(object.file().map(|file| (object.key, file)));
            let is_agent = is_agent(&object.path);
            let (key, path, build_id) = (object.key, &object.path, &object.build_id);
            modules.meet(
                Sighting {
                    key,
                    path,
                    build_id,
                    seen_ns: now_ns,
                    is_agent,
                    pid: Some(living_thread(self.pid)),
                    start,
                },
                events,
            );
        }
        let frames = looking.walker.stack.frames().collect();
        walked.map(|walked| (Trace { frames, root: root_marker(walked.end) }, walked))
    }
}

fn denied() -> Trace {
    Trace { frames: Vec::new(), root: Some(Marker::ProcDenied) }
}
