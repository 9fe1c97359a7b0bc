//! What all parts of a walk share.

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

/// A virtual machine, for the length of one walk.
pub(super) struct Machine<'a, M> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub code: &'a CodeCache,
    pub names: Names<'a>,
    /// The kernel's id of the thread that is being walked, as its process knows it.
    pub tid: u32,
}

impl<M: Memory> Machine<'_, M> {
    #[inline]
    pub fn get(&self, base: u64, field: Field) -> Option<u64> {
        self.layout.get(self.memory, base, field)
    }
}
