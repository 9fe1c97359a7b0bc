//! PHP 8.1 to 8.5, in builds that are not thread-safe: its frames, its JIT compiler's code, and the
//! request that it serves.

mod arch;
mod chain;
mod engine;
mod function;
mod jit;
mod layout;
mod placement;
mod request;
mod site;
#[cfg(test)]
mod tests;

use core::cell::Cell;

use chain::Kind;
pub use engine::Php;
use jit::Buffer;
use site::{Code, Leaf};
use softstep_spool::{Frame, TaskWriter};
use softstep_unwind::{Extent, Memory, Module, Registers};

use crate::merge::{FrameSink, StackEntry};
use crate::names::Names;
use crate::process::{Process, ProcessMemory};
use crate::runtime::{Call, HeapFrames, Runtime, Step, ThreadView, Unsupported, WalkError};

/// Every PHP exports this, and nothing else does.
const DETECT_SYMBOL: &str = "get_zend_version";

/// What walks have found out about a thread.
#[derive(Default)]
pub struct KnownState {
    /// Empty until a walk has met compiled code.
    buffer: Cell<Buffer>,
    /// Of the present walk.
    leaf: Cell<Leaf>,
}

impl Runtime for Php {
    const LANGUAGE: &str = "PHP";
    const READS_CHANGING_MEMORY: bool = true;
    type ThreadState = KnownState;

    fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        let identify = |_| Self::identify(module, memory, process);
        process.symbol(module, DETECT_SYMBOL).map(identify).transpose()
    }

    fn begin_walk(known: &KnownState) {
        known.leaf.take();
    }

    fn note_registers(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        frame: Frame,
        at: &Registers,
    ) -> bool {
        let leaf = thread.state.leaf.get();
        if !leaf.is_reached && self.runs_frames(frame) {
            let value = |register| at.value(register, thread.memory);
            let registers = value(arch::FRAME_REGISTER).zip(value(arch::OP_REGISTER));
            thread.state.leaf.set(Leaf { is_reached: true, registers, ..leaf });
        }
        !thread.state.leaf.get().is_reached
    }

    fn frames(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        if !self.runs_on(thread.memory, out.stack()) {
            return Ok(());
        }
        self.place_frames(thread.memory, thread.state.leaf.get(), &thread.names(), out)
    }

    fn owns_code(&self, thread: &ThreadView<Self, impl ProcessMemory>, address: u64) -> bool {
        thread.state.buffer.get().holds(thread.memory, address)
    }

    fn step(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        at: &mut Registers,
        is_interrupted: bool,
        _: &mut dyn FnMut(Frame),
    ) -> Step {
        let ThreadView { memory, process, module, state: known, .. } = *thread;
        if !known.buffer.get().is_current(memory) {
            known.buffer.set(self.find_buffer(memory, process, module).unwrap_or_default());
        }
        if !self.owns_code(thread, at.pc()) {
            return Step::NotMine;
        }
        let leaf = known.leaf.get();
        if !leaf.is_reached {
            let helper = || Code::Helper(arch::callee(memory, at.pc()));
            let code = if is_interrupted { Code::Compiled } else { helper() };
            known.leaf.set(Leaf { code, ..leaf });
        }
        self.leave_compiled_code(memory, module, known.buffer.get(), at);
        Step::Passed
    }

    /// The first function of a fiber returns into code that has no unwind rules.
    fn frame_extent(&self, _: &Module, _: &dyn Process, file_address: u64) -> Option<Extent> {
        self.fiber_start.contains(&file_address).then_some(Extent::First)
    }

    fn running_task(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        stack: &[StackEntry],
        out: &mut TaskWriter,
    ) {
        if self.runs_on(thread.memory, stack) {
            self.write_labels(thread.memory, out);
        }
    }

    fn heap_frames(&self) -> Option<&dyn HeapFrames> {
        Some(self)
    }
}

/// A call's position is its line, since its ops may be freed before it is described.
impl HeapFrames for Php {
    fn is_evaluator(&self, frame: Frame) -> bool {
        self.runs_frames(frame)
    }

    fn calls(
        &self,
        memory: &dyn Memory,
        _: u32,
        _: u64,
        visit: &mut dyn FnMut(Call),
    ) -> Result<Option<u64>, WalkError> {
        let (memory, mut callee) = (&memory, 0);
        self.visit_chain(memory, &mut |link| {
            let site = self.site(memory, link, Leaf::default()).ok_or(WalkError::Unreadable)?;
            let frameless = site.frameless.filter(|&it| it != callee).map(|it| (it, 0));
            let own = (link.kind != Kind::FiberStart).then_some((link.function, site.line));
            for (code, position) in frameless.into_iter().chain(own) {
                // These names may be gone in a moment, so they are copied with the frames.
                if code != callee && !function::is_cached(memory, code) {
                    self.hash_of_names(memory, code);
                }
                visit(Call { frame: link.address, code, position });
                callee = code;
            }
            Ok(())
        })?;
        self.write_labels(memory, &mut TaskWriter::new(&mut |_| {}));
        Ok(Some(self.executor_globals))
    }

    fn describe(
        &self,
        memory: &dyn Memory,
        call: Call,
        names: &Names,
    ) -> Result<Option<Frame>, WalkError> {
        let function = self.identity(&memory, call.code)?.id(&memory, names)?;
        Ok(Some(Frame::Runtime { function, line: call.position, tier: None }))
    }

    fn code_addresses(&self, code: u64) -> [u64; 2] {
        [code, code.wrapping_add(self.layout.file + 8)]
    }

    fn name_addresses(&self, memory: &dyn Memory, code: u64) -> [Option<u64>; 2] {
        let is_cached = function::is_cached(&memory, code);
        let name = |field| memory.word(code.wrapping_add(field)).filter(|&it| is_cached && it != 0);
        [layout::function::NAME, self.layout.file].map(name)
    }

    fn code_hash(&self, memory: &dyn Memory, code: u64) -> Option<u64> {
        function::is_cached(&memory, code).then(|| self.hash_of_names(&memory, code))?
    }

    fn lock_holder(&self, _: &dyn Memory) -> Option<u32> {
        None
    }

    fn is_single_threaded(&self) -> bool {
        true
    }

    fn labels(&self, memory: &dyn Memory, out: &mut TaskWriter) {
        self.write_labels(&memory, out);
    }
}
