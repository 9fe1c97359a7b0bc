//! Divides one thread's waiting among stacks.
//!
//! The totals are the scheduler's: time in the queue is what it says, and blocked time is what is
//! left of the elapsed time. Polls only decide which stack gets each part.

use std::sync::Arc;

use softstep_spool::{End, Frame, State};

use crate::sources::sleep::SchedStat;
use crate::time::MILLISECOND;

/// Time that no poll or tick has claimed for this long is given to the last stack that was seen.
const PATIENCE_NS: i64 = 50 * MILLISECOND as i64;
/// Time in the queue waits longer than that for a tick. A thread that shares its CPU with many others
/// ticks seldom, and the last stack that was seen may be a sleep that it has long left.
const QUEUED_PATIENCE_NS: u64 = 500 * MILLISECOND;
/// Brief sleeps that fall between polls seldom add up to this.
const STALE_NS: i64 = 10 * MILLISECOND as i64;
/// Less than this in the queue is carried on, rather than stored with each tick.
const LEAST_QUEUED_NS: u64 = MILLISECOND / 2;
/// Polls that are further apart than this are far apart, compared with the lag of a reading.
const LONG_GAP_NS: u64 = 4 * MILLISECOND;
/// Reading how often a thread has slept costs several polls, so it is done after this long awake.
const SLEEP_COUNT_INTERVAL_NS: u64 = 50 * MILLISECOND;

/// A stack, leaf first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    pub frames: Vec<Frame>,
    pub end: End,
}

/// That of time which no poll has seen.
impl Default for Trace {
    fn default() -> Self {
        Self { frames: Vec::new(), end: End::Root }
    }
}

/// Where a thread waited, and how.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub state: State,
    pub trace: Arc<Trace>,
    /// The id of the lock that it may have waited for, or 0.
    pub object: u64,
}

impl Wait {
    pub fn new(state: State, trace: Arc<Trace>) -> Self {
        Self { state, trace, object: 0 }
    }
}

/// Waiting time that has found its stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub wait: Wait,
    pub time_ns: u64,
    pub weight_ns: u64,
    pub labels: u64,
}

/// What lies between two polls.
#[derive(Clone, Copy)]
struct Gap {
    length_ns: i64,
    /// How often the thread was given a CPU.
    turns: u64,
}

struct Sleep {
    wait: Wait,
    /// False while only a late poll has seen it. The observer often gets a CPU just because its
    /// target has blocked, so such polls favour whichever sleep follows the work.
    counts: bool,
}

#[derive(Default)]
pub struct Ledger {
    time_ns: u64,
    reading: SchedStat,
    /// Elapsed time that is not known to be running or queued, and has not been given out. It is
    /// exact only while the thread sleeps.
    unexplained_ns: i64,
    /// What that was when a poll first found the thread awake since its last turn on a CPU began. Any
    /// more is a wait for a CPU, which the scheduler counts only when it is over.
    unexplained_when_awake_ns: Option<i64>,
    /// The time since that poll in which the thread is known to have been awake, and did not run.
    ready_ns: i64,
    /// How often the thread had slept, and when that was read or a poll last found it woken.
    sleep_count: Option<u64>,
    sleep_count_time_ns: u64,
    queued_ns: u64,
    /// The part of the thread's running time that is older than the ledger, or has its stack.
    counted_run_ns: u64,
    /// The part of that which was given to the kernel.
    kernel_ns: u64,
    /// The sleep that the thread was in at the last poll.
    sleep: Option<Sleep>,
    pub asleep_since_ns: u64,
    /// How much time the latest sleep stands for before the first poll that saw it.
    pub lead_ns: u64,
    /// The same for the latest that has ended, after the last poll; `None` if it stands for no time.
    pub tail_ns: Option<u64>,
    /// The sleep before that, since the last mark.
    last_sleep: Option<Wait>,
    /// The most that is still owed to that sleep, if its end was seen late. Some of it may be a wait
    /// for a CPU, which is known once the thread has run again.
    owed_to_last_sleep_ns: i64,
    /// Whether the next wait for a CPU is the one that ends that sleep.
    is_waking: bool,
    last_tick: Option<Arc<Trace>>,
    pub labels: u64,
    /// The share that may yet grow.
    open: Option<Share>,
    pub shares: Vec<Share>,
}

impl Ledger {
    pub fn new(time_ns: u64, reading: SchedStat) -> Self {
        Self { time_ns, reading, counted_run_ns: reading.run_ns, ..Self::default() }
    }

    pub fn run_ns(&self) -> u64 {
        self.reading.run_ns
    }

    pub fn queued_ns(&self) -> u64 {
        self.reading.queued_ns
    }

    /// The time of the last poll or mark.
    pub fn time_ns(&self) -> u64 {
        self.time_ns
    }

    pub fn is_asleep(&self) -> bool {
        self.sleep.is_some()
    }

    /// The sleep that the thread was in at the last poll.
    pub fn sleep(&self) -> Option<&Wait> {
        self.sleep.as_ref().map(|sleep| &sleep.wait)
    }

    /// Whether the thread was asleep at the last poll, and has had no CPU since.
    pub fn has_slept_on(&self, reading: SchedStat) -> bool {
        self.is_asleep() && reading == self.reading
    }

    fn advance(&mut self, time_ns: u64, reading: SchedStat) {
        let since = |now: u64, before: u64| now.wrapping_sub(before) as i64;
        let (before, time_ns) =
            (std::mem::replace(&mut self.reading, reading), time_ns.max(self.time_ns));
        let queued_ns = reading.queued_ns.saturating_sub(before.queued_ns);
        let waited_ns =
            since(time_ns, self.time_ns).saturating_sub(since(reading.run_ns, before.run_ns));
        let unexplained_ns = self.unexplained_ns.saturating_add(waited_ns);
        // Linux 6.12 sometimes adds a whole sleep to the queued time, so that gets only what is left.
        let queued_ns = queued_ns.min(unexplained_ns.max(0) as u64);
        (self.unexplained_ns, self.time_ns) = (unexplained_ns - queued_ns as i64, time_ns);
        self.queued_ns += queued_ns;

        let turns = reading.turns.saturating_sub(before.turns);
        let woken = self
            .sleep
            .as_ref()
            .map(|sleep| &sleep.wait)
            .or(self.last_sleep.as_ref().filter(|_| self.is_waking));
        if let Some(wait) =
            woken.filter(|_| turns > 0 && queued_ns / turns >= LEAST_QUEUED_NS / 16).cloned()
        {
            self.queued_ns -= queued_ns / turns;
            self.close(Wait { state: State::Queued, ..wait }, queued_ns / turns);
        }
        if reading != before
            && let owed_ns @ 1.. = std::mem::take(&mut self.owed_to_last_sleep_ns)
            && let Some(wait) = self.last_sleep.clone()
        {
            self.give(wait, owed_ns.min(self.unexplained_ns));
            self.flush();
        }
        self.is_waking &= turns == 0;
        if turns > 0 {
            self.end_awake_polls();
        }
    }

    /// Ends a series of polls that found the thread awake in one turn. If it was ready for longer than
    /// the scheduler has counted as queued, a hypervisor had taken its CPU away. That is a wait for a
    /// CPU too, and no part of any sleep.
    fn end_awake_polls(&mut self) {
        let ready_ns = std::mem::take(&mut self.ready_ns);
        let Some(first_ns) = self.unexplained_when_awake_ns.take() else { return };
        let stolen_ns = ready_ns.min(self.unexplained_ns.saturating_sub(first_ns.max(0)));
        if stolen_ns > STALE_NS {
            self.unexplained_ns -= stolen_ns;
            self.queued_ns += stolen_ns as u64;
        }
    }

    /// For a poll that finds the last sleep going on.
    pub fn sleep_on(&mut self, time_ns: u64) {
        self.advance(time_ns, self.reading);
        self.unexplained_when_awake_ns = None;
        if let Some(sleep) = &mut self.sleep {
            sleep.counts = true;
            let wait = sleep.wait.clone();
            self.give(wait, self.unexplained_ns);
        }
        if time_ns.saturating_sub(self.asleep_since_ns) > PATIENCE_NS as u64 {
            self.give_queued();
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.sleep.as_ref().is_some_and(|sleep| matches!(sleep.wait.state, State::Blocked(_)))
    }

    /// From this time the last sleep has been a wait for an interpreter's lock.
    pub fn await_lock(&mut self, time_ns: u64, object: u64) {
        self.sleep_on(time_ns);
        if let Some(sleep) = &mut self.sleep {
            (sleep.wait.state, sleep.wait.object) = (State::InterpreterLock, object);
            self.asleep_since_ns = time_ns;
        }
    }

    /// For a poll that finds the thread awake.
    pub fn poll_awake(
        &mut self,
        time_ns: u64,
        reading: SchedStat,
        count_sleeps: impl FnOnce() -> Option<u64>,
    ) {
        let gap = self.gap_until(time_ns, reading);
        // A long gap or a new turn can hide a sleep. A stall often brings both, since it can stop
        // the recorder too.
        let may_hide_sleep = gap.length_ns > STALE_NS || gap.turns > 0;
        let has_same_count = self.has_same_sleep_count(time_ns, count_sleeps);
        match self.unexplained_when_awake_ns {
            None => self.ready_ns = 0,
            Some(_) if may_hide_sleep && !has_same_count => {}
            Some(_) => {
                let ran_ns = reading.run_ns.wrapping_sub(self.reading.run_ns) as i64;
                self.ready_ns = self.ready_ns.saturating_add(gap.length_ns.saturating_sub(ran_ns));
            }
        }
        self.advance(time_ns, reading);
        self.end_sleep(gap, gap.turns == 1 && gap.length_ns > LONG_GAP_NS as i64);
        self.unexplained_when_awake_ns.get_or_insert(self.unexplained_ns);
        self.give_queued_over(QUEUED_PATIENCE_NS);
    }

    /// Whether the thread's count of sleeps is due to be read again, and has not changed.
    fn has_same_sleep_count(&mut self, time_ns: u64, count: impl FnOnce() -> Option<u64>) -> bool {
        if self.is_asleep() {
            self.sleep_count_time_ns = time_ns;
        }
        if time_ns.saturating_sub(self.sleep_count_time_ns) <= SLEEP_COUNT_INTERVAL_NS {
            return false;
        }
        self.sleep_count_time_ns = time_ns;
        let before = std::mem::replace(&mut self.sleep_count, count());
        before.is_some() && before == self.sleep_count
    }

    /// For a poll that finds the thread in a new sleep.
    pub fn poll_asleep(&mut self, time_ns: u64, reading: SchedStat, wait: Wait, is_late: bool) {
        let gap = self.gap_until(time_ns, reading);
        self.advance(time_ns, reading);
        self.end_awake_polls();
        self.end_sleep(gap, false);
        let counts = !is_late || self.unexplained_ns > PATIENCE_NS;
        // This sleep began since the last poll, so a large amount of older unexplained time belongs
        // to an earlier sleep.
        let older_ns = self.unexplained_ns.saturating_sub(gap.length_ns);
        if older_ns > STALE_NS {
            let unseen = Wait::new(State::Blocked(None), Arc::default());
            self.give(self.last_sleep.clone().unwrap_or(unseen), older_ns);
        }
        self.lead_ns = self.unexplained_ns.max(0) as u64;
        if counts {
            self.give(wait.clone(), self.unexplained_ns);
        }
        self.sleep = Some(Sleep { wait, counts });
        self.asleep_since_ns = time_ns;
        self.give_queued_over(QUEUED_PATIENCE_NS);
    }

    fn gap_until(&self, time_ns: u64, reading: SchedStat) -> Gap {
        Gap {
            length_ns: time_ns.saturating_sub(self.time_ns) as i64,
            turns: reading.turns.saturating_sub(self.reading.turns),
        }
    }

    /// The sleep of the last poll, if any, ended somewhere in the gap. If it was the only sleep there,
    /// all of the unexplained time is its own.
    fn end_sleep(&mut self, gap: Gap, was_alone: bool) {
        let Some(Sleep { wait, counts }) = self.sleep.take() else { return };
        let tail_ns = if was_alone {
            self.unexplained_ns
        } else {
            self.unexplained_ns.min(gap.length_ns) / 2
        };
        self.tail_ns = (counts || was_alone).then_some(tail_ns.max(0) as u64);
        if was_alone && tail_ns > STALE_NS {
            self.owed_to_last_sleep_ns = tail_ns;
        } else if counts || was_alone {
            self.give(wait.clone(), tail_ns);
        }
        // A long sleep that has ended goes to the spool at once, so that it survives a kill of the
        // recorder.
        if self.time_ns.saturating_sub(self.asleep_since_ns) >= PATIENCE_NS as u64 {
            self.flush();
        }
        (self.last_sleep, self.is_waking) = (Some(wait), gap.turns == 0);
    }

    /// For totals that are needed now: a long time in the queue no longer waits for a tick.
    pub fn give_long_queued(&mut self) {
        self.give_queued_over(PATIENCE_NS as u64);
    }

    fn give_queued_over(&mut self, limit_ns: u64) {
        if self.queued_ns > limit_ns {
            self.give_queued();
        }
    }

    /// A thread waits for a CPU mostly where it was running, so ticks divide that time.
    pub fn tick(&mut self, frames: &[Frame], end: End, weight_ns: u64) {
        self.counted_run_ns = self.counted_run_ns.saturating_add(weight_ns);
        let trace = Arc::make_mut(self.last_tick.get_or_insert_default());
        frames.clone_into(&mut trace.frames);
        trace.end = end;
        if self.queued_ns >= LEAST_QUEUED_NS {
            self.give_queued();
        }
    }

    pub fn has_uncounted_run(&self) -> bool {
        self.reading.run_ns > self.counted_run_ns
    }

    /// For a thread that has no ticks while it is in the kernel. The latest ticks may still be on
    /// their way, so it is given no more than the kernel's own rough figure since the start.
    pub fn give_kernel_time(&mut self, most_ns: u64) {
        let uncounted_ns = self.reading.run_ns.saturating_sub(self.counted_run_ns);
        if let weight_ns @ 1.. = uncounted_ns.min(most_ns.saturating_sub(self.kernel_ns)) {
            self.counted_run_ns += weight_ns;
            self.kernel_ns += weight_ns;
            self.close(Wait::new(State::InKernel, Arc::default()), weight_ns);
        }
    }

    /// Gives out all time up to a moment at which the thread was running with this CPU time.
    /// `later` is a reading from after that moment, if there is one.
    pub fn mark(&mut self, time_ns: u64, cpu_ns: u64, later: Option<SchedStat>) {
        if time_ns > self.time_ns {
            let before = self.reading;
            let waited_ns = (time_ns - self.time_ns)
                .saturating_add_signed(self.unexplained_ns)
                .saturating_sub(cpu_ns.saturating_sub(before.run_ns));
            let later = later.unwrap_or(before);
            let queued_ns = later.queued_ns.min(before.queued_ns.saturating_add(waited_ns));
            self.advance(time_ns, SchedStat { run_ns: cpu_ns, queued_ns, turns: later.turns });
            self.tail_ns = Some(self.unexplained_ns.max(0) as u64);
            self.last_sleep = self.sleep.take().map(|sleep| sleep.wait).or(self.last_sleep.take());
        }
        self.give_rest();
        (self.last_sleep, self.last_tick) = (None, None);
    }

    /// Gives out all time up to the thread's end, which nobody saw.
    pub fn end(&mut self, time_ns: u64) {
        if self.is_asleep() {
            self.advance(time_ns, self.reading);
        } else {
            // Its running time since the last reading is in its ticks.
            self.unexplained_ns = self.unexplained_ns.saturating_sub(LONG_GAP_NS as i64);
        }
        self.give_rest();
    }

    fn give_rest(&mut self) {
        const ROUNDING_NS: i64 = 20_000;
        self.owed_to_last_sleep_ns = 0;
        if let Some(before_ns) = self.unexplained_when_awake_ns.take() {
            let queued_ns = self.unexplained_ns.saturating_sub(before_ns.max(0)).max(0);
            self.unexplained_ns -= queued_ns;
            self.queued_ns += queued_ns as u64;
        }
        let seen =
            self.sleep.as_ref().map(|sleep| &sleep.wait).or(self.last_sleep.as_ref()).cloned();
        if seen.is_some() || self.unexplained_ns > ROUNDING_NS {
            self.give(
                seen.unwrap_or_else(|| Wait::new(State::Blocked(None), Arc::default())),
                self.unexplained_ns,
            );
        }
        self.give_queued();
        self.flush();
    }

    fn give_queued(&mut self) {
        let asleep = self.sleep.as_ref().map(|sleep| &sleep.wait).or(self.last_sleep.as_ref());
        let trace = self.last_tick.clone().or(asleep.map(|wait| wait.trace.clone()));
        if let weight_ns @ 1.. = std::mem::take(&mut self.queued_ns) {
            self.close(Wait::new(State::Queued, trace.unwrap_or_default()), weight_ns);
        }
    }

    fn give(&mut self, wait: Wait, weight_ns: i64) {
        let Ok(weight_ns @ 1..) = u64::try_from(weight_ns) else { return };
        self.unexplained_ns -= weight_ns as i64;
        match self.open.as_mut().filter(|open| open.wait == wait && open.labels == self.labels) {
            Some(open) => {
                (open.time_ns, open.weight_ns) = (self.time_ns, open.weight_ns + weight_ns)
            }
            None => {
                self.flush();
                self.open =
                    Some(Share { wait, time_ns: self.time_ns, weight_ns, labels: self.labels });
            }
        }
    }

    fn close(&mut self, wait: Wait, weight_ns: u64) {
        self.shares.push(Share { wait, time_ns: self.time_ns, weight_ns, labels: self.labels });
    }

    /// Lets no share grow any further.
    pub fn flush(&mut self) {
        self.shares.extend(self.open.take());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = MILLISECOND;

    fn wait(address: u64) -> Wait {
        let trace = Trace { frames: vec![Frame::Generated(address)], end: End::Root };
        Wait::new(State::Blocked(Some(7)), Arc::new(trace))
    }

    fn reading(run_ms: u64, queued_ms: u64, turns: u64) -> SchedStat {
        SchedStat { run_ns: run_ms * MS, queued_ns: queued_ms * MS, turns }
    }

    fn total_ms(ledger: &mut Ledger, accept: impl Fn(&Share) -> bool) -> u64 {
        ledger.flush();
        ledger.shares.iter().filter(|share| accept(share)).map(|share| share.weight_ns).sum::<u64>()
            / MS
    }

    #[test]
    fn a_long_sleep_gets_its_whole_length_however_late_its_end_is_seen() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        ledger.poll_asleep(2 * MS, reading(1, 0, 1), wait(1), false);
        ledger.sleep_on(400 * MS);
        ledger.poll_awake(530 * MS, reading(30, 0, 2), || None);
        ledger.poll_awake(534 * MS, reading(34, 0, 2), || None);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(1)), 500);
        assert_eq!(ledger.shares.len(), 2, "one until the last look at it, and one for the rest");
    }

    #[test]
    fn a_sleep_whose_end_is_seen_late_gets_none_of_the_wait_for_a_second_turn() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        ledger.poll_asleep(0, reading(0, 0, 1), wait(1), false);
        ledger.sleep_on(400 * MS);
        // It woke at 500 ms, ran for 4 ms, and had no CPU again until 700 ms.
        ledger.poll_awake(650 * MS, reading(4, 0, 2), || None);
        ledger.poll_awake(690 * MS, reading(4, 0, 2), || None);
        ledger.poll_awake(702 * MS, reading(6, 196, 3), || None);
        ledger.tick(&[Frame::Generated(2)], End::Root, 6 * MS);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(1)), 500);
        let queued_in_work = Wait { state: State::Queued, ..wait(2) };
        assert_eq!(total_ms(&mut ledger, |share| share.wait == queued_in_work), 196);
    }

    #[test]
    fn a_late_look_at_a_short_sleep_gets_nothing_and_nothing_is_lost() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        ledger.poll_asleep(2 * MS, reading(1, 0, 2), wait(1), true);
        ledger.poll_asleep(4 * MS, reading(2, 0, 4), wait(2), false);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(1)), 0);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(2)), 2);
    }

    #[test]
    fn a_long_sleep_does_not_inherit_the_brief_ones_before_it() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        ledger.poll_asleep(2 * MS, reading(1, 0, 2), wait(1), true);
        ledger.poll_awake(40 * MS, reading(10, 0, 30), || None);
        ledger.poll_asleep(41 * MS, reading(10, 0, 31), wait(2), false);
        ledger.sleep_on(140 * MS);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(1)), 30);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(2)), 100);
    }

    #[test]
    fn a_wait_for_a_cpu_is_not_counted_as_blocked() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        ledger.poll_awake(30 * MS, reading(0, 0, 1), || None);
        ledger.poll_asleep(41 * MS, reading(10, 30, 2), wait(1), false);
        ledger.tick(&[Frame::Generated(2)], End::Root, MS);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(1)), 1);
        assert_eq!(
            total_ms(&mut ledger, |share| share.wait == Wait { state: State::Queued, ..wait(2) }),
            30
        );
    }

    #[test]
    fn time_that_a_hypervisor_takes_from_running_code_is_queued_and_in_no_sleep() {
        // The turn in which 100 ms are stolen ends with a sleep, or is followed by another.
        for turns in [2, 3] {
            let mut ledger = Ledger::new(0, reading(0, 0, 1));
            ledger.poll_asleep(0, reading(0, 0, 1), wait(1), false);
            ledger.sleep_on(200 * MS);
            for ms in 201..=301 {
                ledger.poll_awake(ms * MS, reading(1, 0, 2), || None);
            }
            ledger.poll_asleep(304 * MS, reading(4, 0, turns), wait(3), false);
            ledger.tick(&[Frame::Generated(2)], End::Root, 4 * MS);
            let queued_in_work = Wait { state: State::Queued, ..wait(2) };
            assert_eq!(total_ms(&mut ledger, |share| share.wait == queued_in_work), 100);
            assert_eq!(total_ms(&mut ledger, |share| share.wait.state != State::Queued), 200);
        }
    }

    #[test]
    fn the_count_of_sleeps_tells_a_stall_from_a_sleep_that_no_poll_saw() {
        for (turns, sleeps, queued_ms) in [(1, 5, 100), (2, 5, 100), (1, 6, 0), (2, 6, 0)] {
            let mut ledger = Ledger::new(0, reading(0, 0, 1));
            ledger.poll_awake(60 * MS, reading(60, 0, 1), || Some(5));
            ledger.poll_awake(61 * MS, reading(61, 0, 1), || unreachable!());
            ledger.poll_awake(162 * MS, reading(62, 0, turns), || Some(sleeps));
            ledger.poll_awake(163 * MS, reading(63, 0, 3), || unreachable!());
            ledger.mark(164 * MS, 64 * MS, None);
            assert_eq!(total_ms(&mut ledger, |it| it.wait.state == State::Queued), queued_ms);
            assert_eq!(total_ms(&mut ledger, |_| true), 100);
        }
    }

    #[test]
    fn running_time_that_the_scheduler_counts_late_is_not_taken_for_stolen() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        (0..=300).for_each(|ms| ledger.poll_awake(ms * MS, reading(0, 0, 1), || Some(0)));
        ledger.poll_asleep(302 * MS, reading(301, 0, 1), wait(1), false);
        ledger.tick(&[Frame::Generated(2)], End::Root, 301 * MS);
        assert_eq!(total_ms(&mut ledger, |_| true), 1);
    }

    /// A thread that slept in `wait(1)` until 100 ms, and has since had one part in ten of a CPU.
    fn crowded_after_a_sleep(turns: u64) -> Ledger {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        ledger.poll_asleep(0, reading(0, 0, 1), wait(1), false);
        ledger.sleep_on(100 * MS);
        for turn in 1..=turns {
            let reading = reading(2 * turn, 18 * turn, 1 + turn);
            ledger.poll_awake((100 + 20 * turn) * MS, reading, || None);
        }
        ledger
    }

    #[test]
    fn only_the_first_wait_for_a_cpu_goes_to_the_sleep_however_late_the_first_tick_is() {
        let mut ledger = crowded_after_a_sleep(10);
        ledger.tick(&[Frame::Generated(2)], End::Root, 20 * MS);
        let queued_in = |address| Wait { state: State::Queued, ..wait(address) };
        assert_eq!(total_ms(&mut ledger, |share| share.wait == queued_in(1)), 18);
        assert_eq!(total_ms(&mut ledger, |share| share.wait == queued_in(2)), 9 * 18);
    }

    #[test]
    fn a_wait_for_a_cpu_that_the_scheduler_has_yet_to_count_is_no_part_of_the_last_sleep() {
        // The thread ends, or the news of an earlier mark comes late.
        let endings: [fn(&mut Ledger); 2] =
            [|ledger| ledger.end(205 * MS), |ledger| ledger.mark(140 * MS, 4 * MS, None)];
        for ending in endings {
            let mut ledger = crowded_after_a_sleep(2);
            ledger.tick(&[Frame::Generated(2)], End::Root, 4 * MS);
            ledger.poll_awake(200 * MS, reading(4, 36, 3), || None);
            ending(&mut ledger);
            assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(1)), 100);
            let queued_in_work = Wait { state: State::Queued, ..wait(2) };
            assert!(total_ms(&mut ledger, |share| share.wait == queued_in_work) >= 18 + 56);
        }
    }

    #[test]
    fn waits_for_a_cpu_are_counted_though_no_tick_comes() {
        let is_queued = |share: &Share| share.wait.state == State::Queued;
        let mut ledger = crowded_after_a_sleep(40);
        assert!(total_ms(&mut ledger, is_queued) >= 500);
        ledger.give_long_queued();
        assert_eq!(total_ms(&mut ledger, is_queued), 40 * 18);
    }

    #[test]
    fn a_sleep_that_the_kernel_also_calls_queued_counts_once() {
        // The thread is next seen running, or in another sleep.
        for next_sleep in [None, Some(wait(2))] {
            let mut ledger = Ledger::new(0, reading(0, 0, 1));
            ledger.poll_asleep(MS, reading(1, 0, 1), wait(1), false);
            ledger.sleep_on(999 * MS);
            match next_sleep {
                None => ledger.poll_awake(1004 * MS, reading(3, 1000, 2), || None),
                Some(wait) => ledger.poll_asleep(1004 * MS, reading(3, 1000, 2), wait, false),
            }
            ledger.poll_asleep(1006 * MS, reading(4, 1000, 3), wait(3), false);
            ledger.end(1504 * MS);
            assert_eq!(total_ms(&mut ledger, |share| share.wait == wait(1)), 998);
            assert!(total_ms(&mut ledger, |share| share.wait == wait(3)) >= 498);
            assert_eq!(total_ms(&mut ledger, |_| true), 1500);
        }
    }

    #[test]
    fn running_time_without_ticks_is_the_kernels_as_far_as_the_kernel_agrees() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        let is_kernels = |share: &Share| share.wait.state == State::InKernel;
        ledger.poll_awake(100 * MS, reading(100, 0, 1), || None);
        ledger.tick(&[], End::Root, 30 * MS);
        ledger.give_kernel_time(50 * MS);
        assert_eq!(total_ms(&mut ledger, is_kernels), 50);
        ledger.tick(&[], End::Root, 15 * MS);
        ledger.give_kernel_time(u64::MAX);
        assert_eq!(total_ms(&mut ledger, is_kernels), 55);
    }

    #[test]
    fn a_mark_divides_time_between_labels_exactly() {
        let mut ledger = Ledger::new(0, reading(0, 0, 1));
        ledger.poll_asleep(MS, reading(0, 0, 1), wait(1), false);
        ledger.mark(100 * MS, 5 * MS, Some(reading(8, 0, 2)));
        ledger.labels = 9;
        ledger.mark(130 * MS, 15 * MS, None);
        assert_eq!(total_ms(&mut ledger, |share| share.labels == 0 && share.wait == wait(1)), 95);
        assert_eq!(
            total_ms(&mut ledger, |share| share.labels == 9 && share.wait.trace.frames.is_empty()),
            20
        );
    }
}
