//! CPython 3.9 to 3.15: its threads, their frames, its lock, and asyncio's tasks.

mod asyncio;
mod attributes;
mod code;
mod coroutines;
mod groups;
mod interpreter;
mod labels;
mod layout;
mod lines;
mod objects;
mod placement;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod text;
mod thread_name;
mod threads;

use core::cell::Cell;

use groups::Groups;
pub use interpreter::CPython;
pub(crate) use objects::Objects;
use softstep_spool::{Frame, TaskWriter};
use softstep_unwind::{Memory, Module};
use threads::States;

use crate::merge::{FrameSink, StackEntry};
use crate::names::Names;
use crate::process::{Process, ProcessMemory, is_still_loaded};
use crate::read::{Fields, is_thread};
use crate::runtime::{
    Call, HeapFrames, MAX_THREAD_NAME_BYTES, Retry, Runtime, Subject, ThreadView, Unsupported,
    WaitObject, WalkError,
};
use crate::tasks::Tasks;

/// Every CPython exports this, and nothing else does.
const DETECT_SYMBOL: &str = "PyEval_EvalFrameEx";
const UNKNOWN_VERSION: Unsupported = Unsupported {
    message: "a Python other than CPython 3.9 to 3.15 has native stacks only; run the program with \
              one of those, or with PyPy",
    retry: Retry::Never,
};

/// What earlier walks have found out about a thread.
#[derive(Default)]
pub struct KnownState {
    /// Its innermost state when that last had to be searched for, and the `_PyRuntime` that lists
    /// it, since a process may hold several.
    state: Cell<(u64, u64)>,
    /// Whether something else than `threading` started it, so that it has no name to look for.
    is_nameless: Cell<bool>,
    /// Like `state`, but only if the present walk has found it.
    walked: Cell<(u64, u64)>,
}

impl CPython {
    fn known_state(&self, known: &KnownState) -> Option<u64> {
        let (state, runtime) = known.state.get();
        (runtime == self.runtime).then_some(state)
    }

    #[inline]
    fn states(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        stack: &[StackEntry],
    ) -> Option<States> {
        let ThreadView { memory, process, module, subject, state: known } = *thread;
        // While a thread is inside the library, nobody can unload it.
        let is_inside = || {
            stack.iter().any(|entry| entry.is_in(module.key)) && is_still_loaded(module, process)
        };
        match self.own_state {
            Some(own_state) if !self.has_subinterpreters(memory) => {
                return Some(own_state()).filter(|&state| state != 0).map(States::only);
            }
            None if !is_inside() => return None,
            _ => {}
        }
        let is_own = |pthread| is_subject(memory, subject, pthread);
        let hint = subject.hint.or(self.known_state(known)).unwrap_or(0);
        let states = self.states_of(memory, hint, is_own)?;
        known.state.set((states.innermost(), self.runtime));
        Some(states)
    }

    /// The thread's innermost state, for another runtime that builds on this one.
    pub(crate) fn state_of(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        stack: &[StackEntry],
    ) -> Option<u64> {
        self.states(thread, stack).map(|states| states.innermost())
    }
}

fn is_subject(memory: &impl Memory, subject: Subject, pthread: u64) -> bool {
    subject.pthread.map_or_else(|| is_thread(memory, pthread, subject.tid), |own| pthread == own)
}

impl Runtime for CPython {
    const LANGUAGE: &str = interpreter::LANGUAGE;
    const READS_CHANGING_MEMORY: bool = true;
    type ThreadState = KnownState;

    fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        let identify = |_| Self::identify(module, memory, process).ok_or(UNKNOWN_VERSION);
        process.symbol(module, DETECT_SYMBOL).map(identify).transpose()
    }

    fn begin_walk(known: &KnownState) {
        known.walked.set((0, 0));
    }

    fn frames(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        let Some(states) = self.states(thread, out.stack()) else { return Ok(()) };
        thread.state.walked.set((states.innermost(), self.runtime));
        self.place_frames(thread.memory, &states, &thread.names(), out)
    }

    fn running_task(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        _: &[StackEntry],
        out: &mut TaskWriter,
    ) {
        let (state, runtime) = thread.state.walked.get();
        if runtime == self.runtime {
            let (names, may_be_in_pool) = (thread.names(), !thread.state.is_nameless.get());
            Objects::new(self, &thread.task_view(), &names).write_running(
                state,
                may_be_in_pool,
                out,
            );
        }
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        Some(self)
    }

    fn waits_for(&self, thread: &ThreadView<Self, impl ProcessMemory>) -> Option<WaitObject> {
        let ThreadView { memory, subject, state: known, .. } = *thread;
        let (futex, state) = (subject.futex?, self.known_state(known)?);
        let gil = self.gil_with(memory, state, futex)?;
        Some(WaitObject::interpreter_lock(self.holder_of(memory, gil)))
    }

    fn thread_name<'a>(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        buffer: &'a mut [u8; MAX_THREAD_NAME_BYTES],
    ) -> Option<&'a [u8]> {
        let ThreadView { memory, subject, state: known, .. } = *thread;
        if known.is_nameless.get() {
            return None;
        }
        // The walk just before this has found the state, if the thread has one.
        let state = self
            .own_state
            .map(|own_state| own_state())
            .or(subject.hint)
            .or(self.known_state(known))?;
        memory.at(state, self.layout.pthread).filter(|&it| is_subject(memory, subject, it))?;
        let frame = self.outermost_frame(memory, state)?;
        known.is_nameless.set(!self.starts_thread(memory, frame)?);
        (!known.is_nameless.get()).then(|| self.name_of_thread(memory, frame, buffer))?
    }

    fn heap_frames(&self) -> Option<&dyn HeapFrames> {
        Some(self)
    }
}

impl HeapFrames for CPython {
    fn is_evaluator(&self, frame: Frame) -> bool {
        self.runs_frames(frame)
    }

    fn calls(
        &self,
        memory: &dyn Memory,
        tid: u32,
        hint: u64,
        visit: &mut dyn FnMut(Call),
    ) -> Result<Option<u64>, WalkError> {
        let (layout, memory) = (&self.layout, &memory);
        let states = self.states_of(memory, hint, |pthread| is_thread(memory, pthread, tid));
        let Some(states) = states else { return Ok(None) };
        let call = |frame| {
            if let Some([index, _]) = layout.copies {
                memory.u32_at(frame, index)?;
            }
            let code = self.code_of(memory, frame)?;
            Some(Call { frame, code, position: memory.u32_at(frame, layout.position)? })
        };
        let mut groups = Groups::new(layout, memory, states.as_slice());
        while groups.anchor().is_some() {
            groups.visit_next(&mut |frame| {
                call(frame).map(&mut *visit).ok_or(WalkError::Unreadable)
            })?;
        }
        Ok(Some(states.innermost()))
    }

    fn describe(
        &self,
        memory: &dyn Memory,
        call: Call,
        names: &Names,
    ) -> Result<Option<Frame>, WalkError> {
        self.function_and_line(&memory, call.frame, names)
    }

    fn code_addresses(&self, code: u64) -> [u64; 2] {
        [self.layout.object_type, self.layout.line_table].map(|at| code.wrapping_add(at))
    }

    fn name_addresses(&self, memory: &dyn Memory, code: u64) -> [Option<u64>; 2] {
        [self.layout.name, self.layout.file].map(|at| (&memory).at(code, at))
    }

    fn code_hash(&self, memory: &dyn Memory, code: u64) -> Option<u64> {
        self.hash_of_names(&memory, code)
    }

    fn lock_holder(&self, memory: &dyn Memory) -> Option<u32> {
        let interpreter = || (&memory).at(self.runtime, self.layout.first_interpreter);
        self.holder_of(&memory, self.gil_of(&memory, interpreter)?)
    }
}
