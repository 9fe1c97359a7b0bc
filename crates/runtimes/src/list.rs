//! The list of runtimes, and the calls that reach whichever one a module holds.

use core::ops::Range;

use softstep_spool::{Frame, TaskWriter};
use softstep_unwind::{Extent, Memory, Module, Registers};

use crate::merge::{FrameSink, StackEntry};
use crate::names::Names;
use crate::process::{Process, ProcessMemory};
use crate::runtime::{
    HeapFrames, MAX_THREAD_NAME_BYTES, Queued, Runtime, Step, Subject, ThreadView, Unsupported,
    WaitObject,
};
use crate::tasks::Tasks;

/// `$d` is a dollar sign, which the inner macro needs.
macro_rules! runtimes {
    ($d:tt $($folder:ident::$name:ident,)*) => {
        #[derive(Clone)]
        #[allow(clippy::large_enum_variant)] // the agent has no heap
        enum AnyRuntime { $($name(crate::$folder::$name),)* }

        #[derive(Clone, Copy)]
        enum Turn { $($name,)* }

        /// What every runtime keeps for one thread.
        #[derive(Default)]
        pub struct ThreadStates { $($folder: <crate::$folder::$name as Runtime>::ThreadState,)* }

        $(impl Listed for crate::$folder::$name {
            const TURN: Turn = Turn::$name;

            fn state(states: &ThreadStates) -> &Self::ThreadState {
                &states.$folder
            }
        })*

        const DETECTORS: usize = [$(Turn::$name,)*].len();

        fn detectors<M: Memory>() -> [Detector<M>; DETECTORS] {
            [$(|module, memory, process| {
                Ok(crate::$folder::$name::detect(module, memory, process)?.map(AnyRuntime::$name))
            },)*]
        }

        /// Evaluates an expression with the runtime as its own type.
        macro_rules! dispatch {
            ($d loaded:expr, $d runtime:ident => $d body:expr) => {
                match &$d loaded.runtime { $(AnyRuntime::$name($d runtime) => $d body,)* }
            };
        }
    };
}

// Their frames are merged in this order. One that hides native frames comes after those that look
// for their own among them.
runtimes! { $
    go::Go,
    jvm::HotSpot,
    v8::V8,
    cpython::CPython,
    greenlet::Greenlets,
    php::Php,
    ruby::CRuby,
    pypy::PyPy,
}

type Detector<M> = fn(&Module, &M, &dyn Process) -> Result<Option<AnyRuntime>, Unsupported>;

/// A runtime's associated constants, as values.
struct Constants {
    turn: Turn,
    language: &'static str,
    reads_changing_memory: bool,
    merges_frames: bool,
}

/// Reaches a runtime's constants and its part of the [`ThreadStates`] from a value of its type.
trait Listed: Runtime {
    const TURN: Turn;

    fn state(states: &ThreadStates) -> &Self::ThreadState;

    fn constants(&self) -> Constants {
        Constants {
            turn: Self::TURN,
            language: Self::LANGUAGE,
            reads_changing_memory: Self::READS_CHANGING_MEMORY,
            merges_frames: Self::MERGES_FRAMES,
        }
    }

    fn state_in<'a>(&self, states: &'a ThreadStates) -> &'a Self::ThreadState {
        Self::state(states)
    }

    fn begin(&self, states: &ThreadStates) {
        Self::begin_walk(Self::state(states));
    }
}

/// One thread, for the length of a walk.
pub struct ThreadContext<'a, M> {
    /// The process's memory.
    pub memory: &'a M,
    /// The rest of the process.
    pub process: &'a dyn Process,
    /// Which thread it is.
    pub subject: Subject,
    /// What earlier walks have kept.
    pub states: &'a ThreadStates,
}

/// A runtime, and the module in which it was found. Its methods are those of [`Runtime`].
#[derive(Clone)]
pub struct Loaded {
    module: Module,
    runtime: AnyRuntime,
}

impl Loaded {
    pub(crate) fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        let mut found =
            detectors().into_iter().filter_map(|it| it(module, memory, process).transpose());
        Ok(found.next().transpose()?.map(|runtime| Self { module: *module, runtime }))
    }

    #[inline]
    fn view<'a, R: Listed, M>(&'a self, thread: &ThreadContext<'a, M>) -> ThreadView<'a, R, M> {
        let ThreadContext { memory, process, subject, states } = *thread;
        ThreadView { memory, process, module: &self.module, subject, state: R::state(states) }
    }

    /// The module in which it was found.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Its place in the order of merging.
    pub(crate) fn turn(&self) -> u8 {
        dispatch!(self, it => it.constants().turn as u8)
    }

    /// Gives its functions their ids.
    pub fn names<'a>(&self, process: &'a dyn Process) -> Names<'a> {
        Names::new(process, dispatch!(self, it => it.constants().language))
    }

    /// See [`Runtime::READS_CHANGING_MEMORY`].
    pub fn reads_changing_memory(&self) -> bool {
        dispatch!(self, it => it.constants().reads_changing_memory)
    }

    pub(crate) fn merges_frames(&self) -> bool {
        dispatch!(self, it => it.constants().merges_frames)
    }

    pub(crate) fn begin_walk(&self, states: &ThreadStates) {
        dispatch!(self, it => it.begin(states));
    }

    pub(crate) fn note_registers(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        frame: Frame,
        at: &Registers,
    ) -> bool {
        dispatch!(self, it => it.note_registers(&self.view(thread), frame, at))
    }

    /// See [`Runtime::frames`]. A failure is marked in the stack, at the place where it came.
    pub fn frames(&self, thread: &ThreadContext<impl ProcessMemory>, out: &mut FrameSink) {
        if dispatch!(self, it => it.frames(&self.view(thread), out)).is_err() {
            out.push(self.names(thread.process).unreadable());
            out.end = softstep_spool::End::Unreadable;
        }
    }

    pub(crate) fn needs_native_frames(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        pc: u64,
    ) -> bool {
        dispatch!(self, it => it.needs_native_frames(&self.view(thread), pc))
    }

    pub(crate) fn owns_code(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        address: u64,
    ) -> bool {
        dispatch!(self, it => it.owns_code(&self.view(thread), address))
    }

    pub(crate) fn step(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        at: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Step {
        dispatch!(self, it => it.step(&self.view(thread), at, is_interrupted, visit))
    }

    /// See [`Runtime::frame_extent`].
    pub fn frame_extent(&self, process: &dyn Process, file_address: u64) -> Option<Extent> {
        dispatch!(self, it => it.frame_extent(&self.module, process, file_address))
    }

    /// See [`Runtime::switch_stack`].
    pub fn switch_stack(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        file_address: u64,
        at: &Registers,
    ) -> Option<(Registers, bool)> {
        dispatch!(self, it => it.switch_stack(&self.view(thread), file_address, at))
    }

    pub(crate) fn running_task(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        stack: &[StackEntry],
        out: &mut TaskWriter,
    ) {
        dispatch!(self, it => it.running_task(&self.view(thread), stack, out));
    }

    /// See [`Runtime::tasks`].
    pub fn tasks(&self) -> Option<&dyn Tasks> {
        dispatch!(self, it => it.tasks())
    }

    /// See [`Runtime::waits_for`].
    pub fn waits_for(&self, thread: &ThreadContext<impl ProcessMemory>) -> Option<WaitObject> {
        dispatch!(self, it => it.waits_for(&self.view(thread)))
    }

    /// See [`Runtime::queued`].
    pub fn queued(&self, states: &ThreadStates, memory: &impl Memory) -> Option<Queued> {
        dispatch!(self, it => it.queued(it.state_in(states), memory))
    }

    pub(crate) fn thread_name<'a>(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        buffer: &'a mut [u8; MAX_THREAD_NAME_BYTES],
    ) -> Option<&'a [u8]> {
        dispatch!(self, it => it.thread_name(&self.view(thread), buffer))
    }

    /// See [`Runtime::heap_frames`].
    pub fn heap_frames(&self) -> Option<&dyn HeapFrames> {
        dispatch!(self, it => it.heap_frames())
    }

    /// See [`Runtime::other_stack`].
    pub fn other_stack(
        &self,
        memory: &impl Memory,
        tid: u32,
        registers: &Registers,
        hint: &mut u64,
    ) -> Option<Range<u64>> {
        dispatch!(self, it => it.other_stack(memory, tid, registers, hint))
    }
}
