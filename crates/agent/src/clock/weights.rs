//! How much CPU time each tick stands for.
//!
//! The timer counts all of a thread's time and the perf event only its user time, so what the
//! timer has counted and no sample has been given is kernel time. It goes to the next timer tick
//! that finds the thread leaving the kernel, unless there is too much of it for too long.

use core::mem::{replace, take};

/// The precise time needs a system call, so with no other cause it is read after this many ticks.
const CHECK_INTERVAL_TICKS: u8 = 8;
/// This many timer periods are reserved for the next sample that is taken in a system call, so that
/// even rare calls get 95% of their time.
const RESERVED_STEPS: u64 = 3;

/// A thread's account of CPU time since its clocks were started.
#[derive(Clone, Copy, Default)]
pub struct Weights {
    /// What the timer has counted.
    due_ns: u64,
    /// What ticks have been given.
    given_ns: u64,
    /// Timer ticks since the account was last compared with the precise time.
    unchecked_ticks: u8,
    /// What was given beyond the precise time. A perf event counts on while a hypervisor has taken
    /// the CPU away.
    surplus_ns: u64,
    last_reading: Reading,
    /// How often the thread had slept when that was last read.
    sleeps: u64,
}

/// The account at a moment when the precise time was read.
#[derive(Clone, Copy, Default)]
struct Reading {
    precise_ns: u64,
    due_ns: u64,
    given_ns: u64,
}

impl Weights {
    /// A perf tick weighs what it counted, once any surplus is paid back.
    pub fn give(&mut self, counted_ns: u64) -> u64 {
        let repaid_ns = counted_ns.min(self.surplus_ns);
        self.surplus_ns -= repaid_ns;
        self.given_ns += counted_ns - repaid_ns;
        counted_ns - repaid_ns
    }

    fn give_up_to(&mut self, total_ns: u64) -> u64 {
        let weight_ns = total_ns.saturating_sub(self.given_ns);
        self.given_ns += weight_ns;
        weight_ns
    }

    fn note_check(&mut self, precise_ns: u64, step_ns: u64) {
        self.unchecked_ticks = 0;
        self.surplus_ns = self.given_ns.saturating_sub(precise_ns).saturating_sub(step_ns);
    }

    fn note_reading(&mut self, precise_ns: u64) {
        self.last_reading = Reading { precise_ns, due_ns: self.due_ns, given_ns: self.given_ns };
    }

    /// Whether more time has passed since the last reading than the clocks can have missed. Both can
    /// miss the kernel time between two of the thread's `sleeps`, but one step of it at most.
    fn has_stalled(&mut self, precise_ns: u64, sleeps: u64, step_ns: u64) -> bool {
        let last = self.last_reading;
        let counted_ns = (self.due_ns - last.due_ns).max(self.given_ns - last.given_ns);
        let missed_ns = precise_ns.saturating_sub(last.precise_ns).saturating_sub(counted_ns);
        let new_sleeps = sleeps.wrapping_sub(replace(&mut self.sleeps, sleeps));
        missed_ns > step_ns.saturating_mul(new_sleeps.saturating_add(RESERVED_STEPS))
    }

    pub fn count(&mut self, counted_ns: u64) {
        self.due_ns += counted_ns;
        self.unchecked_ticks = self.unchecked_ticks.saturating_add(1);
    }

    pub fn is_check_due(&self) -> bool {
        self.unchecked_ticks >= CHECK_INTERVAL_TICKS
    }

    /// For a thread that has no perf event. The time after its last timer tick is never sampled, so to
    /// make up for that its first stands for a whole kernel tick, however early it came.
    pub fn count_at_least(&mut self, tick_ns: u64) {
        self.due_ns = self.due_ns.max(tick_ns);
    }

    /// Gives this tick all the time that is due. The timer's count is far off for a thread that works in
    /// step with the kernel's tick or shares its CPU, so it is clamped to the precise time. It may exceed
    /// that by one step (a timer period), which keeps brief threads in proportion.
    pub fn settle(&mut self, precise_ns: Option<u64>, step_ns: u64) -> u64 {
        let Some(precise_ns) = precise_ns else { return self.give_up_to(self.due_ns) };
        self.due_ns = self.due_ns.clamp(precise_ns, precise_ns.saturating_add(step_ns));
        self.note_check(precise_ns, step_ns);
        let weight_ns = self.give_up_to(self.due_ns);
        self.note_reading(precise_ns);
        weight_ns
    }

    /// Whether a tick that comes this long after the one before is to [spill](Self::spill).
    #[inline]
    pub fn may_spill(&self, gap_ns: u64, step_ns: u64) -> bool {
        self.is_check_due() || gap_ns > step_ns.saturating_mul(RESERVED_STEPS)
    }

    /// For a tick in the thread's own code: gives it the time that exceeds the reserve. Besides
    /// system calls, perf ticks miss interrupts, switches and stalls of a virtual machine. That time
    /// belongs to the interrupted code, and not to a system call that is made long after.
    ///
    /// A stall does not wait for the next check, which may find the thread in other code.
    pub fn spill(
        &mut self,
        precise_ns: u64,
        sleeps: impl FnOnce() -> Option<u64>,
        step_ns: u64,
    ) -> u64 {
        let mut weight_ns = 0;
        if self.is_check_due()
            || sleeps().is_some_and(|it| self.has_stalled(precise_ns, it, step_ns))
        {
            self.note_check(precise_ns, step_ns);
            weight_ns =
                self.give_up_to(precise_ns.saturating_sub(step_ns.saturating_mul(RESERVED_STEPS)));
        }
        self.note_reading(precise_ns);
        weight_ns
    }

    /// As [`Self::settle`], for a thread that has no perf event. The clamp is wider, so that it seldom
    /// corrects what is only chance.
    pub fn settle_loosely(&mut self, precise_ns: Option<u64>, step_ns: u64) -> u64 {
        self.settle(precise_ns.map(|precise_ns| precise_ns.saturating_sub(step_ns)), 3 * step_ns)
    }
}

/// Samples may take up a thread's time divided by this, at most.
const COST_DIVISOR: u64 = 20;
/// What samples may cost beyond that share. The first few in a process fill its caches.
const OVERDRAFT_NS: u64 = 2_000_000;

/// Skips ticks while samples are expensive, and passes their weight on to the next that is taken.
#[derive(Clone, Copy, Default)]
pub struct Throttle {
    carried_ns: u64,
    debt_ns: u64,
    /// The least of three costs counts, since any one may include a preemption.
    recent_costs_ns: [u32; 2],
}

impl Throttle {
    pub fn carry(&mut self, weight_ns: u64) {
        self.carried_ns += weight_ns;
    }

    /// The weight of the sample to take now, if one is to be taken.
    #[inline]
    pub fn admit(&mut self, weight_ns: u64) -> Option<u64> {
        self.carried_ns += weight_ns;
        self.debt_ns = self.debt_ns.saturating_sub(weight_ns / COST_DIVISOR);
        (self.debt_ns <= OVERDRAFT_NS).then(|| take(&mut self.carried_ns))
    }

    #[inline]
    pub fn spent(&mut self, cost_ns: u64) {
        let ([a, b], c) = (self.recent_costs_ns, cost_ns.try_into().unwrap_or(u32::MAX));
        self.debt_ns += u64::from(a.min(b).min(c));
        self.recent_costs_ns = [b, c];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn spill_if_due(weights: &mut Weights, precise_ns: u64) -> u64 {
        if weights.may_spill(MS, 4 * MS) {
            weights.spill(precise_ns, || Some(0), 4 * MS)
        } else {
            0
        }
    }

    #[test]
    fn kernel_time_is_what_perf_ticks_left_over() {
        let mut weights = Weights::default();
        weights.give(MS);
        weights.count(4 * MS);
        assert_eq!(weights.settle(Some(4 * MS), 4 * MS), 3 * MS);
        assert_eq!(weights.settle(Some(4 * MS), 4 * MS), 0);
    }

    #[test]
    fn a_thread_that_every_kernel_tick_hits_is_not_charged_for_its_sleep() {
        let mut weights = Weights::default();
        for _ in 0..100 {
            weights.give(MS);
            weights.count(4 * MS);
        }
        assert_eq!(weights.settle(Some(100 * MS), 4 * MS), 4 * MS);
    }

    #[test]
    fn a_thread_that_kernel_ticks_miss_gets_its_kernel_time_all_the_same() {
        let mut weights = Weights::default();
        weights.give(30 * MS);
        weights.count(4 * MS);
        assert_eq!(weights.settle(Some(100 * MS), 4 * MS), 70 * MS);
    }

    #[test]
    fn what_interrupts_take_stays_with_the_code_that_they_interrupted() {
        let (mut weights, mut spilled_ns) = (Weights::default(), 0);
        for tick in 1..=1600 {
            weights.give(4 * MS - MS / 10);
            weights.count(4 * MS);
            spilled_ns += spill_if_due(&mut weights, tick * 4 * MS);
        }
        assert_eq!((spilled_ns, weights.settle(Some(6400 * MS), 4 * MS)), (148 * MS, 12 * MS));
    }

    #[test]
    fn a_stall_goes_to_the_tick_that_follows_it_and_missed_system_calls_do_not() {
        let spilled_ms = |precise_ms: u64, sleeps: u64| {
            let mut weights = Weights::default();
            weights.give(4 * MS);
            weights.count(4 * MS);
            assert!(weights.may_spill(100 * MS, 4 * MS));
            weights.spill(precise_ms * MS, || Some(sleeps), 4 * MS) / MS
        };
        // The kernel may have charged any part of the stall.
        assert_eq!([104, 34, 5].map(|precise_ms| spilled_ms(precise_ms, 1)), [88, 18, 0]);
        // Kernel time that ticks have missed still waits for one in a system call.
        assert_eq!(spilled_ms(34, 30), 0);
    }

    #[test]
    fn kernel_time_that_late_ticks_leave_waiting_does_not_add_up_to_a_stall() {
        let mut weights = Weights::default();
        for sleeps in 1..=100 {
            weights.give(MS);
            assert_eq!(weights.spill(sleeps * 3 * MS, || Some(sleeps), 4 * MS), 0);
        }
        assert_eq!(weights.settle(Some(300 * MS), 4 * MS), 200 * MS);
    }

    #[test]
    fn perf_ticks_in_stolen_time_are_paid_back() {
        let (mut weights, mut read_ns) = (Weights::default(), 0);
        for tick in 1..=1600 {
            read_ns += (0..5).map(|_| weights.give(MS)).sum::<u64>();
            weights.count(4 * MS);
            read_ns += spill_if_due(&mut weights, tick * 4 * MS);
            assert!((tick * 4..=tick * 4 + 12).contains(&(read_ns / MS)), "{read_ns} at {tick}");
        }
    }

    #[test]
    fn system_calls_keep_their_time_however_small_their_share() {
        for percent in [1, 5, 20, 90] {
            let (mut weights, mut random, mut in_calls_ns) = (Weights::default(), 1_u64, 0);
            let (ticks, in_kernel_ns) = (200_000, 4 * MS * percent / 100);
            for tick in 1..=ticks {
                random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                weights.give(4 * MS - in_kernel_ns);
                weights.count(4 * MS);
                match (random >> 33) % 100 < percent {
                    true => in_calls_ns += weights.settle(Some(tick * 4 * MS), 4 * MS),
                    false => _ = spill_if_due(&mut weights, tick * 4 * MS),
                }
            }
            let read = in_calls_ns * 100 / (ticks * in_kernel_ns);
            assert!((94..=100).contains(&read), "{read}% of a share of {percent}%");
        }
    }

    #[test]
    fn a_lone_timer_reads_threads_of_any_length_right_on_average() {
        for length_ms in 1..12 {
            let read_ms = |first_tick_ms: u64| {
                let mut weights = Weights::default();
                for (index, _) in (first_tick_ms..=length_ms).step_by(4).enumerate() {
                    weights.count(if index == 0 { first_tick_ms } else { 4 } * MS);
                    weights.count_at_least(4 * MS);
                }
                weights.settle_loosely(None, 4 * MS) / MS
            };
            assert_eq!((1..=4).map(read_ms).sum::<u64>(), 4 * length_ms);
        }
    }

    #[test]
    fn expensive_samples_become_rarer_and_heavier() {
        let mut throttle = Throttle::default();
        let mut taken = Vec::new();
        for _ in 0..1003 {
            if let Some(weight) = throttle.admit(MS) {
                throttle.spent(MS / 2);
                taken.push(weight);
            }
        }
        assert_eq!(taken.len(), 107);
        assert_eq!(taken.iter().sum::<u64>(), 1003 * MS);
    }

    #[test]
    fn one_preempted_sample_does_not_lower_the_rate() {
        let mut throttle = Throttle::default();
        [2_000, 2_000, 50 * MS].into_iter().for_each(|cost| throttle.spent(cost));
        assert_eq!(throttle.admit(MS), Some(MS));
    }
}
