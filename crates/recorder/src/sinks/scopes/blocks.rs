//! The sampled blocks of one scope that are live, and the totals that follow from them.

use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Lifetime, Sample};

/// A sampled block.
pub struct LiveBlock {
    pub sample: Sample,
    /// Whether that sample is in the recording already.
    pub is_stored: bool,
}

#[derive(Default)]
pub struct Blocks {
    live: FxHashMap<u64, LiveBlock>,
    /// Frees that came after the scope had stopped. They count only if it goes on.
    pub later_frees: Vec<Lifetime>,
    pub allocated_bytes: u64,
    pub live_bytes: u64,
}

impl Blocks {
    pub fn add(&mut self, block: LiveBlock) {
        self.allocated_bytes = self.allocated_bytes.saturating_add(block.sample.value);
        self.live_bytes = self.live_bytes.saturating_add(block.sample.value);
        self.live.insert(block.sample.id, block);
    }

    pub fn has(&self, id: u64) -> bool {
        self.live.contains_key(&id)
    }

    pub fn remove(&mut self, id: u64) -> Option<LiveBlock> {
        let block = self.live.remove(&id)?;
        self.live_bytes = self.live_bytes.saturating_sub(block.sample.value);
        Some(block)
    }

    /// The samples that are not in the recording yet, oldest first.
    pub fn unstored(&self) -> Vec<Sample> {
        let unstored = self.live.values().filter(|block| !block.is_stored);
        let mut samples = Vec::from_iter(unstored.map(|block| block.sample));
        samples.sort_unstable_by_key(|sample| sample.time_ns);
        samples
    }
}
