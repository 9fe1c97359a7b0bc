//! CPython 3.9 to 3.15: its threads, their frames, and its lock.

mod code;
mod layout;
mod lines;
mod text;
mod weave;

use core::ops::Range;

use layout::{Chain, Gil, Layout};
use softstep_unwind::{Memory, Module};

use crate::read::Fields;
use crate::{elf, is_thread};

/// Every CPython exports this, and nothing else does.
pub const TELLTALE: &str = "PyEval_EvalFrameEx";
/// What the user is told of an interpreter that [`Interpreter::identify`] does not know.
pub const UNKNOWN_VERSION: &str = "a Python other than CPython 3.9 to 3.15 has native stacks only; \
                                   run the program with one of those, or with PyPy";

/// A list that is being changed can seem to have no end.
const MAX_THREAD_STATES: usize = 1 << 16;
const GIL_BYTES: u64 = 216;

/// An interpreter as it is loaded in one process.
#[derive(Clone, Debug)]
pub struct Interpreter {
    layout: Layout,
    runtime: u64,
    code_type: u64,
    /// The key of its file.
    module: u64,
    /// Up to 3.10, the parts of the function that runs one frame.
    evaluator: [Range<u64>; 2],
}

impl Interpreter {
    /// Recognises the version in a file that exports [`TELLTALE`]. `symbol` looks in that file.
    pub fn identify(
        memory: &impl Memory,
        module: &Module,
        symbol: impl Fn(&str) -> Option<u64>,
    ) -> Option<Self> {
        let runtime = symbol("_PyRuntime")?;
        let layout = match symbol("Py_Version") {
            Some(version) => Layout::of(memory, memory.u32_at(version, 0)? >> 16, runtime)?,
            // The number was not exported yet, but each of these was new in its version.
            None if symbol("Py_NewRef").is_some() => layout::PYTHON_3_10,
            None => symbol("PyFrame_GetBack").and(Some(layout::PYTHON_3_9))?,
        };
        let evaluator = match layout.chain {
            Chain::OnePerCall { .. } => {
                elf::function_parts(memory, module, symbol("_PyEval_EvalFrameDefault")?)
            }
            _ => None,
        };
        let (code_type, evaluator) = (symbol("PyCode_Type")?, evaluator.unwrap_or_default());
        Some(Self { layout, runtime, code_type, module: module.key, evaluator })
    }

    fn thread_states(&self, memory: &impl Memory) -> impl Iterator<Item = u64> {
        let layout = &self.layout;
        let list = move |owner: u64, head: u64, next: u64| {
            let link = move |from, offset| memory.at(from, offset).filter(|&to| to != 0);
            core::iter::successors(link(owner, head), move |&item| link(item, next))
                .take(MAX_THREAD_STATES)
        };
        list(self.runtime, layout.first_interpreter, layout.next_interpreter)
            .take(MAX_THREAD_STATES >> 6)
            .flat_map(move |interpreter| list(interpreter, layout.first_thread, layout.next_thread))
            .take(MAX_THREAD_STATES)
    }

    /// Whether a state that [`Self::state_of`] gave is still the thread's, and has frames.
    pub fn is_in_use(&self, memory: &impl Memory, state: u64, tid: u32) -> bool {
        self.belongs_to(memory, state, tid) && self.has_frames(memory, state)
    }

    /// Whether a state is that of the thread which has this id in its own PID namespace.
    fn belongs_to(&self, memory: &impl Memory, state: u64, tid: u32) -> bool {
        memory.at(state, self.layout.pthread).is_some_and(|pthread| is_thread(memory, pthread, tid))
    }

    /// The state of the thread which has this id in its own PID namespace. Of several, one for each
    /// subinterpreter, it is that of the newest in which it is running code.
    pub fn state_of(&self, memory: &impl Memory, tid: u32) -> Option<u64> {
        let own = |&state: &u64| self.belongs_to(memory, state, tid);
        let mut own = self.thread_states(memory).filter(own).peekable();
        let first = own.peek().copied();
        own.find(|&state| self.has_frames(memory, state)).or(first)
    }

    /// Before 3.12 a thread's own record of its state ignores subinterpreters. This is the state
    /// with which the thread of `state` holds the GIL, or else `state`.
    pub fn running_state(&self, memory: &impl Memory, state: u64) -> u64 {
        let Gil::InRuntime(gil) = self.layout.gil else { return state };
        let holder = memory.at(self.runtime, gil + 8).filter(|&holder| {
            let pthread = |state| memory.at(state, self.layout.pthread);
            holder != state
                && memory.u32_at(self.runtime, gil + 16) == Some(1)
                && pthread(holder) == pthread(state)
        });
        holder.unwrap_or(state)
    }

    /// Whether a thread that sleeps on this futex is waiting for the GIL.
    pub fn is_gil(&self, memory: &impl Memory, state: u64, futex: u64) -> bool {
        let gil = match self.layout.gil {
            Gil::InRuntime(offset) => Some(self.runtime.wrapping_add(offset)),
            Gil::PerInterpreter(offset) => memory
                .at(state, self.layout.interpreter)
                .and_then(|interpreter| memory.at(interpreter, offset)),
        };
        gil.is_some_and(|gil| futex.wrapping_sub(gil) < GIL_BYTES)
    }
}
