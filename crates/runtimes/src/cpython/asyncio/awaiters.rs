//! Who awaits a future.
//!
//! Up to 3.13 only a future's callbacks tell. One wakes the awaiting task, or it holds another future
//! that it will complete, as those of `gather`, `wait`, `shield` and `wrap_future` do, or it belongs to
//! a task group. Those same callbacks serve for every version.

use crate::cpython::coroutines::Link;
use crate::cpython::objects::Objects;

const MAX_CALLBACKS: u64 = 4;
const MAX_HELD: u64 = 8;
/// How many futures may lie between a task and the one that awaits it.
const MAX_HOPS: u32 = 4;
/// How many of a frame's variables are searched for a group or a future.
const SEARCHED_LOCALS: u64 = 24;

/// In a future, after the header that every object has.
const FIRST_CALLBACK: u64 = 8;
const OTHER_CALLBACKS: u64 = 24;

/// A task that awaits a future.
#[derive(Clone, Copy)]
pub(super) struct Awaiter {
    pub task: u64,
    /// The task group, if the task owns that and has not yet begun to wait for it.
    pub busy_with_group: Option<u64>,
}

/// Whose pool of threads runs a job.
#[derive(Clone, Copy)]
pub(super) enum Pool {
    Standard,
    AnyIo,
}

impl Objects<'_> {
    pub(super) fn is_task(&self, object: u64) -> bool {
        self.is_instance(object, b"_asyncio.Task")
    }

    pub(super) fn is_future(&self, object: u64) -> bool {
        self.is_instance(object, b"_asyncio.Future")
    }

    pub(super) fn is_pending(&self, future: u64) -> bool {
        // One that has been freed has no loop.
        let state = self.changing_field(future, self.layout().tasks.future_state);
        state.is_some_and(|state| state as u32 == 0) && self.changing_field(future, 0) > Some(0)
    }

    pub(super) fn awaiter_of(&self, future: u64) -> Option<Awaiter> {
        self.awaiter_within(future, MAX_HOPS)
    }

    /// One that waits now comes before the owner of a group.
    fn awaiter_within(&self, future: u64, hops: u32) -> Option<Awaiter> {
        let first = self.changing_field(future, FIRST_CALLBACK).filter(|&it| it != 0);
        let others = self.changing_field(future, OTHER_CALLBACKS).filter(|&it| it != 0);
        let others = others.into_iter().flat_map(|list| self.list(list, MAX_CALLBACKS));
        let callbacks = first.into_iter().chain(others.filter_map(|it| self.tuple(it, 1).next()));

        let mut owner = None;
        for callback in callbacks {
            let found = self.search_held(callback, |held| match self.type_name(held).bytes() {
                b"TaskGroup" => self.owner_of(held),
                _ if self.is_task(held) => {
                    let waiter =
                        self.unwatched().changing_field(held, self.layout().tasks.task_waiter);
                    (waiter == Some(future))
                        .then_some(Awaiter { task: held, busy_with_group: None })
                }
                _ if held != future && self.is_future(held) && self.is_pending(held) => {
                    self.awaiter_within(held, hops.checked_sub(1)?)
                }
                _ => None,
            });
            match found {
                Some(Awaiter { busy_with_group: None, .. }) => return found,
                _ => owner = owner.or(found),
            }
        }
        owner
    }

    /// The first answer for any of the objects that a callback holds.
    fn search_held<T>(&self, callback: u64, mut ask: impl FnMut(u64) -> Option<T>) -> Option<T> {
        match self.type_name(callback).bytes() {
            b"TaskWakeupMethWrapper" => ask(self.field(callback, 0)?),
            b"builtin_function_or_method" | b"builtin_method" | b"method" => {
                ask(self.field(callback, 8)?)
            }
            b"functools.partial" => self.tuple(self.field(callback, 8)?, MAX_HELD).find_map(ask),
            b"function" => {
                let cells =
                    self.tuple(self.field(callback, self.layout().tasks.closure)?, MAX_HELD);
                cells.filter_map(|cell| self.field(cell, 0)).find_map(ask)
            }
            _ => None,
        }
    }

    /// For a task group of asyncio's or of AnyIO's.
    fn owner_of(&self, group: u64) -> Option<Awaiter> {
        let (layout, memory) = (self.layout(), &self.memory);
        let task = layout.attribute(memory, group, "_parent_task").or_else(|| {
            layout.attribute(memory, layout.attribute(memory, group, "cancel_scope")?, "_host_task")
        });
        let completion = layout.place_of_attribute(memory, group, "_on_completed_fut");
        let is_waiting =
            completion.and_then(|it| self.changing.word(it)).is_some_and(|it| self.is_future(it));
        let busy_with_group = (!is_waiting).then_some(group);
        task.filter(|&task| self.is_task(task)).map(|task| Awaiter { task, busy_with_group })
    }

    /// How many links of a chain lead to the one that has made a task group.
    pub(super) fn depth_of_group(&self, first: Link, group: u64) -> usize {
        let holds_it = |link: Link| self.locals(link.frame, SEARCHED_LOCALS).any(|it| it == group);
        self.chain(first).position(holds_it).unwrap_or(0) + 1
    }

    /// The kind of pool, if a frame is the one in which a pool's thread runs a job.
    pub(super) fn pool_of(&self, frame: u64) -> Option<Pool> {
        const ANYIO: &str = "anyio/_backends/_asyncio.py";
        if self.runs(frame, "run", ANYIO) || self.runs(frame, "_run_job", ANYIO) {
            return Some(Pool::AnyIo);
        }
        self.runs(frame, "run", "concurrent/futures/thread.py").then_some(Pool::Standard)
    }

    /// For such a frame, asyncio's future for the job's result.
    pub(super) fn future_of_job(&self, (frame, pool): (u64, Pool)) -> Option<u64> {
        const ANYIO_LOCALS: u64 = 7;
        let is_open = |&it: &u64| self.is_future(it) && !self.is_task(it) && self.is_pending(it);
        if let Pool::AnyIo = pool {
            return self.locals(frame, ANYIO_LOCALS).find(is_open);
        }
        let (layout, memory) = (self.layout(), &self.memory);
        let own = layout.attribute(memory, self.locals(frame, 1).next()?, "future")?;
        let mut callbacks =
            self.list(layout.attribute(memory, own, "_done_callbacks")?, MAX_CALLBACKS);
        callbacks.find_map(|callback| self.search_held(callback, |held| Some(held).filter(is_open)))
    }
}
