//! When the recording has been paused. Samples of those times are meant for scopes alone.

use std::collections::VecDeque;
use std::ops::Range;

/// Samples are read long before so many more pauses have passed.
const REMEMBERED: usize = 64;

#[derive(Default)]
pub struct Pauses(VecDeque<Range<u64>>);

impl Pauses {
    pub fn is_paused(&self) -> bool {
        self.0.back().is_some_and(|pause| pause.end == u64::MAX)
    }

    pub fn begin(&mut self, time_ns: u64) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(time_ns..u64::MAX);
    }

    pub fn end(&mut self, time_ns: u64) {
        self.0.back_mut().into_iter().for_each(|pause| pause.end = pause.end.min(time_ns));
    }

    pub fn contains(&self, time_ns: u64) -> bool {
        self.0
            .iter()
            .rev()
            .take_while(|pause| pause.end > time_ns)
            .any(|pause| pause.start < time_ns)
    }
}
