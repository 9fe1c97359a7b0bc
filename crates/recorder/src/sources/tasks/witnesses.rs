//! The words of another process that a reading depends on. While they stay the same, so does the reading.

use std::cell::RefCell;

use softstep_elf::Memory;

/// Each with its address, and with `None` if it could not be read.
#[derive(Default)]
pub struct Witnesses(Box<[(u64, Option<u64>)]>);

impl Witnesses {
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.0.iter().filter(|it| it.1.is_some()).map(|it| it.0)
    }

    /// False if there are none.
    pub fn hold(&self, memory: &impl Memory) -> bool {
        !self.0.is_empty() && self.are_unchanged(memory)
    }

    pub fn are_unchanged(&self, memory: &impl Memory) -> bool {
        self.0.iter().all(|&(address, word)| memory.word(address) == word)
    }
}

/// Memory that notes each word that is read.
pub struct Noting<'a> {
    memory: &'a dyn Memory,
    words: RefCell<Vec<(u64, Option<u64>)>>,
}

impl<'a> Noting<'a> {
    pub fn new(memory: &'a dyn Memory) -> Self {
        Self { memory, words: RefCell::default() }
    }

    pub fn finish(self) -> Witnesses {
        let mut words = self.words.into_inner();
        words.sort_unstable();
        words.dedup();
        Witnesses(words.into())
    }
}

impl Memory for Noting<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let word = self.memory.word(address);
        self.words.borrow_mut().push((address, word));
        word
    }
}
