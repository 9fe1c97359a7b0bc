//! A copy of those parts of another process's memory that a reader has asked for.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use softstep_unwind::Memory;

use crate::sys;

const BLOCK_BYTES: usize = 1024;
/// As many as the kernel reads in one call.
const MAX_BLOCKS: usize = 1024;

/// The blocks that have been copied.
#[derive(Default)]
pub struct Blocks {
    /// By a block's address, its place in `bytes`.
    places: FxHashMap<u64, usize>,
    bytes: Vec<u8>,
}

/// Memory that copies each block when it is first read.
pub struct Copying<'a> {
    pub memory: &'a File,
    blocks: RefCell<Blocks>,
    /// The addresses of the blocks that have been read, perhaps more than once.
    used: RefCell<Vec<u64>>,
    latest: Cell<u64>,
}

pub fn word_in(bytes: &[u8], offset: u64) -> Option<u64> {
    bytes.get(offset as usize..)?.first_chunk().copied().map(u64::from_le_bytes)
}

fn block_of(address: u64) -> u64 {
    address - address % BLOCK_BYTES as u64
}

impl Memory for Blocks {
    fn word(&self, address: u64) -> Option<u64> {
        let place = *self.places.get(&block_of(address))?;
        word_in(&self.bytes[place..][..BLOCK_BYTES], address - block_of(address))
    }
}

impl<'a> Copying<'a> {
    /// Begins with the blocks that are likely to be needed, since one call for all is much quicker.
    pub fn new(memory: &'a File, tid: u32, likely: &[u64]) -> Self {
        let mut bytes = vec![0; likely.len() * BLOCK_BYTES];
        let count = sys::memory::read_blocks(tid, likely, &mut bytes);
        bytes.truncate(count * BLOCK_BYTES);
        let places = likely.iter().copied().zip((0..bytes.len()).step_by(BLOCK_BYTES)).collect();
        let blocks = Blocks { places, bytes }.into();
        Self { memory, blocks, used: RefCell::default(), latest: Cell::new(u64::MAX) }
    }

    /// The copy, and the addresses of the blocks that were needed.
    pub fn finish(self) -> (Blocks, Vec<u64>) {
        let mut used = self.used.into_inner();
        used.sort_unstable();
        used.dedup();
        used.truncate(MAX_BLOCKS);
        (self.blocks.into_inner(), used)
    }
}

impl Memory for Copying<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let (start, blocks) = (block_of(address), &mut *self.blocks.borrow_mut());
        if self.latest.get() != start {
            if !blocks.places.contains_key(&start) {
                let mut block = [0; BLOCK_BYTES];
                (blocks.places.len() < 2 * MAX_BLOCKS).then_some(())?;
                self.memory.read_exact_at(&mut block, start).ok()?;
                blocks.places.insert(start, blocks.bytes.len());
                blocks.bytes.extend_from_slice(&block);
            }
            self.used.borrow_mut().push(start);
            self.latest.set(start);
        }
        blocks.word(address)
    }
}
