//! HotSpot, read through the tables in which it describes its own structures to debuggers.
//!
//! No code of the virtual machine is run, and no agent is loaded into it. So a walk needs no
//! safepoint, works at any instruction and from another process, and yields names at once.

mod arch;
mod code;
mod code_cache;
mod layout;
mod locks;
mod machine;
mod method;
mod numbers;
#[cfg(test)]
mod testing;
mod thread;

use core::cell::Cell;

use code_cache::CodeCache;
use layout::Field;
pub use layout::Layout;
use machine::Machine;
use softstep_spool::Frame;
use softstep_unwind::{Memory, Module, Registers};

use crate::process::{LastingAddress, Process, ProcessMemory};
use crate::runtime::{
    MAX_THREAD_NAME_BYTES, Retry, Runtime, Step, ThreadView, Unsupported, WaitObject,
};

const UNKNOWN_VERSION: &str = "a JVM is of a version that softstep does not know, so it has native \
                               stacks only; HotSpot 8 to 25 are known";

/// A virtual machine that has started. It is never unloaded.
#[derive(Clone)]
pub struct HotSpot(Layout);

/// Memory in which the code cache is read without a check.
struct WithCode<'a, M> {
    memory: &'a M,
    code: &'a CodeCache,
}

impl<M: ProcessMemory> Memory for WithCode<'_, M> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        match self.code.is_mapped(address) {
            true => self.memory.lasting_word(LastingAddress(address)),
            false => self.memory.word(address),
        }
    }
}

impl HotSpot {
    /// The code cache grows, so it is read once in each walk.
    #[inline]
    fn code_cache(&self, thread: &ThreadView<Self, impl ProcessMemory>) -> Option<CodeCache> {
        let read = || CodeCache::read(thread.memory, &self.0);
        thread.state.get().or_else(|| read().inspect(|&code| thread.state.set(Some(code))))
    }

    fn with_machine<M: ProcessMemory, T>(
        &self,
        thread: &ThreadView<Self, M>,
        work: impl FnOnce(&Machine<WithCode<M>>) -> T,
    ) -> Option<T> {
        let code = &self.code_cache(thread)?;
        let memory = &WithCode { memory: thread.memory, code };
        let (layout, names, tid) = (&self.0, thread.names(), thread.subject.tid);
        Some(work(&Machine { memory, layout, code, names, tid }))
    }
}

impl Runtime for HotSpot {
    const LANGUAGE: &str = "Java";
    const READS_CHANGING_MEMORY: bool = true;
    const MERGES_FRAMES: bool = false;
    type ThreadState = Cell<Option<CodeCache>>;

    fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        if process.symbol(module, Layout::SYMBOL).is_none() {
            return Ok(None);
        }
        let not_yet = |retry| Unsupported { message: UNKNOWN_VERSION, retry };
        let layout = Layout::read(memory, |name| process.symbol(module, name));
        let layout = layout.ok_or(not_yet(Retry::Soon))?;
        // A machine that has generated this stub has filled in the tables and read its flags.
        let stub = layout.place(Field::CallStubReturn).unwrap_or(0);
        match memory.word(stub) {
            None => Err(not_yet(Retry::Soon)),
            Some(0) => Err(not_yet(Retry::WhenSet(stub))),
            Some(_) => {
                layout.inlining_flag(memory).into_iter().for_each(|flag| process.set_flag(flag));
                Ok(Some(Self(layout)))
            }
        }
    }

    fn begin_walk(code: &Self::ThreadState) {
        code.set(None);
    }

    #[inline]
    fn owns_code(&self, thread: &ThreadView<Self, impl ProcessMemory>, address: u64) -> bool {
        self.code_cache(thread).is_some_and(|code| code.contains(address))
    }

    fn step(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        at: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Step {
        let step = self.with_machine(thread, |machine| machine.pass(at, is_interrupted, visit));
        step.unwrap_or(Step::NotMine)
    }

    fn waits_for(&self, thread: &ThreadView<Self, impl ProcessMemory>) -> Option<WaitObject> {
        thread.subject.futex?;
        self.with_machine(thread, |machine| machine.awaited_lock())?
    }

    fn thread_name<'a>(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        buffer: &'a mut [u8; MAX_THREAD_NAME_BYTES],
    ) -> Option<&'a [u8]> {
        self.with_machine(thread, |machine| machine.thread_name(buffer))?
    }
}
