//! The interface that each language runtime implements.

use core::ops::Range;

use softstep_spool::{End, Frame, TaskWriter};
use softstep_unwind::{Extent, Memory, Module, Registers};

use crate::merge::{FrameSink, StackEntry};
use crate::names::Names;
use crate::process::{Process, ProcessMemory};
use crate::tasks::{TaskView, Tasks};

/// A thread's name is cut at this length in UTF-8, or at the character before.
pub const MAX_THREAD_NAME_BYTES: usize = 256;

/// A language runtime as it is loaded in one process. Only [`Self::detect`] is required.
///
/// An interpreter implements [`Self::frames`]. A runtime that generates code implements
/// [`Self::owns_code`] and [`Self::step`]. One whose compiled code is in a file, with tables of its
/// own, implements [`Self::frame_extent`] and [`Self::switch_stack`].
#[allow(unused_variables)] // the default bodies
pub trait Runtime: Sized + Clone {
    /// The language's name, as it is written in a sentence.
    const LANGUAGE: &str;

    /// Whether a walk reads memory that changes as the program runs on. A sample from outside must
    /// then be walked at once.
    const READS_CHANGING_MEMORY: bool = false;

    /// False for a runtime that has no [`Self::frames`], which saves a copy of each stack.
    const MERGES_FRAMES: bool = true;

    /// What is kept for each thread between walks. A walk may be abandoned at any point, so it is
    /// held in `Cell`s.
    type ThreadState: Default;

    /// The runtime in a module, if it holds one.
    fn detect(
        module: &Module,
        memory: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported>;

    /// Forgets what holds for only one walk.
    fn begin_walk(state: &Self::ThreadState) {}

    /// Is shown the native frames with their registers, leaf first, for an interpreter that keeps its
    /// place in those. True if it needs to see the next frame too.
    fn note_registers(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        frame: Frame,
        at: &Registers,
    ) -> bool {
        false
    }

    /// Puts the thread's frames in their places among the native ones, leaf first.
    fn frames(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        Ok(())
    }

    /// Whether [`Self::frames`] would show any native frame of a thread that is at this address.
    fn needs_native_frames(&self, thread: &ThreadView<Self, impl ProcessMemory>, pc: u64) -> bool {
        true
    }

    /// Whether an address is in code that the runtime has generated.
    fn owns_code(&self, thread: &ThreadView<Self, impl ProcessMemory>, address: u64) -> bool {
        false
    }

    /// Visits the frames of generated code from the one in `at` on, and leaves there the native
    /// frame that called them. `is_interrupted` is false where `at` holds a return address.
    fn step(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        at: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Step {
        Step::NotMine
    }

    /// The frame of code in the runtime's module that `.eh_frame` does not describe. The walker
    /// caches the answer by the file and the address.
    fn frame_extent(
        &self,
        module: &Module,
        process: &dyn Process,
        file_address: u64,
    ) -> Option<Extent> {
        None
    }

    /// The caller of a frame that is [`Extent::Switching`], and whether a signal interrupted it.
    fn switch_stack(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        file_address: u64,
        at: &Registers,
    ) -> Option<(Registers, bool)> {
        None
    }

    /// Writes the task that the thread is running or working for, with its labels and the tasks that
    /// await it. It is asked after a walk, whose frames are in `stack` if they have been merged.
    fn running_task(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        stack: &[StackEntry],
        out: &mut TaskWriter,
    ) {
    }

    /// For the tasks that are on no thread.
    fn tasks(&self) -> Option<&dyn Tasks> {
        None
    }

    /// The lock that a sleeping thread waits for, if the runtime knows. It is asked after a walk.
    fn waits_for(&self, thread: &ThreadView<Self, impl ProcessMemory>) -> Option<WaitObject> {
        None
    }

    /// Whether a thread that has been walked is in the queue for the interpreter's lock now. It is for
    /// a runtime that can put a sleeper there without waking it.
    fn queued(&self, state: &Self::ThreadState, memory: &impl Memory) -> Option<Queued> {
        None
    }

    /// The thread's name in the runtime, of which the kernel has 15 bytes at most.
    fn thread_name<'a>(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        buffer: &'a mut [u8; MAX_THREAD_NAME_BYTES],
    ) -> Option<&'a [u8]> {
        None
    }

    /// For samples from outside, where the frames are not on the thread's stack.
    fn heap_frames(&self) -> Option<&dyn HeapFrames> {
        None
    }

    /// For samples from outside: the stack that [`Self::switch_stack`] would lead to, for a thread
    /// that has these registers. `hint` is kept for the thread between calls, and is 0 at first.
    fn other_stack(
        &self,
        memory: &impl Memory,
        tid: u32,
        registers: &Registers,
        hint: &mut u64,
    ) -> Option<Range<u64>> {
        None
    }
}

/// How to copy the frames that an interpreter keeps apart from the thread's stack.
///
/// At a sample from outside the kernel copies only that stack. The recorder copies the rest just
/// afterwards, by passing these functions a memory that keeps all that is read.
pub trait HeapFrames {
    /// Whether a native frame is of the function that runs the interpreter's frames.
    fn is_evaluator(&self, frame: Frame) -> bool;

    /// Visits the frames of the thread that has this id, leaf first, and reads all that
    /// [`Runtime::frames`] will need of them. `hint` is an earlier result for the thread, or 0.
    /// The result is for [`Subject::hint`], and is `None` if the interpreter lacks the thread.
    fn calls(
        &self,
        memory: &dyn Memory,
        tid: u32,
        hint: u64,
        visit: &mut dyn FnMut(Call),
    ) -> Result<Option<u64>, WalkError>;

    /// A call's function and line, or `None` for one that the interpreter never shows.
    fn describe(
        &self,
        memory: &dyn Memory,
        call: Call,
        names: &Names,
    ) -> Result<Option<Frame>, WalkError>;

    /// The first and the last word that are read of a [`Call::code`].
    fn code_addresses(&self, code: u64) -> [u64; 2];

    /// The addresses of the strings that name it.
    fn name_addresses(&self, memory: &dyn Memory, code: u64) -> [Option<u64>; 2];

    /// A hash of its name, file and first line. `None` for code that must be read again each time.
    fn code_hash(&self, memory: &dyn Memory, code: u64) -> Option<u64>;

    /// The id of the thread that holds the interpreter's lock. Among many threads, that is the one to poll.
    fn lock_holder(&self, memory: &dyn Memory) -> Option<u32>;

    /// Whether the interpreter has one chain of frames, which [`Self::calls`] gives for any thread. A
    /// poll takes it for the first thread's.
    fn is_single_threaded(&self) -> bool {
        false
    }

    /// Writes the labels of those calls. [`Self::calls`] reads all that this needs.
    fn labels(&self, _memory: &dyn Memory, _out: &mut TaskWriter) {}
}

/// An interpreter's frame as it stands in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its address.
    pub frame: u64,
    /// The address of its code object.
    pub code: u64,
    /// Tells its present instruction from the others.
    pub position: u32,
}

/// The thread that is walked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject {
    /// Its id in its own PID namespace.
    pub tid: u32,
    /// Its `pthread_t`, if the walk runs on the thread itself.
    pub pthread: Option<u64>,
    /// The word that it sleeps on.
    pub futex: Option<u64>,
    /// What [`HeapFrames::calls`] returned, if the memory is the copy that was made then.
    pub hint: Option<u64>,
}

/// One thread as one runtime sees it, for the length of a walk.
pub struct ThreadView<'a, R: Runtime, M> {
    /// The process's memory.
    pub memory: &'a M,
    /// The rest of the process.
    pub process: &'a dyn Process,
    /// The module in which the runtime was found.
    pub module: &'a Module,
    /// Which thread it is.
    pub subject: Subject,
    /// What earlier walks have kept.
    pub state: &'a R::ThreadState,
}

impl<'a, R: Runtime, M> ThreadView<'a, R, M> {
    /// Gives the runtime's functions their ids.
    #[inline]
    pub fn names(&self) -> Names<'a> {
        Names::new(self.process, R::LANGUAGE)
    }

    /// The process, for code that also reads the tasks which are on no thread.
    pub(crate) fn task_view(&self) -> TaskView<'a>
    where
        M: Memory,
    {
        TaskView { changing: self.memory, memory: self.memory, process: self.process, pid: 0 }
    }
}

/// What came of [`Runtime::step`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The code is not this runtime's.
    NotMine,
    /// The registers are now those of the native caller.
    Passed,
    /// The walk ends here.
    Failed(End),
}

/// What a thread waits for. Threads are given by their ids in the process's own PID namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaitObject {
    /// What it is.
    pub kind: LockKind,
    /// The thread that holds it.
    pub holder: Option<u32>,
    /// Where in memory the name of its class is, with `/` between the parts.
    pub class: Option<Range<u64>>,
}

/// The kinds of lock that runtimes have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// The one that lets one thread at a time run the interpreter.
    Interpreter,
    /// The one that every object has.
    Monitor,
    /// An object of a class of locks.
    Other,
}

/// How a thread came into the queue for an interpreter's lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queued {
    /// When, on `CLOCK_MONOTONIC`; or `u64::MAX` if that is not known.
    pub since_ns: u64,
    /// The thread that put it there, if another did.
    pub waker: Option<u32>,
}

impl WaitObject {
    pub(crate) fn interpreter_lock(holder: Option<u32>) -> Self {
        Self { kind: LockKind::Interpreter, holder, class: None }
    }
}

/// Why a runtime's frames could not be read to their end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalkError {
    /// A pointer led to memory that cannot be read.
    Unreadable,
    /// A pointer led to an object of the wrong kind.
    WrongKind,
    /// The chain of frames seems to go round in circles.
    Endless,
    /// A function's name could not be read or stored.
    Unnamed,
}

/// Why a module that holds a runtime cannot be read, or not yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// What the user is told if it stays so: the consequence and the remedy.
    pub message: &'static str,
    /// When [`Runtime::detect`] may do better.
    pub retry: Retry,
}

/// When to try [`Runtime::detect`] again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// It would fail again.
    Never,
    /// At each of the next few samples.
    Soon,
    /// Once the word at this address is not 0.
    WhenSet(u64),
}
