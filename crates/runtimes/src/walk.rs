//! Applies all runtimes of a process to one walk of one thread.

use core::cell::Cell;

use softstep_spool::{End, Frame, TaskWriter};
use softstep_unwind::{Extent, Module, Registers};

use crate::detected::Runtimes;
use crate::list::ThreadContext;
use crate::merge::{MergedStack, StackEntry};
use crate::process::{Process, ProcessMemory};
use crate::runtime::{MAX_THREAD_NAME_BYTES, Step};

/// Which of a walk's two steps are needed. To take both is never wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plan {
    /// No runtime has frames to merge.
    Walk,
    /// The usual for an interpreter.
    WalkAndMerge,
    /// No native frame would be shown.
    Merge,
}

/// Its owner calls [`Self::begin`], runs the native walker with a
/// [`Target`](softstep_unwind::Target) that passes its questions on, and then calls [`Self::merge`].
pub struct Walk<'a> {
    runtimes: &'a Runtimes,
    /// The key of the module of the last runtime whose generated code the walker has met.
    stepped_by: Cell<Option<u64>>,
    has_failed_step: Cell<bool>,
    wants_registers: Cell<bool>,
}

impl<'a> Walk<'a> {
    /// One that has not begun.
    #[inline]
    pub fn new(runtimes: &'a Runtimes) -> Self {
        let (stepped_by, has_failed_step, wants_registers) = Default::default();
        Self { runtimes, stepped_by, has_failed_step, wants_registers }
    }

    /// Readies the runtimes, and says which steps a thread that is at `pc` needs.
    #[inline]
    pub fn begin(&self, thread: &ThreadContext<impl ProcessMemory>, pc: u64) -> Plan {
        let (mut merges, mut walks) = (false, false);
        self.runtimes.find_map(|runtime| {
            runtime.begin_walk(thread.states);
            merges |= runtime.merges_frames();
            walks = walks || runtime.needs_native_frames(thread, pc);
            None::<()>
        });
        self.wants_registers.set(merges);
        match (walks, merges) {
            (_, false) => Plan::Walk,
            (true, true) => Plan::WalkAndMerge,
            (false, true) => Plan::Merge,
        }
    }

    /// Call it with each frame that the native walker visits.
    #[inline]
    pub fn note_registers(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        frame: Frame,
        at: &Registers,
    ) {
        if self.wants_registers.get() {
            let mut wants_more = false;
            self.runtimes.find_map(|runtime| {
                wants_more |= runtime.note_registers(thread, frame, at);
                None::<()>
            });
            self.wants_registers.set(wants_more);
        }
    }

    /// As [`softstep_unwind::Target::extent`].
    pub fn extent(
        &self,
        process: &dyn Process,
        module: &Module,
        file_address: u64,
    ) -> Option<Extent> {
        // The answer holds for the file, of which a runtime may have mapped a part again.
        self.runtimes.find_map(|runtime| {
            (runtime.module().key == module.key)
                .then(|| runtime.frame_extent(process, file_address))?
        })
    }

    /// As [`softstep_unwind::Target::switch_stack`].
    pub fn switch_stack(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        module: &Module,
        file_address: u64,
        at: &Registers,
    ) -> Result<(Registers, bool), End> {
        let caller = self.runtimes.with(module, |it| it.switch_stack(thread, file_address, at));
        caller.flatten().ok_or(End::Incomplete)
    }

    /// As [`softstep_unwind::Target::is_generated`].
    #[inline]
    pub fn is_generated(&self, thread: &ThreadContext<impl ProcessMemory>, address: u64) -> bool {
        self.runtimes.find_map(|it| it.owns_code(thread, address).then_some(())).is_some()
    }

    /// As [`softstep_unwind::Target::pass_generated`].
    pub fn pass_generated(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        at: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Option<Result<(), End>> {
        self.runtimes.find_map(|runtime| {
            let passed = match runtime.step(thread, at, is_interrupted, visit) {
                Step::NotMine => return None,
                Step::Passed => Ok(()),
                Step::Failed(end) => Err(end),
            };
            self.stepped_by.set(Some(runtime.module().key));
            self.has_failed_step.set(self.has_failed_step.get() || passed.is_err());
            Some(passed)
        })
    }

    /// Whether the walker has met a runtime's generated code.
    pub fn has_stepped(&self) -> bool {
        self.stepped_by.get().is_some()
    }

    /// Whether a runtime could not find its way through its generated code.
    pub fn has_failed_step(&self) -> bool {
        self.has_failed_step.get()
    }

    /// Revises why the native walk ended, given its first frame.
    ///
    /// A virtual machine's hand-written routines have no unwind information. A guess that has led
    /// from one through checked frames to the root was right. One in another library may have
    /// skipped frames.
    pub fn confirm(&self, end: End, leaf: Option<Frame>) -> End {
        let is_its_own =
            |(key, leaf)| !matches!(leaf, Frame::Native { module, .. } if module != key);
        let is_right =
            end == End::Guessed && self.stepped_by.get().zip(leaf).is_some_and(is_its_own);
        if is_right { End::Root } else { end }
    }

    /// Adds every interpreter's frames to the walker's, and says why the whole stack ends.
    #[inline]
    pub fn merge(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        stack: &mut MergedStack,
        mut end: End,
    ) -> End {
        self.runtimes.for_each(|runtime| end = stack.merge(end, |out| runtime.frames(thread, out)));
        end
    }

    /// Pushes what follows the root of the thread's stack: its task, if it has one, and its labels.
    /// True if it has none, but [may get one](TaskWriter::may_get_task).
    #[inline]
    pub fn add_task(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        stack: &[StackEntry],
        push: &mut dyn FnMut(Frame),
    ) -> bool {
        let mut out = TaskWriter::new(push);
        self.runtimes.for_each(|runtime| {
            if !out.has_task() {
                runtime.running_task(thread, stack, &mut out);
            }
        });
        out.may_get_task && !out.has_task()
    }

    /// The thread's name in a runtime, if one has a name for it.
    pub fn thread_name<'b>(
        &self,
        thread: &ThreadContext<impl ProcessMemory>,
        buffer: &'b mut [u8; MAX_THREAD_NAME_BYTES],
    ) -> Option<&'b [u8]> {
        let length = self.runtimes.find_map(|it| Some(it.thread_name(thread, buffer)?.len()))?;
        Some(&buffer[..length])
    }
}
