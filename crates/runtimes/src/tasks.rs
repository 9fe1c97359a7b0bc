//! The interface through which the recorder reads the tasks that are on no thread: coroutines,
//! greenlets, fibers and virtual threads.

use softstep_spool::TaskWriter;
use softstep_unwind::Memory;

use crate::process::Process;

/// A process, for one reading of its tasks.
#[derive(Clone, Copy)]
pub struct TaskView<'a> {
    /// For the words that change when a task does. The recorder keeps those that were read, and asks
    /// again only once one of them differs.
    pub changing: &'a dyn Memory,
    /// The same memory, for all other words.
    pub memory: &'a dyn Memory,
    /// The rest of the process.
    pub process: &'a dyn Process,
    /// Its id in its own PID namespace, or 0 if that is not known.
    pub pid: u32,
}

/// Where a task is. Another task may be there later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskHandle {
    /// An address that means something to its runtime.
    pub address: u64,
    /// The id of its thread, or 0 if the listing does not tell.
    pub tid: u32,
}

/// Which tasks [`Tasks::list`] has visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// All of them, and perhaps some that have ended.
    Whole,
    /// At least those that are new.
    Newest,
    /// Some of the new ones: the list changed while it was read.
    Interrupted,
}

/// What a task is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    /// It has ended.
    Ended,
    /// A thread is running it, and that thread's samples stand for it.
    Running,
    /// It has not been started, or nothing is scheduling it.
    Dormant,
    /// It waits for an event.
    Suspended {
        /// When it is ready, on `CLOCK_MONOTONIC`, if the event is a timer.
        until_ns: Option<u64>,
    },
    /// It waits for its thread.
    Ready,
}

/// One task, apart from its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskReading {
    /// Its [`task_id`](softstep_spool::task_id).
    pub id: u64,
    /// What it is doing.
    pub state: TaskState,
    /// The id of its thread, or 0 if it belongs to none.
    pub tid: u32,
    /// The id of the task that is suspended until this one ends.
    pub awaiter: Option<u64>,
}

impl TaskReading {
    /// For a state of which nothing else matters.
    pub const fn only(state: TaskState) -> Self {
        Self { id: 0, state, tid: 0, awaiter: None }
    }
}

/// A runtime's tasks. Nothing stops the process meanwhile, so any read may fail.
pub trait Tasks {
    /// Visits tasks, or gives `None` while the process has no use for any. `visit` gives false for
    /// one that it has long known, where a list that begins with the newest may end. `cursor` is kept
    /// between calls, and is 0 at first.
    fn list(
        &self,
        view: &TaskView,
        cursor: &mut u64,
        visit: &mut dyn FnMut(TaskHandle) -> bool,
    ) -> Option<Listing>;

    /// Of a task that is suspended or ready it also writes the labels, the frames and the awaiters.
    fn read(&self, view: &TaskView, task: TaskHandle, out: &mut TaskWriter) -> Option<TaskReading>;

    /// The id of the task that has handed the thread with this id its present job.
    fn job_owner(&self, _view: &TaskView, _tid: u32) -> Option<u64> {
        None
    }
}
