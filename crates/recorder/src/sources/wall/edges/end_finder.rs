//! Decides when the other ends of a sleep's descriptors are looked for, within a budget.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use softstep_elf::Memory;

use super::ends::{Ends, find};
use super::roster::Roster;
use super::sleep::Sleep;
use crate::sources::sleep::{Awaited, Descriptors};
use crate::time::{MILLISECOND, cost_ns};

/// Finding ends takes at most one part in so many of a core, after so much time at once.
const BUDGET: (u64, u64) = (64, 100 * MILLISECOND);
/// A busy server has countless sleeps that are over before the answer is of any use.
const YOUNG_BUDGET: (u64, u64) = (512, 4 * MILLISECOND);
const YOUNG_NS: u64 = 4 * MILLISECOND;
const MAX_REMEMBERED: usize = 1 << 12;

#[derive(Default)]
pub struct EndFinder {
    /// The time until which the budget is spent.
    spent_until_ns: u64,
    /// What each thread has last waited for in each call.
    remembered: FxHashMap<(u64, Descriptors), Arc<Ends>>,
}

impl EndFinder {
    /// Gives a sleep its ends, or better ones, and says whether it did.
    pub fn update(&mut self, sleep: &mut Sleep, memory: &impl Memory, roster: &mut Roster) -> bool {
        let Awaited::Descriptors(descriptors) = sleep.awaited else { return false };
        let now_ns = sleep.last_seen_ns;
        // A new process may have inherited an end.
        let is_current =
            |ends: &Arc<Ends>| !ends.is_pending && ends.generation == roster.generation;
        if now_ns < sleep.next_look_ns
            || !sleep.are_ends_assumed && sleep.ends.as_ref().is_some_and(is_current)
        {
            return false;
        }
        let (divisor, burst_ns) =
            if now_ns - sleep.first_seen_ns < YOUNG_NS { YOUNG_BUDGET } else { BUDGET };
        let key = (sleep.sleeper.thread, descriptors);
        if self.spent_until_ns > now_ns + burst_ns * divisor {
            let earlier = self.remembered.get(&key).filter(|_| sleep.ends.is_none());
            return earlier.map(|ends| sleep.take_ends(ends.clone(), true)).is_some();
        }
        let mut found = None;
        let spent_ns =
            cost_ns(|| found = Some(Arc::new(find(sleep.pid, descriptors, memory, roster))));
        self.spent_until_ns = self.spent_until_ns.max(now_ns) + spent_ns * divisor;
        sleep.next_look_ns = now_ns + (now_ns - sleep.first_seen_ns) / 2;
        if self.remembered.len() >= MAX_REMEMBERED {
            self.remembered.clear();
        }
        let is_better = |ends: &Arc<Ends>| {
            !(ends.is_pending || ends.list.is_empty()) || !self.remembered.contains_key(&key)
        };
        let better = found.clone().filter(is_better);
        self.remembered.extend(better.map(|ends| (key, ends)));
        found.map(|ends| sleep.take_ends(ends, false)).is_some()
    }
}
