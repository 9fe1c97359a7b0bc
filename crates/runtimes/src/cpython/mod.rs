//! CPython 3.9 to 3.15: its threads, their frames, and its lock.

mod code;
mod groups;
mod layout;
mod lines;
mod text;
mod weave;

use core::ops::Range;

use groups::Groups;
use layout::{Gil, Layout};
use softstep_unwind::{Memory, Module};
pub use weave::Call;

use crate::elf;
use crate::read::Fields;

/// Every CPython exports this, and nothing else does.
pub const TELLTALE: &str = "PyEval_EvalFrameEx";
/// What the user is told of an interpreter that [`Interpreter::identify`] does not know.
pub const UNKNOWN_VERSION: &str = "a Python other than CPython 3.9 to 3.15 has native stacks only; \
                                   run the program with one of those, or with PyPy";

/// A list that is being changed can seem to have no end.
const MAX_THREAD_STATES: usize = 1 << 16;
const MAX_NESTED_INTERPRETERS: usize = 8;
const GIL_BYTES: u64 = 216;

/// An interpreter as it is loaded in one process.
#[derive(Clone, Debug)]
pub struct Interpreter {
    layout: Layout,
    runtime: u64,
    code_type: u64,
    /// The key of its file.
    module: u64,
    /// The parts of the function that runs frames.
    evaluator: [Range<u64>; 2],
}

/// One thread's states: one for each interpreter in which it is running code, innermost first.
#[derive(Clone, Copy, Debug, Default)]
pub struct States([u64; MAX_NESTED_INTERPRETERS]);

impl States {
    /// Those of a thread in a process that has one interpreter.
    pub fn only(state: u64) -> Self {
        Self(core::array::from_fn(|index| if index == 0 { state } else { 0 }))
    }

    /// That of the interpreter which the thread entered last.
    pub fn innermost(&self) -> u64 {
        self.0[0]
    }

    fn as_slice(&self) -> &[u64] {
        self.0.split(|&state| state == 0).next().unwrap_or_default()
    }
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
        let evaluator = symbol("_PyEval_EvalFrameDefault")
            .and_then(|start| elf::function_parts(memory, module, start));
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

    /// Whether a thread may have more than one state.
    pub fn has_subinterpreters(&self, memory: &impl Memory) -> bool {
        let first = memory.at(self.runtime, self.layout.first_interpreter);
        first.and_then(|first| memory.at(first, self.layout.next_interpreter)) > Some(0)
    }

    /// The states of the thread whose `pthread_t` `is_own` accepts. `known` is the innermost of an
    /// earlier answer, or 0, and as a rule saves the search.
    pub fn states_of(
        &self,
        memory: &impl Memory,
        known: u64,
        is_own: impl Fn(u64) -> bool,
    ) -> Option<States> {
        let is_own = |&state: &u64| memory.at(state, self.layout.pthread).is_some_and(&is_own);
        let anchor = |state| Groups::new(&self.layout, memory, &[state]).anchor();
        if known != 0
            && is_own(&known)
            && anchor(known).is_some()
            && !self.has_subinterpreters(memory)
        {
            return Some(States::only(known));
        }
        let mut own = self.thread_states(memory).filter(is_own).peekable();
        let first = *own.peek()?;
        // A callee's frames lie lower on the native stack. Where a version does not tell, it is
        // taken to be the newer interpreter, which comes first.
        let has_anchors = !matches!(self.layout.chain, layout::Chain::OnePerCall { .. });
        let running = own.zip(0..).filter_map(|(state, index)| {
            anchor(state).map(|anchor| (if has_anchors { anchor } else { index }, state))
        });
        let mut found = [(u64::MAX, 0); MAX_NESTED_INTERPRETERS];
        found.iter_mut().zip(running).for_each(|(place, running)| *place = running);
        found.sort_unstable();
        Some(if found[0].1 == 0 { States::only(first) } else { States(found.map(|it| it.1)) })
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
