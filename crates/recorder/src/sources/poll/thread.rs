//! One polled thread, and the account of its running time.

use softstep_spool::{Author, End, Frame, Record};

use super::fairness::Visitor;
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
const TAIL_PERIODS: u64 = UNFAIR_PERIODS;
/// A sample gets at least one part in this many of the time that is owed, and after each so many samples one
/// part in one more.
const EVENING_DIVISOR: u64 = 4;
const EVENING_SAMPLES: u32 = 4;
/// A poll that is not fair counts too while so many periods are owed.
const UNFAIR_PERIODS: u64 = 60;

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
    /// The one at the last poll that found it changed, and the time of that.
    polled: (SchedStat, u64),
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
            own_tid: is_nested.then(|| procfs::innermost_id(tid)).flatten().unwrap_or(tid),
            id: None,
            task,
            reading,
            polled: (SchedStat::default(), 0),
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
            (self.was_running, self.polled) = (false, (self.reading, monotonic_ns()));
        }
        cpu
    }

    /// Takes a sample if it was running. `visitor` is the caller, if that has got to its CPU. Call it just
    /// after [`Self::look`].
    pub fn sample(
        &mut self,
        space: &mut AddressSpace,
        visitor: Option<&Visitor>,
        context: &mut Context,
    ) {
        let (task, now, now_ns) = (&self.task, self.reading, monotonic_ns());
        let (before, before_ns) = std::mem::replace(&mut self.polled, (now, now_ns));
        let idle_ns = (now_ns - before_ns).saturating_sub(now.run_ns.saturating_sub(before.run_ns));
        self.was_running = visitor.is_none_or(|visitor| visitor.has_preempted(task, idle_ns));
        let least_ns =
            if self.was_running { 0 } else { UNFAIR_PERIODS * context.writer.policy.period_ns };
        if self.uncounted_ns() <= least_ns {
            return;
        }
        let is_still = || visitor.is_some() && task.reading() == Some(now);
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
        // The time since the last sample says nothing about this stack, and differs by chance.
        let divisor = u64::from(1 + self.samples / EVENING_SAMPLES).min(EVENING_DIVISOR);
        self.give(self.uncounted_ns().div_ceil(divisor), walked.end, context);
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
