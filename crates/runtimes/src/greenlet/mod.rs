//! The greenlets of CPython, from greenlet 2 on, and so gevent's and eventlet's.
//!
//! A greenlet's Python frames are a chain of their own. Nothing lists the greenlets, so the agent
//! announces each new one.

use softstep_spool::{TaskWriter, task_id};
use softstep_unwind::{Memory, Module};

use crate::cpython::{CPython, KnownState, Objects};
use crate::merge::StackEntry;
use crate::names::Names;
use crate::new_tasks::{self, Kind};
use crate::process::{Process, ProcessMemory};
use crate::read::Fields;
use crate::runtime::{Retry, Runtime, ThreadView, Unsupported};
use crate::tasks::{Listing, TaskHandle, TaskReading, TaskState, TaskView, Tasks};

/// Only greenlet's module exports this.
pub const TYPE_SYMBOL: &str = "PyGreenlet_Type";
const TYPE_NAME: &[u8] = b"greenlet.greenlet";

/// In a greenlet's object, after the header that every object has.
const IMPLEMENTATION: u64 = 16;
/// A greenlet has its parent within this many bytes of its [`Stack`].
const SEARCHED_BYTES: u64 = 256;

const UNKNOWN_INTERPRETER: &str =
    "greenlets run in a Python that softstep does not know, so they are not seen as tasks";

/// The extension module, and the interpreter that has loaded it.
#[derive(Clone)]
pub struct Greenlets {
    python: CPython,
    interpreter: Module,
}

/// What a greenlet keeps while it is switched out, in this order.
struct Stack {
    /// Where these words are.
    address: u64,
    /// The lowest address of its native stack, or 0 unless it has started and not ended.
    start: u64,
    /// The highest, or 0 until it starts. A thread's first greenlet has all ones.
    stop: u64,
    /// So many bytes from `start` on have been moved there.
    copy: u64,
    copied_bytes: u64,
    context: u64,
    /// The object of its innermost frame, or 0 while it runs.
    top_frame: u64,
}

/// Memory as a greenlet had it. From 3.12 a chain of frames goes through the native stack.
struct Restored<'a>(&'a dyn Memory, &'a Stack);

impl Memory for Restored<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let (Self(memory, stack), offset) = (self, address.wrapping_sub(self.1.start));
        memory.word(if offset < stack.copied_bytes {
            stack.copy.checked_add(offset)?
        } else {
            address
        })
    }
}

fn stack_of(objects: &Objects, greenlet: u64) -> Option<Stack> {
    let own = objects.changing_field(greenlet, IMPLEMENTATION).filter(|&it| it != 0)?;
    objects.is_instance(greenlet, TYPE_NAME).then_some(())?;
    // Before it lie a table of methods, from version 3.1 the object, an exception and two arguments.
    let object_words = u64::from(objects.memory.at(own, 8)? == greenlet);
    let exception_words = if objects.has_frame_objects() { 5 } else { 3 };
    let address = own.checked_add(8 * (3 + object_words + exception_words))?;
    let word = |index: u64| objects.changing.at(address, 8 * index);
    let (start, stop, copy, copied_bytes) = (word(0)?, word(1)?, word(2)?, word(3)?);
    Some(Stack { address, start, stop, copy, copied_bytes, context: word(5)?, top_frame: word(6)? })
}

/// The id of the greenlet that has this outermost frame. A hub is the event loop, and so no task.
fn id_of(objects: &Objects, frame: u64) -> Option<u64> {
    let is_hub = ["gevent/hub.py", "eventlet/hubs/hub.py"].map(|it| objects.runs(frame, "run", it));
    objects.identify(frame).filter(|_| !is_hub.contains(&true)).map(task_id)
}

impl Runtime for Greenlets {
    const LANGUAGE: &str = CPython::LANGUAGE;
    const MERGES_FRAMES: bool = false;
    type ThreadState = KnownState;

    fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        /// A type has a pointer into the interpreter within so many bytes, even before it is ready.
        const TYPE_BYTES: u64 = 416;

        let Some(class) = process.symbol(module, TYPE_SYMBOL) else { return Ok(None) };
        let words = (0..TYPE_BYTES).step_by(8).filter_map(|offset| memory.at(class, offset));
        let found = words.filter_map(|word| process.module_at(word)).find_map(|interpreter| {
            Some(Self { python: CPython::identify(&interpreter, memory, process)?, interpreter })
        });
        // The loader may not yet have filled those pointers in.
        found.map(Some).ok_or(Unsupported { message: UNKNOWN_INTERPRETER, retry: Retry::Soon })
    }

    fn needs_native_frames(&self, _: &ThreadView<Self, impl ProcessMemory>, _: u64) -> bool {
        false
    }

    fn running_task(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        stack: &[StackEntry],
        out: &mut TaskWriter,
    ) {
        let ThreadView { memory, process, subject, state, module } = *thread;
        let find = || {
            // The module has called the outermost frame of any greenlet but a thread's first.
            let mut callers = stack.iter().rev().take_while(|entry| !entry.is_runtime());
            callers.find(|entry| entry.is_in(module.key))?;
            let of_python =
                ThreadView { memory, process, subject, state, module: &self.interpreter };
            let frame =
                self.python.outermost_frame(memory, self.python.state_of(&of_python, stack)?)?;
            let names = thread.names();
            let objects = Objects::new(&self.python, &thread.task_view(), &names);
            id_of(&objects, frame).zip(objects.describe(frame)?)
        };
        if let Some((id, outermost)) = find() {
            out.task(id, []);
            out.frame(outermost);
        }
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        Some(self)
    }
}

impl Tasks for Greenlets {
    fn list(
        &self,
        view: &TaskView,
        cursor: &mut u64,
        visit: &mut dyn FnMut(TaskHandle) -> bool,
    ) -> Option<Listing> {
        let names = Names::new(view.process, Self::LANGUAGE);
        let objects = Objects::new(&self.python, view, &names).unwatched();
        new_tasks::visit_new(view, Kind::Greenlet, cursor, |handle| {
            visit(handle);
            // Nobody creates a thread's first greenlet, but it is the parent of the second.
            names.recall([self.interpreter.bias, handle.tid.into()], || {
                let address = stack_of(&objects, handle.address)?.address;
                let mut words =
                    (0..SEARCHED_BYTES).step_by(8).filter_map(|at| view.memory.at(address, at));
                let is_first =
                    |&it: &u64| stack_of(&objects, it).is_some_and(|it| it.stop == u64::MAX);
                let first = words.find(is_first)?;
                visit(TaskHandle { address: first, ..handle });
                Some(first)
            });
        })?;
        Some(Listing::Newest)
    }

    fn read(&self, view: &TaskView, task: TaskHandle, out: &mut TaskWriter) -> Option<TaskReading> {
        let names = Names::new(view.process, Self::LANGUAGE);
        let objects = Objects::new(&self.python, view, &names);
        let stack = match stack_of(&objects, task.address) {
            Some(Stack { stop: 0, .. }) => return Some(TaskReading::only(TaskState::Dormant)),
            None | Some(Stack { start: 0, .. }) => {
                return Some(TaskReading::only(TaskState::Ended));
            }
            Some(Stack { top_frame: 0, .. }) => return Some(TaskReading::only(TaskState::Running)),
            Some(stack) => stack,
        };
        (objects.type_name(stack.top_frame).bytes() == b"frame").then_some(())?;
        let innermost = match objects.has_frame_objects() {
            true => stack.top_frame,
            false => objects.changing_field(stack.top_frame, 8)?,
        };

        let memory = Restored(view.changing, &stack);
        let Some(id) = id_of(&objects, objects.callers(&memory, innermost).last()??) else {
            return Some(TaskReading::only(TaskState::Dormant));
        };
        objects.write_labels(stack.context, out);
        out.task(id, []);
        objects
            .callers(&memory, innermost)
            .try_for_each(|frame| objects.write_frame(frame?, out))?;
        let state = TaskState::Suspended { until_ns: None };
        Some(TaskReading { id, state, tid: task.tid, awaiter: None })
    }
}
