//! A heap profile as pprof and the profile stores know it, with four values for each stack.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use softstep_profile::model::{Block, HeapMeasure, Sample};

/// The name and the unit of each value, as in Go's heap profiles.
pub(crate) const TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

/// What the interval between samples is in.
pub(crate) const PERIOD_TYPE: (&str, &str) = ("space", "bytes");

/// The blocks and the bytes that were allocated, and then those that were in use.
pub type HeapValues = [u64; TYPES.len()];

/// The type that holds a measure.
pub(crate) fn type_of(measure: HeapMeasure) -> (&'static str, &'static str) {
    match measure {
        HeapMeasure::Allocations => TYPES[0],
        HeapMeasure::Allocated => TYPES[1],
        HeapMeasure::Live | HeapMeasure::Peak => TYPES[3],
    }
}

/// Sums blocks by a key.
pub struct HeapSums<K> {
    index: FxHashMap<K, usize>,
    rows: Vec<(Sample, HeapValues)>,
}

impl<K> Default for HeapSums<K> {
    fn default() -> Self {
        Self { index: FxHashMap::default(), rows: Vec::new() }
    }
}

impl<K: Eq + Hash> HeapSums<K> {
    /// Adds a block, of which so many bytes count as allocated and so many as in use.
    pub fn add(&mut self, key: K, block: &Block, [allocated, in_use]: [u64; 2]) {
        if allocated == 0 && in_use == 0 {
            return;
        }
        let at = *self.index.entry(key).or_insert(self.rows.len());
        if at == self.rows.len() {
            self.rows.push((Sample { value: 0, ..block.sample }, HeapValues::default()));
        }
        let (sample, sums) = &mut self.rows[at];
        sample.value += allocated.max(in_use);
        let values = [block.count_in(allocated), allocated, block.count_in(in_use), in_use];
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    }

    /// One sample for each key, in the order of their stacks, and the values of each.
    pub fn finish(mut self) -> (Vec<Sample>, Vec<HeapValues>) {
        self.rows.sort_by_key(|(sample, _)| sample.stack);
        self.rows.into_iter().unzip()
    }
}
