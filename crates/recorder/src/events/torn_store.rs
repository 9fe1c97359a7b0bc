//! A recorder appends several blocks in one write, and a kill can cut that short. Its successor then
//! reads all of their entries from the spool again, though the samples of one measure may be in the file.

use rustc_hash::FxHashSet;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{Sample, State};
use softstep_spool::{Batch, Reader, Spool};

use super::PendingSample;
use crate::time::Origin;

/// The samples that are both in the file and in the spool.
#[derive(Default)]
pub struct TornStore(FxHashSet<(u32, [u64; 4], State)>);

fn key(sample: Sample) -> (u32, [u64; 4], State) {
    (sample.measure, [sample.thread, sample.task, sample.time_ns, sample.value], sample.state)
}

impl TornStore {
    pub fn find(stored: &StoredRecording, spool: Spool, origin: Origin) -> Self {
        let mut batch = Batch::default();
        if Reader::was_storing(spool, stored.next_sequence) {
            Reader::new(spool, stored.next_sequence).read(spool, &mut batch);
        }
        let Some(first) = batch.all_samples().next() else { return Self::default() };
        let first_ns = origin.since(first.author.time_ns);
        Self(stored.samples.iter().filter(|sample| sample.time_ns >= first_ns).map(key).collect())
    }

    /// Whether the file has this sample. It says so once for each.
    pub fn has(&mut self, sample: &PendingSample) -> bool {
        !self.0.is_empty() && self.0.remove(&key(sample.to_sample([0; 2])))
    }
}
