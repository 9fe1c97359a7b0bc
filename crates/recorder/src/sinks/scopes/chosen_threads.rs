//! The threads that a scope is limited to, which the program may change at any moment.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::time::SECOND;

/// A thread's ticks and its waits come by different ways, but never this far out of order.
const LATEST_ARRIVAL_NS: u64 = 10 * SECOND;

/// For each thread id, the times during which it was chosen, oldest first.
#[derive(Default)]
pub struct ChosenThreads(FxHashMap<u32, VecDeque<Range<u64>>>);

impl ChosenThreads {
    pub fn set(&mut self, tid: u32, is_chosen: bool, time_ns: u64) {
        let latest = self.0.get_mut(&tid).and_then(VecDeque::back_mut);
        match (latest.filter(|span| span.end == u64::MAX), is_chosen) {
            (Some(open), false) => open.end = time_ns,
            (None, true) => self.0.entry(tid).or_default().push_back(time_ns..u64::MAX),
            _ => {}
        }
    }

    /// For how much of that time the thread was chosen.
    pub fn overlap_ns(&mut self, tid: u32, time: Range<u64>) -> u64 {
        let Some(spans) = self.0.get_mut(&tid) else { return 0 };
        while spans
            .pop_front_if(|span| span.end < time.start.saturating_sub(LATEST_ARRIVAL_NS))
            .is_some()
        {}
        let first = spans.partition_point(|span| span.end <= time.start);
        let touched = spans.range(first..).take_while(|span| span.start < time.end);
        touched.map(|span| span.end.min(time.end).saturating_sub(span.start.max(time.start))).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_counts_only_while_its_thread_is_chosen() {
        let mut chosen = ChosenThreads::default();
        for (is_chosen, time_ns) in [(false, 5), (true, 10), (true, 15), (false, 20), (true, 40)] {
            chosen.set(7, is_chosen, time_ns);
        }
        let overlaps =
            [0..10, 0..100, 12..14, 19..41, 20..40].map(|time| chosen.overlap_ns(7, time));
        assert_eq!(overlaps, [0, 70, 2, 2, 0]);
        assert_eq!(chosen.overlap_ns(8, 0..100), 0);
        assert_eq!(chosen.overlap_ns(7, 20 * SECOND..21 * SECOND), SECOND);
        assert_eq!(chosen.0[&7].len(), 1);
    }
}
