//! One sampled block of the heap, and what it adds to each measure.

use std::ops::{Range, RangeInclusive};

use crate::model::samples::Sample;

/// A sampled allocation, joined with its end.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// Its allocation. The value is in bytes, and the size is at least 1 and at most the value.
    pub sample: Sample,
    /// When it was part of the heap. That is never, if its free was not tracked.
    pub held_ns: Range<u64>,
    /// Whether it stayed until the end of its process or of the recording.
    pub is_never_freed: bool,
    /// Whether an earlier file or interval of the same run has counted it as allocated.
    pub is_carried: bool,
}

impl Block {
    pub(super) fn is_allocated_in(&self, range_ns: &RangeInclusive<u64>) -> bool {
        !self.is_carried && self.dates_from(range_ns)
    }

    /// Whether it dates from the range, and has not been freed at the end of that.
    pub(super) fn outlives(&self, range_ns: &RangeInclusive<u64>) -> bool {
        let to_ns = *range_ns.end();
        self.dates_from(range_ns)
            && (self.held_ns.contains(&to_ns) || self.is_never_freed && self.held_ns.start <= to_ns)
    }

    fn dates_from(&self, range_ns: &RangeInclusive<u64>) -> bool {
        let (time_ns, from_ns) = (self.sample.time_ns, *range_ns.start());
        (from_ns == 0 || from_ns < time_ns) && time_ns <= *range_ns.end()
    }

    /// The sample, with the number of blocks that it stands for as its value.
    pub fn counted(&self) -> Sample {
        Sample { value: self.scale(self.sample.value, 1, self.sample.size), size: 1, ..self.sample }
    }

    /// The number of blocks of its size that make up so many bytes.
    pub fn count_in(&self, bytes: u64) -> u64 {
        self.scale(bytes, 1, self.sample.size)
    }

    /// The sample, scaled by the part of the window in which it was held.
    ///
    /// A block that was freed as soon as it was allocated counts for its own size alone. Those that it
    /// stands for were live one after another, and never together.
    pub(super) fn averaged_over(&self, window_ns: &Range<u64>) -> Sample {
        let Range { start, end } = self.held_ns;
        let overlap_ns = end.min(window_ns.end).saturating_sub(start.max(window_ns.start));
        let scale = |bytes| self.scale(bytes, overlap_ns, (window_ns.end - window_ns.start).max(1));
        let is_transient = end - start == 1 && !self.is_never_freed;
        let value = if is_transient { self.sample.size } else { self.sample.value };
        Sample { value: scale(value), size: scale(self.sample.size), ..self.sample }
    }

    /// Multiplies by a fraction. The result is rounded up with the probability of its remainder, so
    /// that sums have no bias, and a block is always rounded in the same way.
    fn scale(&self, value: u64, numerator: u64, denominator: u64) -> u64 {
        let random = mix(self.sample.id ^ mix(self.sample.time_ns));
        let dither = (u128::from(random) * u128::from(denominator)) >> u64::BITS;
        ((u128::from(value) * u128::from(numerator) + dither) / u128::from(denominator)) as u64
    }
}

/// The finalizer of SplitMix64.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
