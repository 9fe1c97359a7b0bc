//! PyPy: the stack of code ids that it keeps for each thread, and the names of those ids.
//!
//! PyPy tells names only to its built-in profiler. The agent's helper listens in that one's place,
//! keeps what it hears in a [`Directory`], and so serves readers inside the process and outside.

mod directory;
#[cfg(test)]
mod tests;

use core::cell::Cell;

pub use directory::{
    BUFFERS_BYTES, DIRECTORY_SYMBOL, Directory, KEPT_BYTES, KEPT_NAMES, NAME_HEAD_BYTES, NAME_TAG,
    place_of,
};
use directory::{COMPILED, INTERPRETED, UNREADABLE};
use softstep_spool::{End, Frame};
use softstep_unwind::{Memory, Module};

use crate::merge::{FrameSink, StackEntry};
use crate::names::Names;
use crate::process::{Process, ProcessMemory};
use crate::read::is_thread;
use crate::runtime::{Runtime, ThreadView, Unsupported, WaitObject, WalkError};

/// Every PyPy exports this.
pub const DETECT_SYMBOL: &str = "pypy_execute_source";

/// In the helper's answer, the address that comes with each entry for compiled code.
const MACHINE_CODE: u64 = 6;
/// An answer with this many entries may have run out of room.
const FULL_ANSWER: usize = 500;

/// The interpreter.
#[derive(Clone)]
pub struct PyPy;

/// What is kept for one thread.
#[derive(Default)]
pub struct PyPyThread {
    /// It never changes once the agent has filled it in.
    directory: Cell<Option<Directory>>,
    /// As the last walk from outside found it.
    pthread: Cell<u64>,
}

/// A thread that is running Python code.
struct Running<'a, M> {
    memory: &'a M,
    directory: Directory,
    pthread: u64,
    names: Names<'a>,
}

impl<'a, M: ProcessMemory> Running<'a, M> {
    #[inline]
    fn find(thread: &ThreadView<'a, PyPy, M>) -> Option<Self> {
        let ThreadView { memory, process, subject, state, .. } = *thread;
        let read = || Directory::read(memory, process.agent_word(DIRECTORY_SYMBOL)?);
        let directory = state.directory.get().or_else(read)?;
        let pthread = (subject.pthread)
            .or_else(|| Some(state.pthread.get()).filter(|&it| is_thread(memory, it, subject.tid)))
            .or_else(|| directory.pthread_of(memory, subject.tid))?;
        state.directory.set(Some(directory));
        state.pthread.set(pthread);
        let running = Self { memory, directory, pthread, names: thread.names() };
        let has_frames = running.entries().next().is_some();
        has_frames.then_some(running)
    }

    fn entries(&self) -> impl Iterator<Item = (u64, u64)> {
        self.directory.stack(self.memory, self.pthread)
    }

    /// PyPy knows no current line.
    fn push(&self, code: u64, out: &mut FrameSink) {
        match self.directory.function(self.memory, code, &self.names) {
            Some(function) => out.push(Frame::Runtime { function, line: 0, tier: None }),
            None => {
                out.push(self.names.unreadable());
                out.end = out.end.or(End::Unreadable);
            }
        }
    }

    /// Adds the frames that PyPy's own profiler has found, and says how many entries they cover.
    fn push_answer(&self, answer: &dyn Memory, out: &mut FrameSink) -> usize {
        let pairs = (0..).step_by(16).map_while(|at| answer.word(at).zip(answer.word(at + 8)));
        let (mut count, mut covered, mut callee) = (0, 0, (0, 0));
        for (kind, code) in pairs {
            // A function that began in the interpreter and went on compiled is there twice.
            if kind == COMPILED || kind == INTERPRETED && callee != (COMPILED, code) {
                self.push(code, out);
            }
            covered += usize::from(kind == INTERPRETED || kind == MACHINE_CODE);
            (count, callee) = (count + 1, (kind, code));
        }
        match count {
            0 => {}
            FULL_ANSWER.. => out.push(Frame::Gap),
            _ => covered = usize::MAX,
        }
        covered
    }
}

/// Keeps the native frames that PyPy has called, and hides the rest. Its own have no names, and
/// bear no relation to the Python ones.
fn pass_callees(key: u64, out: &mut FrameSink) {
    let is_own = |it: &StackEntry| it.is_in(key) || matches!(it.frame, Frame::Generated(_));
    let stack = out.stack();
    let first = stack.iter().position(is_own).unwrap_or(stack.len());
    out.move_to_index(first);
    match stack[first..].iter().position(StackEntry::is_runtime) {
        _ if first == stack.len() && first != 0 => out.end = out.end.or(End::Incomplete),
        None => out.end = End::Root,
        // Nothing says which of PyPy's frames have called that other language.
        Some(other) if stack[first + other..].iter().any(|it| it.is_in(key)) => out.mark_as_guess(),
        Some(_) => {}
    }
}

impl Runtime for PyPy {
    const LANGUAGE: &str = "Python";
    type ThreadState = PyPyThread;

    fn detect(
        module: &Module,
        _: &impl Memory,
        process: &dyn Process,
    ) -> Result<Option<Self>, Unsupported> {
        Ok(process.symbol(module, DETECT_SYMBOL).and(Some(Self)))
    }

    fn needs_native_frames(&self, thread: &ThreadView<Self, impl ProcessMemory>, pc: u64) -> bool {
        let is_elsewhere = || !thread.module.contains(pc) && thread.process.module_at(pc).is_some();
        Running::find(thread).is_none() || is_elsewhere()
    }

    fn frames(
        &self,
        thread: &ThreadView<Self, impl ProcessMemory>,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        let Some(running) = Running::find(thread) else { return Ok(()) };
        pass_callees(thread.module.key, out);
        // Only PyPy's own profiler can tell which functions lie behind compiled code.
        let mut covered = 0;
        if running.entries().any(|(kind, _)| kind == COMPILED) {
            let mut take = |answer: &dyn Memory| covered = running.push_answer(answer, out);
            thread.process.ask_helper(thread.module, &mut take);
        }
        for (kind, code) in running.entries().skip(covered) {
            match kind {
                INTERPRETED => running.push(code, out),
                COMPILED => out.end = out.end.or(End::Incomplete),
                UNREADABLE => out.end = out.end.or(End::Unreadable),
                _ => {}
            }
        }
        out.hide(0..out.stack().len());
        Ok(())
    }

    fn waits_for(&self, thread: &ThreadView<Self, impl ProcessMemory>) -> Option<WaitObject> {
        // Every other lock of PyPy's is on the heap.
        let (directory, futex) = (thread.state.directory.get()?, thread.subject.futex?);
        let is_static = (directory.start..directory.end).contains(&futex);
        is_static.then_some(WaitObject::interpreter_lock(None))
    }
}
