//! What all parts of a walk share.

use core::cell::Cell;

use softstep_spool::Frame;
use softstep_unwind::Memory;

use super::code_cache::CodeCache;
use super::layout::{Field, Layout};
use crate::names::Names;

/// A frame's address and its stack and frame pointers.
#[derive(Clone, Copy)]
pub(super) struct At {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
}

/// The frames that a virtual thread has in one object on the heap.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    /// The stack pointer of the innermost.
    pub sp: u64,
    /// Where the outermost ends.
    pub end: u64,
}

/// A virtual machine, for the length of one walk.
pub(super) struct Machine<'a, M> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub code: &'a CodeCache,
    pub names: Names<'a>,
    /// The kernel's id of the thread that is being walked, as its process knows it.
    pub tid: u32,
    /// The last frame that has been visited.
    pub last_frame: Cell<Option<Frame>>,
    /// The outermost frame of a virtual thread, once the walk has left it for its carrier.
    pub virtual_root: Cell<Option<Frame>>,
}

impl<'a, M: Memory> Machine<'a, M> {
    pub fn new(
        memory: &'a M,
        layout: &'a Layout,
        code: &'a CodeCache,
        names: Names<'a>,
        tid: u32,
    ) -> Self {
        let (last_frame, virtual_root) = Default::default();
        Self { memory, layout, code, names, tid, last_frame, virtual_root }
    }

    #[inline]
    pub fn get(&self, base: u64, field: Field) -> Option<u64> {
        self.layout.get(self.memory, base, field)
    }
}
