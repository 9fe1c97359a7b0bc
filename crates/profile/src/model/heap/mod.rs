//! The sampled heap. A recording stores allocations and frees, and four measures derive from them.

mod block;
mod measure;
mod order;
mod peak;
mod sweep;

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

pub use block::Block;
pub use measure::HeapMeasure;
pub(crate) use sweep::{Allocations, Release};

use super::definitions::ThreadId;
use super::samples::{Sample, Step};
use crate::table::Table;

/// The allocations of all recordings, and the filters that they pass through.
#[derive(Clone, Default)]
pub(crate) struct Heap {
    sources: Vec<Arc<Allocations>>,
    steps: Vec<Step>,
    scope: Scope,
    peak_ns: OnceLock<Range<u64>>,
}

/// The filters that change what `live` and `peak` mean. Any other only leaves blocks out.
#[derive(Clone)]
pub(crate) struct Scope {
    /// A block is allocated in the range if that is after its start, and no later than its end.
    pub range_ns: RangeInclusive<u64>,
    /// Whether each thread is of a chosen process; `None` if all are.
    pub threads: Option<Table<ThreadId, bool>>,
}

impl Default for Scope {
    fn default() -> Self {
        Self { range_ns: 0..=u64::MAX, threads: None }
    }
}

impl Heap {
    pub fn add_source(&mut self, source: Allocations) {
        self.sources.push(Arc::new(source));
    }

    pub fn add_step(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn set_scope(&mut self, scope: Scope) {
        (self.scope, self.peak_ns) = (scope, OnceLock::new());
    }

    /// The same scope, with no block left out.
    pub fn without_steps(&self) -> Self {
        Self { steps: Vec::new(), ..self.clone() }
    }

    /// Whether any recording sampled allocations.
    pub fn is_recorded(&self) -> bool {
        !self.sources.is_empty()
    }

    /// How many frees were recorded. Each ends one chance for noise to pass for the peak.
    pub fn free_count(&self) -> u64 {
        let counts = self.sources.iter().map(|it| it.source.rows.lifetimes.len());
        counts.fold(0, u64::saturating_add)
    }

    pub fn range_ns(&self) -> RangeInclusive<u64> {
        self.scope.range_ns.clone()
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        (self.unfiltered_blocks())
            .filter_map(|block| Some(Block { sample: self.pass(block.sample)?, ..block }))
    }

    pub fn samples(&self, measure: HeapMeasure) -> impl Iterator<Item = Sample> {
        (self.unfiltered_blocks()).filter_map(move |block| self.pass(self.weigh(&block, measure)?))
    }

    /// What a block adds to a measure, if anything.
    pub fn weigh(&self, block: &Block, measure: HeapMeasure) -> Option<Sample> {
        let range_ns = &self.scope.range_ns;
        let sample = match measure {
            HeapMeasure::Allocated => block.is_allocated_in(range_ns).then_some(block.sample),
            HeapMeasure::Allocations => block.is_allocated_in(range_ns).then(|| block.counted()),
            HeapMeasure::Live => block.outlives(range_ns).then_some(block.sample),
            HeapMeasure::Peak => Some(block.averaged_over(self.peak_ns())),
        };
        sample.filter(|sample| sample.value > 0)
    }

    /// The window of time in which the heap was highest. It is empty if there never was a heap.
    pub fn peak_ns(&self) -> &Range<u64> {
        self.peak_ns.get_or_init(|| {
            let Scope { range_ns, threads } = &self.scope;
            let is_chosen = |thread| threads.as_ref().is_none_or(|threads| threads[thread]);
            let streams = self.sources.iter().map(|source| {
                let changes = source.changes().filter(|it| is_chosen(it.block.sample.thread));
                changes.filter_map(|it| peak::Change::of(&it.block, it.is_end))
            });
            let end_ns = self.sources.iter().map(|source| source.end_ns).max().unwrap_or(0);
            let range_ns = *range_ns.start()..=end_ns.min(*range_ns.end());
            peak::find(order::merged(streams, |it| it.time_ns), range_ns, self.free_count())
        })
    }

    fn unfiltered_blocks(&self) -> impl Iterator<Item = Block> {
        let changes = self.sources.iter().flat_map(|source| source.changes());
        changes.filter(|change| change.is_end).map(|change| change.block)
    }

    fn pass(&self, sample: Sample) -> Option<Sample> {
        self.steps.iter().try_fold(sample, |sample, step| step(sample))
    }
}

impl fmt::Debug for Heap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.blocks()).finish()
    }
}
