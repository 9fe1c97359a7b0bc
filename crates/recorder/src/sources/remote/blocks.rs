//! A copy of those parts of another process's memory that a reader has asked for.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use softstep_unwind::Memory;

use crate::sys;

const BLOCK_BYTES: usize = 512;
/// Enough for a stack of about 20,000 Python frames.
const MAX_BLOCKS: usize = 4096;
const USUAL_BLOCKS: usize = 48;

/// The blocks that have been copied.
pub struct Blocks {
    /// By a block's address, its place in `bytes`.
    places: FxHashMap<u64, usize>,
    bytes: Vec<u8>,
}

/// Memory that copies each block when it is first read.
pub struct Copying<'a> {
    pub memory: &'a File,
    /// Any of the process's threads.
    tid: u32,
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

/// As [`sys::memory::gather`], with one call for each part.
fn read_each(memory: &File, parts: impl Iterator<Item = (u64, usize)>, buffer: &mut [u8]) -> usize {
    let mut filled = 0;
    for (address, length) in parts {
        if memory.read_exact_at(&mut buffer[filled..][..length], address).is_err() {
            break;
        }
        filled += length;
    }
    filled
}

impl Memory for Blocks {
    fn word(&self, address: u64) -> Option<u64> {
        let place = *self.places.get(&block_of(address))?;
        word_in(&self.bytes[place..][..BLOCK_BYTES], address - block_of(address))
    }
}

impl<'a> Copying<'a> {
    pub fn new(memory: &'a File, tid: u32) -> Self {
        let bytes = Vec::with_capacity(USUAL_BLOCKS * BLOCK_BYTES);
        let places = FxHashMap::with_capacity_and_hasher(USUAL_BLOCKS, Default::default());
        let (blocks, used) = (Blocks { places, bytes }.into(), RefCell::default());
        Self { memory, tid, blocks, used, latest: Cell::new(u64::MAX) }
    }

    /// Copies the blocks at these addresses in one call, which is much quicker than one for each.
    pub fn read_ahead(&self, addresses: impl IntoIterator<Item = u64>) {
        let Blocks { places, bytes } = &mut *self.blocks.borrow_mut();
        let wanted = addresses.into_iter().map(block_of).filter(|it| !places.contains_key(it));
        let mut wanted = Vec::from_iter(wanted);
        wanted.sort_unstable();
        wanted.dedup();
        wanted.truncate(MAX_BLOCKS.saturating_sub(places.len()));
        let runs = wanted.chunk_by(|&first, &second| second - first == BLOCK_BYTES as u64);
        let runs = runs.map(|run| (run[0], run.len() * BLOCK_BYTES));
        let start = bytes.len();
        bytes.resize(start + wanted.len() * BLOCK_BYTES, 0);
        let filled = match sys::memory::gather(self.tid, runs.clone(), &mut bytes[start..]) {
            // A seccomp filter may refuse that call.
            0 => read_each(self.memory, runs, &mut bytes[start..]),
            filled => filled,
        };
        bytes.truncate(start + filled - filled % BLOCK_BYTES);
        places.extend(wanted.into_iter().zip((start..bytes.len()).step_by(BLOCK_BYTES)));
    }

    /// The addresses of the blocks that have been needed so far.
    pub fn used(&self) -> Vec<u64> {
        self.used.borrow().clone()
    }

    /// Whether it will soon have no room for more.
    pub fn is_crowded(&self) -> bool {
        self.blocks.borrow().places.len() > MAX_BLOCKS / 2
    }

    pub fn finish(self) -> Blocks {
        self.blocks.into_inner()
    }
}

impl Memory for Copying<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let (start, blocks) = (block_of(address), &mut *self.blocks.borrow_mut());
        if self.latest.get() != start {
            if !blocks.places.contains_key(&start) {
                let mut block = [0; BLOCK_BYTES];
                (blocks.places.len() < MAX_BLOCKS).then_some(())?;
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
