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
mod objects;
#[cfg(test)]
mod testing;
mod thread;
mod virtual_threads;

use core::cell::Cell;

use code_cache::CodeCache;
use layout::Field;
pub use layout::Layout;
use machine::Machine;
use softstep_spool::{Frame, TaskWriter};
use softstep_unwind::{Memory, Module, Registers};

use crate::merge::StackEntry;
use crate::names::Names;
use crate::process::{LastingAddress, Process, ProcessMemory};
use crate::runtime::{
    MAX_THREAD_NAME_BYTES, Retry, Runtime, Step, ThreadView, Unsupported, WaitObject,
};
use crate::tasks::{Listing, TaskHandle, TaskReading, TaskView, Tasks};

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
        let (known, read) = (&thread.state.code, || CodeCache::read(thread.memory, &self.0));
        known.get().or_else(|| read().inspect(|&code| known.set(Some(code))))
    }

    fn with_machine<M: ProcessMemory, T>(
        &self,
        thread: &ThreadView<Self, M>,
        work: impl FnOnce(&Machine<WithCode<M>>) -> T,
    ) -> Option<T> {
        let code = &self.code_cache(thread)?;
        let memory = &WithCode { memory: thread.memory, code };
        Some(work(&Machine::new(memory, &self.0, code, thread.names(), thread.subject.tid)))
    }
}

/// What holds for one walk of a thread.
#[derive(Default)]
pub struct JavaThread {
    code: Cell<Option<CodeCache>>,
    /// The outermost frame of the virtual thread that it carries.
    virtual_root: Cell<Option<Frame>>,
}

impl Tasks for HotSpot {
    fn list(
        &self,
        view: &TaskView,
        cursor: &mut u64,
        visit: &mut dyn FnMut(TaskHandle) -> bool,
    ) -> Option<Listing> {
        let (code, names) = (CodeCache::default(), Names::new(view.process, Self::LANGUAGE));
        let visit = &mut |address| _ = visit(TaskHandle { address, tid: 0 });
        Machine::new(&view.memory, &self.0, &code, names, 0).list_virtual(
            &view.changing,
            cursor,
            visit,
        )
    }

    fn read(&self, view: &TaskView, task: TaskHandle, out: &mut TaskWriter) -> Option<TaskReading> {
        let (code, names) =
            (CodeCache::read(&view.memory, &self.0)?, Names::new(view.process, Self::LANGUAGE));
        Machine::new(&view.memory, &self.0, &code, names, 0).read_virtual(
            &view.changing,
            task.address,
            out,
        )
    }
}

impl Runtime for HotSpot {
    const LANGUAGE: &str = "Java";
    const READS_CHANGING_MEMORY: bool = true;
    const MERGES_FRAMES: bool = false;
    type ThreadState = JavaThread;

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

    fn begin_walk(thread: &JavaThread) {
        thread.code.set(None);
        thread.virtual_root.set(None);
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
        let step = self.with_machine(thread, |machine| {
            let (step, root) =
                (machine.pass(at, is_interrupted, visit), &thread.state.virtual_root);
            root.set(machine.virtual_root.get().or(root.get()));
            step
        });
        step.unwrap_or(Step::NotMine)
    }

    fn running_task(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        _: &[StackEntry],
        out: &mut TaskWriter,
    ) {
        if let Some(root) = thread.state.virtual_root.get()
            && let Some(Some(_)) =
                self.with_machine(thread, |it| it.write_virtual(it.mounted()?, out))
        {
            out.frame(root);
        }
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        self.0.place(Field::ThreadMounted).map(|_| self as &dyn Tasks)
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
