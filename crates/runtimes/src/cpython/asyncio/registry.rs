//! Where asyncio keeps its tasks, the task that each loop is running, and the loop of each thread.
//!
//! Up to 3.13 the module `_asyncio` has a weak set of the first and a dictionary of the second. From
//! 3.14 each thread state has a list and a pointer.

use crate::cpython::layout::RunningLoop;
use crate::cpython::objects::Objects;
use crate::read::Fields;
use crate::tasks::Listing;

/// No real set or list of tasks is larger.
const MAX_TASKS: u64 = 1 << 22;
const MAX_LOOPS: u64 = 256;
const MAX_GLOBALS: u64 = 64;
const LOOP_KEY: &str = "__asyncio_running_event_loop__";

/// From the future that a task waits for to its place in a list.
const WAITER_TO_NODE: u64 = 32;
/// In a set, after the header that every object has.
const SET_FILLED: u64 = 0;
const SET_USED: u64 = 8;
const SET_MASK: u64 = 16;
const SET_TABLE: u64 = 24;

/// The things that are worked out once, and then remembered.
#[derive(Clone, Copy)]
enum Memo {
    Module = 1,
    ModulesSearched,
    AllTasks,
    CurrentTasks,
    ListHead,
    StateWithLoop,
}

impl Objects<'_> {
    fn key(&self, memo: Memo, about: u64) -> [u64; 2] {
        [self.python.runtime ^ (memo as u64) << 56, about]
    }

    /// The module `_asyncio`, once it has been imported. Each call searches only the newest modules.
    pub(super) fn asyncio_module(&self) -> Option<u64> {
        self.names.recall(self.key(Memo::Module, 0), || {
            let (layout, memory) = (self.layout(), &self.memory);
            let interpreter = self.python.main_interpreter(memory)?;
            let modules = self.changing.at(interpreter, layout.tasks.modules)?;
            let entries = layout.entries_of_dictionary(&self.changing, modules)?;
            let key = self.key(Memo::ModulesSearched, entries.first_key);
            let searched = self.names.recalled(key).filter(|&count| count <= entries.count);
            // The last may have been on its way in.
            let first =
                searched.unwrap_or(0).saturating_sub(u64::from(searched != Some(entries.count)));
            let place = layout.find(memory, &entries, "_asyncio", first..entries.count);
            let module = place.and_then(|place| memory.word(place)).filter(|&it| it != 0);
            if place.is_none() {
                self.names.remember(key, entries.count);
            }
            module
        })
    }

    fn global(&self, name: &str) -> Option<u64> {
        let (layout, memory) = (self.layout(), &self.memory);
        // It is filled in after the module has been listed.
        let entries =
            layout.entries_of_dictionary(&self.changing, self.field(self.asyncio_module()?, 0)?)?;
        memory.word(layout.find(memory, &entries, name, 0..MAX_GLOBALS)?)
    }

    /// The offset, in a thread state, of the head of its list of tasks. Patch releases have moved it.
    fn list_head(&self, state: u64, state_bytes: u64) -> Option<u64> {
        const SEARCHED_BYTES: u64 = 512;
        self.names.recall(self.key(Memo::ListHead, 0), || {
            let is_head = |&offset: &u64| {
                let next = self.memory.at(state, offset);
                next.and_then(|next| self.memory.at(next, 8)) == state.checked_add(offset)
            };
            (state_bytes..state_bytes + SEARCHED_BYTES).step_by(8).find(is_head)
        })
    }

    /// The event loop that a thread is running. A forked child does not run its parent's.
    fn running_loop(&self, state: u64, pid: u32) -> Option<u64> {
        let (layout, memory) = (self.layout(), &self.memory);
        let in_dictionary = |offset| {
            let entries = layout.entries_of_dictionary(memory, memory.at(state, offset)?)?;
            self.changing.word(layout.find(memory, &entries, LOOP_KEY, 0..MAX_GLOBALS)?)
        };
        match layout.tasks.running_loop {
            RunningLoop::Held(offset) => {
                let holder = in_dictionary(offset)?;
                self.field(holder, 8).filter(|&word| pid == 0 || word as u32 == pid)?;
                self.changing_field(holder, 0)
            }
            RunningLoop::InDictionary(offset) => in_dictionary(offset),
            RunningLoop::InState(offset) => self.changing.at(state, offset),
            RunningLoop::BeforeTasks { state_bytes, distance } => {
                self.changing.at(state, self.list_head(state, state_bytes)? - distance)
            }
        }
    }

    /// The state of the thread that is running an event loop.
    pub(super) fn state_with_loop(&self, event_loop: u64, pid: u32) -> Option<u64> {
        let key = self.key(Memo::StateWithLoop, event_loop);
        let runs_it = |objects: Self, state| objects.running_loop(state, pid) == Some(event_loop);
        self.names.recalled(key).filter(|&state| runs_it(*self, state)).or_else(|| {
            let mut states = self.python.thread_states(&self.memory);
            let state = states.find(|&state| runs_it(self.unwatched(), state))?;
            self.names.remember(key, state);
            runs_it(*self, state).then_some(state)
        })
    }

    /// The first answer for any task that this thread may be running.
    pub(super) fn find_current<T>(
        &self,
        state: u64,
        mut ask: impl FnMut(u64) -> Option<T>,
    ) -> Option<T> {
        let (layout, memory) = (self.layout(), &self.memory);
        let mut ask_of = |place| ask(memory.word(place).filter(|&task| self.is_task(task))?);
        if let RunningLoop::BeforeTasks { state_bytes, distance } = layout.tasks.running_loop {
            return ask_of(state.checked_add(self.list_head(state, state_bytes)? - distance + 8)?);
        }
        let current =
            self.names.recall(self.key(Memo::CurrentTasks, 0), || self.global("_current_tasks"))?;
        let entries = layout.entries_of_dictionary(memory, current)?;
        (0..entries.count.min(MAX_LOOPS))
            .rev()
            .find_map(|index| ask_of(entries.place_of_value(index)))
    }

    /// As [`Tasks::list`](crate::Tasks::list). Each address is for [`Self::listed_task`].
    pub(super) fn list_tasks(&self, visit: &mut dyn FnMut(u64) -> bool) -> Option<Listing> {
        self.asyncio_module()?;
        match self.layout().tasks.running_loop {
            RunningLoop::BeforeTasks { state_bytes, .. } => self.list_linked(state_bytes, visit),
            _ => self.list_set(visit),
        }
    }

    fn list_linked(&self, state_bytes: u64, visit: &mut dyn FnMut(u64) -> bool) -> Option<Listing> {
        let layout = self.layout();
        let node_offset = layout.header() + layout.tasks.task_waiter + WAITER_TO_NODE;
        for state in self.python.thread_states(&self.changing) {
            let head =
                self.list_head(state, state_bytes).and_then(|offset| state.checked_add(offset));
            let Some(head) = head else { continue };
            let previous = |&node: &u64| self.memory.at(node, 8);
            let nodes = core::iter::successors(self.changing.at(head, 8), previous);
            let task = |node: u64| node.wrapping_sub(node_offset);
            let mut nodes = nodes
                .take(MAX_TASKS as usize)
                .take_while(|&it| it == head || self.is_task(task(it)));
            if !nodes.any(|node| node == head || !visit(task(node))) {
                return Some(Listing::Interrupted);
            }
        }
        Some(Listing::Newest)
    }

    fn list_set(&self, visit: &mut dyn FnMut(u64) -> bool) -> Option<Listing> {
        let set = self.names.recall(self.key(Memo::AllTasks, 0), || {
            let weak_set = self.global("_scheduled_tasks").or_else(|| self.global("_all_tasks"))?;
            self.layout().attribute(&self.memory, weak_set, "data")
        })?;
        let [_, _, mask, table] =
            [SET_FILLED, SET_USED, SET_MASK, SET_TABLE].map(|it| self.changing_field(set, it));
        for index in 0..=mask.filter(|&mask| mask < MAX_TASKS)? {
            // A slot that was never used has no key, and one that was emptied has this hash.
            if let reference @ 1.. = self.memory.at(table?, 16 * index)?
                && self.memory.at(table?, 16 * index + 8)? != u64::MAX
            {
                visit(reference);
            }
        }
        Some(Listing::Whole)
    }

    /// The task that [`Self::list_tasks`] has found at an address. It may have ended.
    pub(super) fn listed_task(&self, address: u64) -> Option<u64> {
        match self.layout().tasks.running_loop {
            RunningLoop::BeforeTasks { .. } => Some(address),
            _ => self.changing_field(address, 0),
        }
    }
}
