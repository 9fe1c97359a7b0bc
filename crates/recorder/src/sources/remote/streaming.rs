//! Another process's memory, for one pass over a table or a list of any length.

use std::cell::RefCell;

use softstep_elf::Memory;

use super::blocks::word_in;
use super::space::AddressSpace;

/// It can be read whole or not at all.
const PAGE: u64 = softstep_arch::page::MIN_BYTES as u64;
const PAGES_KEPT: usize = 64;

/// It keeps the pages that were read last.
pub struct Streaming<'a> {
    space: &'a AddressSpace,
    /// By their numbers modulo their count: each with its address, or empty.
    pages: RefCell<[(u64, Vec<u8>); PAGES_KEPT]>,
}

impl<'a> Streaming<'a> {
    pub fn new(space: &'a AddressSpace) -> Self {
        Self { space, pages: RefCell::new([const { (0, Vec::new()) }; _]) }
    }
}

impl Memory for Streaming<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let (start, mut pages) = (address / PAGE * PAGE, self.pages.borrow_mut());
        let page = &mut pages[(address / PAGE) as usize % PAGES_KEPT];
        if page.0 != start {
            *page = (start, self.space.bytes(start, PAGE as usize)?);
        }
        word_in(&page.1, address - start)
    }
}
