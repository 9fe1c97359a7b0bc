//! One polled thread, and the account of its running time.

use softstep_spool::{Author, End, Frame, Record};

use crate::procfs;
use crate::sources::remote::{AddressSpace, Hints, Reading, Walker};
use crate::sources::sleep::{SchedStat, Task};
use crate::sources::writer::SpoolWriter;
use crate::time::{MILLISECOND, monotonic_ns};

/// After so many polls in a row that found no interpreter's frames, a thread counts as native. It is
/// polled again after the next time, or once it holds the interpreter's lock.
const NATIVE_POLLS: u8 = 8;
const NATIVE_NS: u64 = 250 * MILLISECOND;
/// Running time that no poll has claimed goes to the last stack if it is at most so many periods.
const TAIL_PERIODS: u64 = 8;
/// A time between two readings with less than this unaccounted for had no sleep.
const SHORTEST_SLEEP_NS: u64 = 15_000;

/// What a sample needs besides its thread.
pub struct Context<'a> {
    pub image: u64,
    pub walker: &'a mut Walker,
    pub writer: &'a SpoolWriter<'a>,
}

impl Context<'_> {
    pub fn author(&self) -> Author {
        Author { image: self.image, time_ns: monotonic_ns() }
    }
}

pub struct Thread {
    tid: u32,
    /// Its id in its own PID namespace.
    pub own_tid: u32,
    /// The id that its samples carry, once it has been announced.
    id: Option<u64>,
    task: Task,
    /// The latest.
    reading: SchedStat,
    /// The one that a poll last took, with its time and the thread's count of sleeps then.
    polled: (SchedStat, u64, Option<u64>),
    /// The part of its running time that is older than the recording, or has been given out.
    counted_ns: u64,
    samples: u32,
    last_stack: Option<(Vec<Frame>, End)>,
    /// Whether the last poll found it running.
    was_running: bool,
    polls_without_frames: u8,
    native_until_ns: u64,
    hints: Hints,
}

impl Thread {
    /// `is_new` says that all of its running time belongs in the recording. `None` if it has ended.
    pub fn find(pid: u32, tid: u32, is_nested: bool, is_new: bool) -> Option<Self> {
        let task = Task::new(pid, tid);
        let reading = task.reading()?;
        Some(Self {
            tid,
            own_tid: is_nested
                .then(|| procfs::innermost_id(&tid.to_string()))
                .flatten()
                .unwrap_or(tid),
            id: None,
            task,
            reading,
            polled: (SchedStat::default(), 0, None),
            counted_ns: if is_new { 0 } else { reading.run_ns },
            samples: 0,
            last_stack: None,
            was_running: false,
            polls_without_frames: 0,
            native_until_ns: 0,
            hints: Hints::default(),
        })
    }

    pub fn run_ns(&self) -> u64 {
        self.reading.run_ns
    }

    pub fn uncounted_ns(&self) -> u64 {
        self.reading.run_ns.saturating_sub(self.counted_ns)
    }

    pub fn is_native(&self, now_ns: u64) -> bool {
        now_ns < self.native_until_ns
    }

    pub fn note_lock(&mut self) {
        self.native_until_ns = 0;
    }

    /// False if it has ended.
    pub fn read(&mut self) -> bool {
        self.task.reading().map(|reading| self.reading = reading).is_some()
    }

    /// Leaves out all of its running time so far.
    pub fn skip(&mut self) {
        self.read();
        self.counted_ns = self.reading.run_ns;
    }

    fn announce(&mut self, context: &Context) -> u64 {
        let id = *self.id.get_or_insert_with(|| context.writer.new_id());
        context.writer.emit(
            context.author(),
            Record::Thread { thread: id, tid: self.tid },
            &[&self.task.name()],
        );
        id
    }

    /// Has the observer measure its waits from now on.
    pub fn watch(&mut self, context: &Context) {
        let record =
            Record::Mark { thread: self.announce(context), cpu_ns: Some(self.reading.run_ns) };
        context.writer.emit(context.author(), record, &[]);
    }

    /// The CPU that it is on, if it has run since the last poll and is not asleep.
    pub fn look(&mut self) -> Option<usize> {
        (self.read() && self.reading != self.polled.0).then_some(())?;
        let cpu = self.task.cpu_if_runnable();
        if cpu.is_none() {
            self.was_running = false;
            self.has_only_slept();
        }
        cpu
    }

    /// Whether each of its turns since the last poll has ended in a sleep. If it is runnable, it has then
    /// been woken and has yet to get a CPU, and its stack is still that of the sleep.
    fn has_only_slept(&mut self) -> bool {
        let ((before, before_ns, sleeps_before), now_ns) = (self.polled, monotonic_ns());
        let awake_ns = |it: SchedStat| it.run_ns + it.queued_ns;
        let slept_ns = (now_ns - before_ns)
            .saturating_sub(awake_ns(self.reading).saturating_sub(awake_ns(before)));
        // That count costs more than the rest of a poll.
        let sleeps =
            if slept_ns < SHORTEST_SLEEP_NS { sleeps_before } else { self.task.sleep_count() };
        self.polled = (self.reading, now_ns, sleeps);
        let new_sleeps =
            sleeps.zip(sleeps_before).map_or(0, |(now, before)| now.saturating_sub(before));
        new_sleeps > 0 && new_sleeps >= self.reading.turns.saturating_sub(before.turns)
    }

    /// Gives its present stack the time that it has run since the last. `is_preempted` says that the
    /// caller has its CPU. Call it just after [`Self::look`].
    pub fn sample(&mut self, space: &mut AddressSpace, is_preempted: bool, context: &mut Context) {
        self.was_running = !self.has_only_slept();
        if !self.was_running || self.uncounted_ns() == 0 {
            return;
        }
        let (task, before) = (&self.task, self.reading);
        let is_still = || is_preempted && task.reading() == Some(before);
        let reading = Reading { tid: self.own_tid, hints: &mut self.hints, is_still: &is_still };
        let wants_name = (self.samples + 1).is_power_of_two();
        let Some(walked) = context.walker.walk_interpreter(space, reading, wants_name) else {
            self.polls_without_frames = self.polls_without_frames.saturating_add(1);
            if self.polls_without_frames >= NATIVE_POLLS {
                self.native_until_ns = monotonic_ns() + NATIVE_NS;
            }
            return self.give_without_stack(End::NoRegisters, context);
        };
        context.writer.announce(context.author(), context.walker.findings());
        self.give(self.uncounted_ns(), walked.end, context);
        if let Some((thread, name)) = self.id.zip(walked.name) {
            context.writer.emit(context.author(), Record::FullName { thread }, &[&name]);
        }
        let (frames, end) = self.last_stack.get_or_insert((Vec::new(), walked.end));
        frames.clear();
        frames.extend(context.walker.stack.frames());
        (*end, self.polls_without_frames) = (walked.end, 0);
    }

    /// Writes a sample of the walker's stack.
    fn give(&mut self, weight_ns: u64, end: End, context: &Context) {
        self.samples = self.samples.saturating_add(1);
        // It may have been renamed.
        let id = match self.id {
            Some(id) if !self.samples.is_power_of_two() => id,
            _ => self.announce(context),
        };
        self.counted_ns += weight_ns;
        context.writer.write_time(context.author(), id, (weight_ns, end), &context.walker.stack);
    }

    /// With [`End::Root`] the time reads as never observed.
    pub fn give_without_stack(&mut self, end: End, context: &mut Context) {
        context.walker.stack.clear();
        if let weight_ns @ 1.. = self.uncounted_ns() {
            self.give(weight_ns, end, context);
        }
    }

    fn give_to_last_stack(&mut self, weight_ns: u64, context: &mut Context) {
        let Some((frames, end)) = self.last_stack.as_ref().filter(|_| weight_ns > 0) else {
            return;
        };
        context.walker.stack.clear();
        frames.iter().for_each(|&frame| context.walker.stack.push(frame));
        self.give(weight_ns, *end, context);
    }

    /// Gives out all of its running time up to the latest reading.
    pub fn settle(&mut self, has_interpreter: bool, context: &mut Context) {
        if !has_interpreter || self.polls_without_frames > 0 {
            return self.give_without_stack(End::NoRegisters, context);
        } else if self.uncounted_ns() <= TAIL_PERIODS * context.writer.policy.period_ns {
            self.give_to_last_stack(self.uncounted_ns(), context);
        }
        self.give_without_stack(End::Root, context);
    }

    /// For a thread that has ended. If it was running when last seen, it ran on for a period on average.
    /// That is given to it as far as `unexplained_ns` of its process's time allows, and returned.
    pub fn end(mut self, has_interpreter: bool, unexplained_ns: u64, context: &mut Context) -> u64 {
        self.settle(has_interpreter, context);
        let tail_ns =
            if self.was_running { context.writer.policy.period_ns.min(unexplained_ns) } else { 0 };
        self.give_to_last_stack(tail_ns, context);
        if let Some(thread) = self.id {
            context.writer.emit(context.author(), Record::ThreadEnded { thread }, &[]);
        }
        self.counted_ns.saturating_sub(self.reading.run_ns)
    }
}
