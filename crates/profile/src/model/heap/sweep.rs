//! Joins allocations with their frees, while holding only the blocks that are live.

use std::collections::BTreeSet;
use std::iter::Peekable;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::block::Block;
use crate::file::event::Measure;
use crate::model::definitions::ThreadId;
use crate::model::samples::{Sample, Source};
use crate::table::Table;

/// How long past the end of a program the sweep waits for its last frees.
const GRACE_NS: u64 = 250_000_000;

/// What becomes of the blocks that a program does not free.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    /// When they leave the heap.
    pub time_ns: u64,
    /// Whether that counts as a free, as `exec` does.
    pub is_free: bool,
}

/// One recording's allocations.
pub struct Allocations {
    pub source: Arc<Source>,
    /// By the thread that allocated.
    pub releases: Arc<Table<ThreadId, Release>>,
    /// The end of the part of the same run that comes before this one in the profile, or 0. Until
    /// then, that part holds the blocks that this one carries.
    pub continues_at_ns: u64,
    /// The end of the recording.
    pub end_ns: u64,
    /// What the recordings before it have left of the limit on the sum of all values.
    pub room: u64,
}

/// A block's start or its end. Only the latter knows when the block ends.
pub struct Change {
    pub block: Block,
    pub is_end: bool,
}

impl Allocations {
    /// The start and then the end of every block, nearly in the order of time.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let Source { rows, ids, .. } = &*self.source;
        let mut room = self.room;
        let blocks = rows.allocations().filter_map(move |stored| {
            Some(self.block(ids.sample(&stored, &mut room)?, stored.measure == Measure::CARRIED_ID))
        });
        let frees = rows
            .lifetimes
            .iter()
            .filter_map(|lifetime| Some((ids.axis.place(lifetime.freed_ns?), lifetime.allocation)));
        Sweep {
            blocks: blocks.filter(|block| block.sample.value > 0).peekable(),
            frees: frees.peekable(),
            live: FxHashMap::default(),
            releases: BTreeSet::new(),
            early_frees: FxHashMap::default(),
            pending: None,
        }
    }

    /// The block as it would be if it were not freed.
    fn block(&self, sample: Sample, is_carried: bool) -> Block {
        let size = if sample.size == 0 { sample.value } else { sample.size.min(sample.value) };
        let start_ns = sample.time_ns.max(if is_carried { self.continues_at_ns } else { 0 });
        let (sample, held_ns) = (Sample { size, ..sample }, start_ns..start_ns);
        let block = Block { sample, held_ns, is_never_freed: false, is_carried };
        let release = self.releases[sample.thread];
        if sample.id == 0 { block } else { ended(block, release) }
    }
}

/// A block is held for at least an instant, however coarse the clock is.
fn ended(block: Block, release: Release) -> Block {
    let start_ns = block.held_ns.start;
    let held_ns = start_ns..release.time_ns.max(start_ns.saturating_add(1));
    Block { held_ns, is_never_freed: !release.is_free, ..block }
}

fn freed(block: Block, time_ns: u64) -> Change {
    Change { block: ended(block, Release { time_ns, is_free: true }), is_end: true }
}

struct Sweep<Blocks: Iterator, Frees: Iterator> {
    blocks: Peekable<Blocks>,
    /// Each is a time and an id.
    frees: Peekable<Frees>,
    live: FxHashMap<u64, Block>,
    /// The live blocks' ids, by when they end if they are not freed.
    releases: BTreeSet<(u64, u64)>,
    /// The frees that came before their blocks, since neither list is exactly in order.
    early_frees: FxHashMap<u64, u64>,
    pending: Option<Change>,
}

impl<Blocks, Frees> Iterator for Sweep<Blocks, Frees>
where
    Blocks: Iterator<Item = Block>,
    Frees: Iterator<Item = (u64, u64)>,
{
    type Item = Change;

    fn next(&mut self) -> Option<Change> {
        if let Some(change) = self.pending.take() {
            return Some(change);
        }
        loop {
            let start_ns = self.blocks.peek().map(|block| block.held_ns.start);
            let free_ns = self.frees.peek().map(|&(time_ns, _)| time_ns);
            let next_ns = start_ns.into_iter().chain(free_ns).min();
            if let Some(&(end_ns, id)) = self.releases.first()
                && next_ns.is_none_or(|next_ns| end_ns.saturating_add(GRACE_NS) < next_ns)
            {
                return self.remove(id).map(|block| Change { block, is_end: true });
            }
            let change = if start_ns == Some(next_ns?) {
                self.blocks.next().and_then(|block| self.start(block))
            } else {
                self.frees.next().and_then(|(time_ns, id)| self.free(id, time_ns))
            };
            if change.is_some() {
                return change;
            }
        }
    }
}

impl<Blocks: Iterator, Frees: Iterator> Sweep<Blocks, Frees> {
    /// `None` for a block that was written twice.
    fn start(&mut self, block: Block) -> Option<Change> {
        let id = block.sample.id;
        if id == 0 {
            self.pending = Some(Change { block: block.clone(), is_end: true });
        } else if let Some(time_ns) = self.early_frees.remove(&id) {
            self.pending = Some(freed(block.clone(), time_ns));
        } else if self.live.contains_key(&id) {
            return None;
        } else {
            self.releases.insert((block.held_ns.end, id));
            self.live.insert(id, block.clone());
        }
        Some(Change { block, is_end: false })
    }

    fn free(&mut self, id: u64, time_ns: u64) -> Option<Change> {
        let block = self.remove(id);
        if block.is_none() {
            self.early_frees.insert(id, time_ns);
        }
        Some(freed(block?, time_ns))
    }

    fn remove(&mut self, id: u64) -> Option<Block> {
        let block = self.live.remove(&id)?;
        self.releases.remove(&(block.held_ns.end, id));
        Some(block)
    }
}
