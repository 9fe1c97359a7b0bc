//! CRuby 3.1 to 4.0, through the snapshots that the agent's helper takes of each thread's stack; or where
//! there is no agent, through its memory.

mod fibers;
pub mod layout;
mod placement;
mod remote;
mod snapshot;
#[cfg(test)]
mod tests;

use core::cell::Cell;
use core::mem::offset_of;

pub use fibers::{FiberRecord, LABEL_WORDS, MAX_FIBER_ENTRIES};
use placement::{Root, RubyStack};
use remote::Machine;
pub use snapshot::{
    DIRECTORY_SYMBOL, Entry, HOLDING, Header, MAX_ENTRIES, RELEASED, UNKNOWN, WANTING,
};
use softstep_spool::TaskWriter;
use softstep_unwind::{Memory, Module};

use crate::merge::{FrameSink, StackEntry};
use crate::new_tasks::{self, Kind};
use crate::process::{Loading, Process, ProcessMemory};
use crate::read::Fields;
use crate::runtime::{HeapFrames, Queued, Runtime, ThreadView, Unsupported, WaitObject, WalkError};
use crate::tasks::{Listing, TaskHandle, TaskReading, TaskView, Tasks};

/// Only the interpreter exports this.
pub const DETECT_SYMBOL: &str = "rb_profile_frames";

const LOADED_LATE: &str = "a program loaded libruby while it ran, so its Ruby frames are missing; \
                           link it to libruby, or add that to LD_PRELOAD";
const NOT_SHARED: &str = "a Ruby was built without --enable-shared, so it has Ruby frames only once \
    it has required softstep; set RUBYOPT=\"-I$(softstep library stackprof) -rsoftstep\"";
/// More than an agent has threads.
const MAX_THREADS: u64 = 1 << 14;

/// The interpreter.
#[derive(Clone, Default)]
pub struct CRuby {
    /// Where there is no helper.
    machine: Option<Machine>,
}

/// What is kept for one thread.
#[derive(Default)]
pub struct RubyThread {
    root: Root,
    /// Where the last walk from outside found its snapshot, or with no helper Ruby's own structure for it.
    address: Cell<Option<u64>>,
    /// What the present walk has found in its [`Header`]: its fiber, that one's root, and whose labels it has.
    fiber: Cell<[u64; 3]>,
}

/// Each thread's id, and the address of its snapshot.
fn listings(memory: &impl Memory, directory: u64) -> impl Iterator<Item = (u64, u64)> {
    let offsets =
        (0..memory.word(directory).unwrap_or(0).min(MAX_THREADS)).map(|index| 8 + 16 * index);
    offsets.filter_map(move |at| memory.at(directory, at).zip(memory.at(directory, at + 8)))
}

fn find_snapshot(thread: &ThreadView<CRuby, impl ProcessMemory>) -> Option<u64> {
    let directory = thread.process.agent_word(DIRECTORY_SYMBOL)?;

    let own =
        listings(thread.memory, directory).find(|&(tid, _)| tid == u64::from(thread.subject.tid));
    own.map(|(_, snapshot)| snapshot)
}

/// The id of the thread that has the GVL, unless several Ractors have one each.
fn holder(memory: &impl Memory, directory: u64) -> Option<u32> {
    let is_holding =
        |&(_, at): &(u64, u64)| memory.at(at, offset_of!(Header, lock) as u64) == Some(HOLDING);
    let mut holders = listings(memory, directory).filter(is_holding);
    holders.next().filter(|_| holders.next().is_none())?.0.try_into().ok()
}

/// Places the frames of the snapshot that lies at an address of `memory`.
fn place_snapshot(
    thread: &ThreadView<CRuby, impl ProcessMemory>,
    (memory, address): (&dyn Memory, u64),
    out: &mut FrameSink,
) -> Result<(), WalkError> {
    let word = |offset: usize| memory.word(address.wrapping_add(offset as u64));
    let field = |offset| word(offset).ok_or(WalkError::Unreadable);
    let count = (field(offset_of!(Header, count))? as usize).min(MAX_ENTRIES);
    let offsets = (0..count).map(|index| size_of::<Header>() + 8 * index);
    let entries = offsets.map(|offset| word(offset).map_or(Entry::GAP, Entry));
    if count != 0 {
        let stack = RubyStack { entries, innermost: field(offset_of!(Header, innermost))? };
        stack.place(thread.module.key, &thread.state.root, out);
        let fiber = [
            offset_of!(Header, fiber),
            offset_of!(Header, fiber_root),
            offset_of!(Header, labelled),
        ];
        thread.state.fiber.set(fiber.map(|offset| word(offset).unwrap_or(0)));
    }
    Ok(())
}

impl Runtime for CRuby {
    const LANGUAGE: &str = "Ruby";
    const READS_CHANGING_MEMORY: bool = true;
    type ThreadState = RubyThread;

    fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        if process.symbol(module, DETECT_SYMBOL).is_none() {
            return Ok(None);
        }
        if let Some(variables) = process.variables_without_agent(module) {
            return Ok(Some(Self {
                machine: Some(Machine::find(module, variables, memory, process)?),
            }));
        }
        // The helper starts in `ruby_options`, which the agent can wrap only in a linked library.
        match process.loading(module).filter(|_| process.agent_word(DIRECTORY_SYMBOL).is_none()) {
            Some(Loading::Later) => process.warn(LOADED_LATE),
            Some(Loading::Program) => process.warn(NOT_SHARED),
            Some(Loading::AtStart) | None => {}
        }
        Ok(Some(Self::default()))
    }

    fn frames(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        let mut result = Ok(());
        if let Some(machine) = &self.machine {
            let ThreadView { memory, subject, state, .. } = *thread;
            let hint = subject.hint.or(state.address.get()).unwrap_or(0);
            state.address.set(machine.thread(memory, subject.tid, hint));
            if let Some(address) = state.address.get() {
                result = machine.place_frames(memory, (address, &state.root), &thread.names(), out);
            }
        } else if thread.subject.pthread.is_some() {
            let mut place = |answer: &dyn Memory| result = place_snapshot(thread, (answer, 0), out);
            thread.process.ask_helper(thread.module, &mut place);
        } else {
            thread.state.address.set(find_snapshot(thread));
            let lock = |&address: &u64| thread.memory.at(address, offset_of!(Header, lock) as u64);
            // The snapshot of a thread that holds the GVL is of an earlier moment.
            let is_current = |address: &u64| matches!(lock(address), Some(RELEASED | WANTING));
            if let Some(address) = thread.state.address.get().filter(is_current) {
                result = place_snapshot(thread, (thread.memory, address), out);
            }
        }
        result
    }

    fn begin_walk(thread: &RubyThread) {
        thread.fiber.set([0; 3]);
    }

    fn running_task(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        _: &[StackEntry],
        out: &mut TaskWriter,
    ) {
        let [id, root, labelled] = thread.state.fiber.get();
        if labelled != 0 {
            fibers::write_labels(thread.memory, labelled, out);
        }
        if id != 0 {
            out.task(id, []);
            out.frame(Entry(root).frame(None));
        }
    }

    fn tasks(&self) -> Option<&dyn Tasks> {
        self.machine.is_none().then_some(self)
    }

    fn heap_frames(&self) -> Option<&dyn HeapFrames> {
        self.machine.as_ref().map(|machine| machine as _)
    }

    fn waits_for(&self, thread: &ThreadView<Self, impl ProcessMemory>) -> Option<WaitObject> {
        self.queued(thread.state, thread.memory)?;
        Some(WaitObject::interpreter_lock(match &self.machine {
            Some(machine) => machine.holder_for(thread.memory, thread.state.address.get()?),
            None => holder(thread.memory, thread.process.agent_word(DIRECTORY_SYMBOL)?),
        }))
    }

    fn queued(&self, state: &RubyThread, memory: &impl Memory) -> Option<Queued> {
        if let Some(machine) = &self.machine {
            // Nothing says since when, so it counts from now.
            let queued = Queued { since_ns: u64::MAX, waker: None };
            return machine.is_queued(memory, state.address.get()?).then_some(queued);
        }
        let field = |offset: usize| memory.at(state.address.get()?, offset as u64);
        field(offset_of!(Header, lock)).filter(|&lock| lock == WANTING)?;
        let waker = field(offset_of!(Header, waker)).filter(|&tid| tid != 0).map(|tid| tid as u32);
        Some(Queued { since_ns: field(offset_of!(Header, wanted_ns))?, waker })
    }
}

impl Tasks for CRuby {
    fn list(
        &self,
        view: &TaskView,
        cursor: &mut u64,
        visit: &mut dyn FnMut(TaskHandle) -> bool,
    ) -> Option<Listing> {
        new_tasks::visit_new(view, Kind::Fiber, cursor, |handle| _ = visit(handle))?;
        Some(Listing::Newest)
    }

    fn read(&self, view: &TaskView, task: TaskHandle, out: &mut TaskWriter) -> Option<TaskReading> {
        fibers::read(view, task.address, task.tid, out)
    }
}
