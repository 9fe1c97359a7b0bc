//! Finds a thread's states, and the lock that it may be waiting for.

use softstep_unwind::Memory;

use super::groups::Groups;
use super::interpreter::CPython;
use super::layout::{self, Gil};
use crate::read::{Fields, tid_of};

/// A list that is being changed can seem to have no end.
const MAX_THREAD_STATES: usize = 1 << 16;
const MAX_NESTED_INTERPRETERS: usize = 8;
const GIL_BYTES: u64 = 216;

/// One thread's states: one for each interpreter in which it is running code, innermost first.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct States([u64; MAX_NESTED_INTERPRETERS]);

impl States {
    /// Those of a thread in a process that has one interpreter.
    pub fn only(state: u64) -> Self {
        Self(core::array::from_fn(|index| if index == 0 { state } else { 0 }))
    }

    /// That of the interpreter which the thread entered last.
    pub fn innermost(&self) -> u64 {
        self.0[0]
    }

    pub fn as_slice(&self) -> &[u64] {
        self.0.split(|&state| state == 0).next().unwrap_or_default()
    }
}

impl CPython {
    pub(super) fn thread_states(&self, memory: &impl Memory) -> impl Iterator<Item = u64> {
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

    /// The interpreter with which the process began.
    pub(super) fn main_interpreter(&self, memory: &impl Memory) -> Option<u64> {
        let first = memory.at(self.runtime, self.layout.first_interpreter);
        let next = |&it: &u64| memory.at(it, self.layout.next_interpreter).filter(|&it| it != 0);
        core::iter::successors(first, next).take(MAX_THREAD_STATES >> 6).last()
    }

    /// Whether a thread may have more than one state.
    pub(super) fn has_subinterpreters(&self, memory: &impl Memory) -> bool {
        let first = memory.at(self.runtime, self.layout.first_interpreter);
        first.and_then(|first| memory.at(first, self.layout.next_interpreter)) > Some(0)
    }

    /// The states of the thread whose `pthread_t` `is_own` accepts. `known` is the innermost of an
    /// earlier answer, or 0, and as a rule saves the search.
    pub(super) fn states_of(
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

    /// The address of the GIL, if a thread that sleeps on this futex is waiting for that.
    pub(super) fn gil_with(&self, memory: &impl Memory, state: u64, futex: u64) -> Option<u64> {
        let gil = self.gil_of(memory, || memory.at(state, self.layout.interpreter));
        gil.filter(|&gil| futex.wrapping_sub(gil) < GIL_BYTES)
    }

    pub(super) fn gil_of(
        &self,
        memory: &impl Memory,
        interpreter: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        match self.layout.gil {
            Gil::InRuntime(offset) => Some(self.runtime.wrapping_add(offset)),
            Gil::PerInterpreter(offset) => memory.at(interpreter()?, offset),
        }
    }

    /// The id of the thread that holds a GIL.
    pub(super) fn holder_of(&self, memory: &impl Memory, gil: u64) -> Option<u32> {
        // The last holder's state, and whether it still holds it, follow the switch interval. A
        // free-threaded build has one more word before them.
        let holder = [8, 16].into_iter().find_map(|offset| {
            memory.u32_at(gil, offset + 8).filter(|&is_locked| is_locked == 1)?;
            memory.at(memory.at(gil, offset)?, self.layout.pthread)
        })?;
        tid_of(memory, holder)
    }
}
