//! Python's frames, for the thread that a tick has interrupted.

mod cpython;
pub mod pypy;

use core::cell::Cell;

pub use cpython::on_module;
use softstep_runtimes::{Memo, Names};
use softstep_spool::{End, Language, StackBuffer};
use softstep_unwind::Memory;

use super::Interrupted;
use crate::sys::memory::Reader;

/// What is kept for each thread.
#[derive(Default)]
pub struct ThreadNotes {
    /// The state that CPython had for it, when it last had to be searched for.
    state: Cell<u64>,
    pub question: pypy::Question,
}

pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    cpython::walk(interrupted, stack).or_else(|| pypy::walk(interrupted, stack))
}

/// A name is in the spool before any sample that refers to it, so a kill loses none.
fn with_names<T>(work: impl FnOnce(&mut Names) -> T) -> T {
    #[unsafe(link_section = ".bss.tables")]
    static MEMO: Memo = Memo::new();
    let mut define =
        |text: &[u8], first_line| super::name_function(Language::Python, first_line, text);
    work(&mut Names { memo: &MEMO, space: 0, define: &mut define })
}

/// Reads objects that are strewn over many pages, and asks the kernel about each only once. It
/// serves one sample.
struct Heap<'a> {
    reader: &'a Reader,
    /// The numbers of pages that have been read. No address has the number that fills it at first.
    pages: [Cell<u64>; 64],
}

impl<'a> Heap<'a> {
    fn new(reader: &'a Reader) -> Self {
        Self { reader, pages: [const { Cell::new(u64::MAX) }; 64] }
    }
}

impl Memory for Heap<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let page = address / softstep_arch::page::MIN_BYTES as u64;
        let known = &self.pages[page as usize % self.pages.len()];
        if known.get() == page && address.is_multiple_of(8) {
            // SAFETY: the word is aligned, and its page was found readable a moment ago.
            return Some(unsafe { (address as *const u64).read_volatile() });
        }
        self.reader.word(address).inspect(|_| known.set(page))
    }
}
