//! The calling thread, as a target for the walker that knows nothing of runtimes.

use softstep_unwind::{DebugFrame, Memory, Module, RuleCache, Target};

use super::debug_frame;
use super::modules::RecentModules;
use crate::loader::Object;
use crate::slots::StackExtent;
use crate::sys::memory::Reader;
use crate::sys::signal::Blocked;

#[unsafe(link_section = ".bss.tables")]
pub static RULES: RuleCache = RuleCache::new();

/// The calling thread, as the walker sees it.
pub struct OwnThread<'a> {
    pub(super) modules: &'a RecentModules,
    pub reader: Reader,
    pub stack: StackExtent,
    /// Without this the walk opens no file.
    blocked: Option<&'a Blocked>,
}

impl<'a> OwnThread<'a> {
    /// # Safety
    /// It must be used only to walk the calling thread's own stack, whose modules stay loaded, or else
    /// inside an attempt, which a fault merely ends.
    pub unsafe fn new(
        modules: &'a RecentModules,
        reader: Reader,
        stack: StackExtent,
        blocked: Option<&'a Blocked>,
    ) -> Self {
        Self { modules, reader, stack, blocked }
    }

    /// See [`RecentModules::module`].
    #[inline]
    pub(super) fn find_module(&self, address: u64) -> Option<(Module, bool)> {
        // SAFETY: as was promised to `new`.
        unsafe { self.modules.module(address, &self.reader) }
    }

    /// The object behind a module that this walk was given.
    pub fn object(&self, module: &Module) -> Option<Object<'_>> {
        // SAFETY: as was promised to `new`.
        unsafe { self.modules.object(module, &self.reader) }
    }
}

impl Memory for OwnThread<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        self.reader.word(address)
    }
}

impl Target for OwnThread<'_> {
    #[inline]
    fn module(&self, address: u64) -> Option<Module> {
        self.find_module(address).map(|(module, _)| module)
    }

    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.object(module)?.bytes_from(file_address)
    }

    fn debug_frame(&self, module: &Module) -> Option<DebugFrame<'_>> {
        debug_frame::of(module.key, || self.blocked.zip(self.object(module)))
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        Some(self.stack.first).filter(|&first| first != 0)
    }

    fn stack_limit(&self) -> Option<u64> {
        Some(self.stack.low).filter(|&low| low != 0)
    }
}
