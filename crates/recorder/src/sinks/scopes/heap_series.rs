//! The numbered files of gperftools' heap profiler, and when the next is due.

use super::blocks::Blocks;
use crate::time::{MILLISECOND, SECOND};

/// A loop that takes and frees a large buffer passes a gigabyte in microseconds, so files that are due
/// only for the turnover come at least this far apart.
const TURNOVER_SPACING_NS: u64 = 100 * MILLISECOND;

/// The bytes allocated, the bytes freed, the most bytes live, and the time in nanoseconds.
type Progress = [u64; 4];

pub struct HeapSeries {
    /// How far each must grow for a file to be due, or 0 for no limit.
    intervals: Progress,
    /// As it was at the last file.
    last: Progress,
    count: u32,
}

impl HeapSeries {
    /// The style has the intervals with commas between, and the last in seconds.
    pub fn new(style: &str, open_ns: u64) -> Self {
        let mut numbers = style.split(',').map(|number| number.parse().unwrap_or(0));
        let [allocated, freed, live, seconds]: Progress =
            [(); 4].map(|()| numbers.next().unwrap_or(0));
        let intervals = [allocated, freed, live, seconds.saturating_mul(SECOND)];
        Self { intervals, last: [0, 0, 0, open_ns], count: 0 }
    }

    fn progress(&self, blocks: &Blocks, time_ns: u64) -> Progress {
        let (allocated, live) = (blocks.allocated_bytes, blocks.live_bytes);
        [allocated, allocated.saturating_sub(live), live.max(self.last[2]), time_ns]
    }

    pub fn is_due(&self, blocks: &Blocks, time_ns: u64) -> bool {
        let now = self.progress(blocks, time_ns);
        let growth = |index: usize| now[index].saturating_sub(self.last[index]);
        let [allocated, freed, live, time] = [0, 1, 2, 3]
            .map(|index| self.intervals[index] != 0 && growth(index) >= self.intervals[index]);
        live || time
            || (allocated || freed) && (self.count == 0 || growth(3) >= TURNOVER_SPACING_NS)
    }

    /// The end of the name of the file that is written now.
    pub fn next_suffix(&mut self, blocks: &Blocks, time_ns: u64) -> String {
        (self.last, self.count) = (self.progress(blocks, time_ns), self.count.saturating_add(1));
        format!(".{:04}.heap", self.count)
    }
}
