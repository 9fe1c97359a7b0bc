//! What the walker needs to know about the program.

use softstep_elf::Memory;
use softstep_spool::{End, Frame};

use crate::{DebugFrame, Registers};

/// An ELF file as it is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Module {
    /// Identifies the file's contents, wherever it is loaded.
    pub key: u64,
    /// The first address that it covers.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// What was added to the file's virtual addresses.
    pub bias: u64,
    /// The virtual address of its `.eh_frame_hdr`, or 0 if it has none.
    pub eh_frame_hdr: u64,
    /// Where it has none, the virtual address of its `.eh_frame`, or 0 for none.
    pub unindexed_eh_frame: u64,
}

impl Module {
    /// Whether `address` lies in the module.
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

/// What a language's own tables say of a frame that `.eh_frame` does not describe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Its return address lies this far above the stack pointer, and unless that is 0 its caller's
    /// frame pointer just below.
    Bytes(u32),
    /// It may have changed stacks, so only [`Target::switch_stack`] can find its caller.
    Switching {
        /// Whether a chain of frame pointers also leads through it to its caller.
        keeps_frame_pointer: bool,
    },
    /// It is the first on its stack.
    First,
    /// A runtime generated it when the module was built, so [`Target::pass_generated`] finds its caller.
    Generated,
}

/// One thread of the program, held still.
pub trait Target: Memory {
    /// Whether the memory just below the stack pointer is as the thread left it.
    fn has_red_zone(&self) -> bool {
        true
    }

    /// The frame of code for which the module has no unwind information.
    fn extent(&self, _module: &Module, _file_address: u64) -> Option<Extent> {
        None
    }

    /// The caller of a frame that is [`Extent::Switching`], and whether a signal interrupted it.
    fn switch_stack(
        &self,
        _module: &Module,
        _file_address: u64,
        _registers: &Registers,
    ) -> Result<(Registers, bool), End> {
        Err(End::Incomplete)
    }

    /// The module's `.debug_frame`. It is asked for only where `.eh_frame` lacks a function.
    fn debug_frame(&self, _module: &Module) -> Option<DebugFrame<'_>> {
        None
    }

    /// The module that covers `address`.
    fn module(&self, address: u64) -> Option<Module>;

    /// The module's bytes from a virtual address of its file to the end of that segment.
    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]>;

    /// The stack pointer with which the thread began, if known. The code that starts a thread
    /// often has no unwind information, and this tells it from a walk that broke off.
    fn first_stack_pointer(&self) -> Option<u64>;

    /// How far down the stack that it began on can reach, if known.
    fn stack_limit(&self) -> Option<u64> {
        None
    }

    /// Whether [`Self::pass_generated`] knows the code at an address.
    fn is_generated(&self, _address: u64) -> bool {
        false
    }

    /// For code that is in no module, or is [`Extent::Generated`]. If a runtime generated it, visits that
    /// runtime's frames and leaves in `registers` the native frame that called them.
    fn pass_generated(
        &self,
        _registers: &mut Registers,
        _is_interrupted: bool,
        _visit: &mut dyn FnMut(Frame),
    ) -> Option<Result<(), End>> {
        None
    }
}
