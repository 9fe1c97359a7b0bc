//! The heap, span by span: what was allocated in each, and what was in use at its end.

use std::hash::Hash;
use std::ops::Range;

use softstep_formats::HeapSums;
use softstep_profile::Profile;
use softstep_profile::model::{HeapMeasure, Sample};

/// The sums of each span. The spans must follow each other, and there must be at least one.
///
/// A process that ends within a span counts there with all that it had not freed, so a store shows
/// what a killed process held.
pub fn by_span<K: Eq + Hash>(
    profile: &Profile,
    spans_ns: &[Range<u64>],
    key: impl Fn(&Sample) -> K,
) -> Vec<HeapSums<K>> {
    let mut sums = Vec::from_iter(spans_ns.iter().map(|_| HeapSums::default()));
    let ended_before = |time_ns: u64| spans_ns.partition_point(|span| span.end < time_ns);
    for block in profile.blocks() {
        let (sample, held_ns) = (&block.sample, &block.held_ns);
        let allocated = profile.weigh(&block, HeapMeasure::Allocated);
        sums[ended_before(sample.time_ns).min(spans_ns.len() - 1)].add(
            key(sample),
            &block,
            [allocated, 0],
        );
        let last = match block.is_never_freed {
            true => spans_ns.partition_point(|span| span.start < held_ns.end),
            false => ended_before(held_ns.end),
        };
        for sums in sums.iter_mut().take(last).skip(ended_before(held_ns.start)) {
            sums.add(key(sample), &block, [0, sample.value]);
        }
    }
    sums
}
