//! One poll of one thread.

use super::edges::{Edges, Ending, Member, Sleep};
use super::ledger::{Ledger, Trace, Wait};
use super::outbox::Outbox;
use crate::procfs;
use crate::sources::remote::{AddressSpace, Request, Walker};
use crate::sources::sleep::{Activity, Call, Task};
use crate::sources::tasks::Watcher;
use crate::time::Origin;
use softstep_runtimes::{LockKind, Queued, Subject};
use softstep_spool::{Author, End, Record, State, Watches};
use softstep_unwind::Registers;
use std::sync::Arc;

/// A sleep is walked at this many polls, at most, while its walks are incomplete.
const MAX_WALKS: u8 = 8;

/// Where the observer's results go.
#[derive(Default)]
pub struct Results {
    pub outbox: Outbox,
    pub edges: Edges,
}

/// What a poll needs.
pub struct PollContext<'a> {
    pub walker: &'a mut Walker,
    pub results: &'a mut Results,
    pub watches: Option<Watches<'a>>,
    /// Whether the observer woke much later than it had asked to.
    pub is_late: bool,
}

pub struct Thread {
    pub(super) task: Task,
    /// The id that it was announced with, and its id in its own PID namespace.
    pub(super) announced_tid: u32,
    pub(super) tid: u32,
    pub ledger: Ledger,
    /// The one that the ledger has it in.
    pub(super) sleep: Option<Box<Sleep>>,
    pub(super) next_poll_ns: u64,
    /// The count of renamings when its name was last read.
    pub(super) renamings: Option<u64>,
    /// The same for its name in a runtime.
    pub(super) full_name_renamings: Option<u64>,
    /// How many more walks its present sleep may have.
    pub(super) walks_left: u8,
    /// When that sleep is to have one more, to see whether a task has come to await its job.
    pub(super) next_walk_ns: Option<u64>,
    /// The time that it had spent in the kernel before it was watched, if that is needed.
    pub(super) earlier_kernel_ns: u64,
}

/// The part of a process that a poll of one thread needs.
pub(super) struct ProcessState {
    pub(super) image: u64,
    pub(super) pid: u32,
    /// Its id in its own PID namespace.
    pub(super) inner_pid: u32,
    pub(super) origin: Origin,
    pub(super) space: Option<AddressSpace>,
    pub(super) renamings: u64,
    /// The last time that its cold threads are known to have been asleep.
    pub(super) alive_ns: u64,
    /// The latest time at which one of its threads has ended.
    pub(super) last_end_ns: u64,
    /// Whether its threads are sampled in user code only.
    pub(super) lacks_kernel_ticks: bool,
    pub(super) has_agent: bool,
    /// Its tasks that are on no thread.
    pub(super) tasks: Watcher,
}

impl Thread {
    /// For when the ledger has ended it. `queued_ns` is the scheduler's figure from during the sleep.
    pub(super) fn end_sleep(&mut self, found_ns: u64, queued_ns: u64, edges: &mut Edges) {
        let Some(sleep) = self.sleep.take() else { return };
        let ending = Ending {
            end_ns: (sleep.last_seen_ns + self.ledger.tail_ns.unwrap_or(0)).min(found_ns),
            found_ns,
            queued_ns: self.ledger.queued_ns().saturating_sub(queued_ns),
            counts: self.ledger.tail_ns.is_some(),
            ..Ending::default()
        };
        edges.end(*sleep, ending);
    }

    /// For a thread that will not be seen awake again.
    pub(super) fn cut_sleep(&mut self, found_ns: u64, edges: &mut Edges) {
        let Some(sleep) = self.sleep.take() else { return };
        let end_ns = self.ledger.time_ns();
        edges.end(
            *sleep,
            Ending { end_ns, found_ns, counts: true, is_cut: true, ..Ending::default() },
        );
    }

    fn sleep_on(&mut self, time_ns: u64) {
        self.ledger.sleep_on(time_ns);
        self.sleep.iter_mut().for_each(|sleep| sleep.last_seen_ns = self.ledger.time_ns());
    }
}

impl ProcessState {
    pub(super) fn open_space(&mut self) {
        if self.space.is_none() {
            self.space = AddressSpace::open(self.pid);
            self.space.iter_mut().for_each(|space| space.has_agent = self.has_agent);
        }
    }

    pub(super) fn member(&self, thread: u64) -> Member {
        Member { image: self.image, thread }
    }

    pub(super) fn collect(&self, id: u64, thread: &mut Thread, results: &mut Results) {
        for share in thread.ledger.shares.drain(..) {
            results.outbox.add_wait(self.author(share.time_ns), id, share);
        }
    }

    /// For an entry about this time of the recording.
    pub(super) fn author(&self, time_ns: u64) -> Author {
        Author { image: self.image, time_ns: self.origin.monotonic_ns.saturating_add(time_ns) }
    }

    pub(super) fn end(
        &mut self,
        id: u64,
        thread: &mut Thread,
        time_ns: u64,
        results: &mut Results,
    ) {
        let (member, polled_ns) = (self.member(id), thread.ledger.time_ns());
        thread.ledger.end(time_ns);
        let (roster, ended_ns) = (&mut results.edges.roster, time_ns.max(polled_ns));
        self.last_end_ns = self.last_end_ns.max(ended_ns);
        roster.end_thread(member, thread.tid, ended_ns);
        roster.note_run(member, polled_ns..=ended_ns);
        thread.cut_sleep(self.origin.elapsed_ns(), &mut results.edges);
        if self.lacks_kernel_ticks {
            thread.ledger.give_kernel_time(u64::MAX);
        }
        self.collect(id, thread, results);
    }

    /// False if the thread has ended.
    pub(super) fn poll(
        &mut self,
        id: u64,
        thread: &mut Thread,
        is_cold: bool,
        context: &mut PollContext,
    ) -> bool {
        self.check_lock_queue(thread, &mut context.results.edges);
        if is_cold {
            thread.sleep_on(self.alive_ns);
            thread.sleep.iter_mut().for_each(|sleep| sleep.is_cold = true);
        }
        let Some(reading) = thread.task.reading() else { return false };
        let now_ns = self.origin.elapsed_ns();
        if thread.renamings.replace(self.renamings) != Some(self.renamings) {
            let record = Record::Thread { thread: id, tid: thread.announced_tid };
            context.results.outbox.emit(self.author(now_ns), record, thread.task.name());
        }
        // One that has been woken has the same reading until it gets a CPU.
        let has_slept_on = thread.ledger.has_slept_on(reading);
        if !has_slept_on {
            thread.walks_left = MAX_WALKS;
            self.tasks.note_run();
        } else if thread.next_walk_ns.take_if(|due_ns| *due_ns <= now_ns).is_some() {
            thread.walks_left = 1;
        }
        let activity = (!(has_slept_on && is_cold)).then(|| thread.task.activity());
        let (polled_ns, queued_ns) = (thread.ledger.time_ns(), thread.ledger.queued_ns());
        let unknown = || Sleep::new(self.member(id), self.pid, polled_ns, now_ns);
        let seen = match activity {
            Some(Activity::Ended) => return false,
            Some(Activity::Running) => None,
            Some(Activity::Asleep { call, pc, sp }) if thread.walks_left > 0 => {
                Some(self.inspect(unknown(), thread, (call, Registers::at(pc, sp)), context))
            }
            Some(Activity::AsleepUnreadable) if !has_slept_on => {
                let mut sleep = unknown();
                sleep.wait.trace = Arc::new(denied());
                Some((sleep, true))
            }
            _ => {
                thread.sleep_on(now_ns);
                if let Some((sleep, space)) = thread.sleep.as_mut().zip(self.space.as_ref()) {
                    context.results.edges.watch(sleep, space, context.watches);
                }
                self.collect(id, thread, context.results);
                return true;
            }
        };
        let edges = &mut context.results.edges;
        match seen {
            // A thread that ran while it was being read may have left a stack that never existed.
            Some((mut sleep, true)) if thread.task.reading() == Some(reading) => {
                sleep.wait.object = sleep.lock_id();
                edges.objects.extend(sleep.object.clone().filter(|_| sleep.wait.object != 0));
                thread.ledger.poll_asleep(now_ns, reading, sleep.wait.clone(), context.is_late);
                sleep.start_ns = now_ns.saturating_sub(thread.ledger.lead_ns);
                // It is the same sleep, with a better stack.
                if let Some(same) = thread.sleep.take_if(|_| has_slept_on) {
                    (sleep.start_ns, sleep.unseen_ns, sleep.first_seen_ns) =
                        (same.start_ns, same.unseen_ns, same.first_seen_ns);
                    edges.forget(&same);
                }
                thread.end_sleep(now_ns, queued_ns, edges);
                thread.sleep = Some(Box::new(sleep));
            }
            torn => {
                torn.inspect(|(sleep, _)| edges.forget(sleep));
                thread.ledger.poll_awake(now_ns, reading, || thread.task.sleep_count());
                thread.end_sleep(now_ns, queued_ns, edges);
            }
        }
        if !has_slept_on {
            edges.roster.note_run(self.member(id), polled_ns..=now_ns);
        }
        self.collect(id, thread, context.results);
        true
    }

    /// Finds out whether a runtime has put a sleeper in the queue for its lock.
    fn check_lock_queue(&self, thread: &mut Thread, edges: &mut Edges) {
        if thread.ledger.is_blocked()
            && let Some(queued) = self.space.as_ref().and_then(|space| space.queued(thread.tid))
            && thread.task.reading().is_some_and(|now| thread.ledger.has_slept_on(now))
            && let Some(sleep) = &mut thread.sleep
        {
            let since_ns = self.origin.since(queued.since_ns).min(self.origin.elapsed_ns());
            edges.queue_for_lock(sleep, Queued { since_ns, ..queued });
            thread.ledger.await_lock(since_ns, sleep.wait.object);
        }
    }

    /// Fills in a new sleep, and says whether its stack could be walked.
    fn inspect(
        &mut self,
        mut sleep: Sleep,
        thread: &mut Thread,
        (call, registers): (Call, Registers),
        context: &mut PollContext,
    ) -> (Sleep, bool) {
        self.open_space();
        let (author, Results { outbox, edges }) =
            (self.author(sleep.first_seen_ns), &mut *context.results);
        let walks_left = std::mem::take(&mut thread.walks_left);
        thread.next_walk_ns = None;
        sleep.wait = Wait::new(State::Blocked(call.number), Arc::new(denied()));
        sleep.note_call(call);
        let Some(space) = &mut self.space else { return (sleep, true) };
        // First, since the sleep may end during the walk.
        edges.watch(&mut sleep, space, context.watches);

        let subject = Subject { tid: thread.tid, futex: call.futex(), ..Subject::default() };
        let wants_name = thread.full_name_renamings != Some(self.renamings);
        let walked = context.walker.walk_sleeper(space, Request { subject, wants_name }, registers);
        // The agent sets them.
        context.walker.findings().flags.clear();
        outbox.announce(author, context.walker.findings());
        let Some(mut walked) = walked else { return (sleep, false) };
        thread.walks_left = if walked.may_improve { walks_left - 1 } else { 0 };
        if walked.may_get_task {
            // Each pause is as long as the sleep so far.
            let is_same = thread.task.reading().is_some_and(|now| thread.ledger.has_slept_on(now));
            let slept_ns = sleep.first_seen_ns.saturating_sub(thread.ledger.asleep_since_ns);
            thread.next_walk_ns = Some(sleep.first_seen_ns + if is_same { slept_ns } else { 0 });
        }
        if let Some(name) = walked.name.take() {
            outbox.emit(author, Record::FullName { thread: sleep.sleeper.thread }, name);
            thread.full_name_renamings = Some(self.renamings);
        }
        sleep.wait.trace =
            Arc::new(Trace { frames: context.walker.stack.frames().collect(), end: walked.end });
        if walked.wait.as_ref().is_some_and(|lock| lock.kind == LockKind::Interpreter) {
            sleep.wait.state = State::InterpreterLock;
        }
        // A thread that has only just been created is not in the roster yet.
        let is_thread = |tid| {
            edges.roster.thread(self.image, tid).is_some() || procfs::has_thread(self.pid, tid)
        };
        sleep.inspect(call, (space, self.origin), &walked, is_thread);
        (sleep, true)
    }
}

fn denied() -> Trace {
    Trace { frames: Vec::new(), end: End::Denied }
}
