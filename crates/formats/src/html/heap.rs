//! The sampled blocks, from which `viewer/src/model/heap.js` derives the measures of the heap.

use serde_json::{Value, json};
use softstep_profile::Profile;
use softstep_profile::model::{Block, HeapMeasure, Sample};

use super::column::Column;

/// The blocks that can count in the range of time, by thread and then by time.
pub fn blocks(profile: &Profile) -> Vec<Block> {
    let (from_ns, to_ns) = profile.range_ns().into_inner();
    let mut blocks = Vec::from_iter(profile.blocks().filter(|block| {
        block.sample.time_ns <= to_ns && block.held_ns.end.max(block.sample.time_ns) >= from_ns
    }));
    blocks.sort_by_key(|block| (block.sample.thread, block.sample.time_ns));
    blocks
}

/// The `HeapFacts` and the columns. `place` gives the page's numbers for a sample's context and site.
pub fn pack(
    profile: &Profile,
    blocks: &[Block],
    shown: Option<HeapMeasure>,
    mut place: impl FnMut(&Sample) -> Option<[u64; 2]>,
) -> (Value, [Column; 8]) {
    let mut columns: [Column; 8] = Default::default();
    let mut counts = profile.threads.map(|_| 0);
    let mut last_ns = 0;
    for Block { sample, held_ns, is_never_freed, is_carried } in blocks {
        let Some([context, site]) = place(sample) else { continue };
        if counts[sample.thread] == 0 {
            last_ns = 0;
        }
        counts[sample.thread] += 1;
        let cells = [
            sample.time_ns - std::mem::replace(&mut last_ns, sample.time_ns),
            held_ns.start - sample.time_ns,
            held_ns.end - held_ns.start,
            sample.value,
            sample.size,
            u64::from(*is_never_freed) | u64::from(*is_carried) << 1,
            context,
            site,
        ];
        columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push(cell));
    }
    let (range_ns, peak_ns) = (profile.range_ns(), profile.peak_ns());
    let facts = json!({
        "shown": shown.map(HeapMeasure::name),
        "blocks": Vec::from_iter(counts),
        "range": [*range_ns.start(), profile.duration_ns().min(*range_ns.end())],
        "peak": [peak_ns.start, peak_ns.end],
        "frees": profile.free_count(),
    });
    (facts, columns)
}
