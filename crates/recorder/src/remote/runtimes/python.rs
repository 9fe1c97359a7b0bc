//! Another process's Python frames. A sleeper's hold still, whoever has the GIL. Those of a running
//! thread come from a [`Snapshot`], and are joined to its native frames only if it has not moved.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use softstep_runtimes::cpython::{self, Interpreter};
use softstep_runtimes::pypy::{self, Directory};
use softstep_runtimes::{Names, is_thread};
use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::{Memory, Module};

use super::{Inspected, NativeFrame, Subject, Woven};
use crate::remote::snapshot::{PythonFrames, Snapshot};
use crate::remote::window::Window;

/// Past this many, the threads are forgotten and found again, so those that have ended do not add up.
const MAX_THREADS: usize = 1 << 14;
/// The call that a Python frame has made is still the same one if this many of its native frames
/// are unchanged. The first few are alike for every call, but hold its registers and arguments.
const TELLING_FRAMES: usize = 4;

/// A snapshot, and for the names of its functions the process as it is now.
struct Backed<'a, M>(&'a Snapshot, &'a M);

impl<M: Memory> Memory for Backed<'_, M> {
    fn word(&self, address: u64) -> Option<u64> {
        self.0.word(address).or_else(|| self.1.word(address))
    }
}

#[derive(Default)]
pub struct Python {
    /// With the key of its module.
    cpython: Option<(u64, Arc<Interpreter>)>,
    pypy: Option<Module>,
    directory: Option<Directory>,
    /// By thread id: CPython's state for it, or under PyPy its `pthread_t`.
    threads: FxHashMap<u32, u64>,
}

impl Python {
    pub fn meet(&mut self, process: &impl Inspected, module: &Module) {
        let symbol = |name: &str| process.symbol(module, name);
        if symbol(cpython::TELLTALE).is_some() {
            self.cpython = Interpreter::identify(process, module, symbol)
                .map(|found| (module.key, Arc::new(found)));
        } else if symbol(pypy::TELLTALE).is_some() {
            self.pypy = Some(*module);
        }
    }

    pub fn is_present(&self) -> bool {
        self.cpython.is_some() || self.pypy.is_some()
    }

    pub fn weave(
        &mut self,
        process: &impl Inspected,
        subject: Subject,
        (native, end): (&[NativeFrame], End),
        names: &mut Names,
        stack: &mut StackBuffer,
    ) -> Option<Woven> {
        if self.threads.len() > MAX_THREADS {
            self.threads.clear();
        }
        let Some((key, interpreter)) = &self.cpython else {
            return self.weave_pypy(process, subject, (native, end), names, stack);
        };
        first_in(*key, native)?;
        if let Some(window) = process.window() {
            let snapshot = process.python_snapshot(interpreter);
            let copies = (window, snapshot.as_deref());
            let end = weave_sampled(process, interpreter, copies, (native, end), names, stack)?;
            let is_late = snapshot.is_some_and(|it| !it.is_prompt(window.moment.time_ns));
            return Some(Woven { is_late, ..Woven::new(end, false) });
        }
        let known = self.threads.entry(subject.tid).or_default();
        let states =
            interpreter.states_of(process, *known, |it| is_thread(process, it, subject.tid))?;
        *known = states.innermost();
        let end = interpreter.weave(process, &states, names, stack, replay(native, end));
        let awaits_lock =
            subject.futex.is_some_and(|futex| interpreter.is_gil(process, *known, futex));
        Some(Woven::new(end, awaits_lock))
    }

    fn weave_pypy(
        &mut self,
        process: &impl Inspected,
        subject: Subject,
        (native, end): (&[NativeFrame], End),
        names: &mut Names,
        stack: &mut StackBuffer,
    ) -> Option<Woven> {
        // No snapshot holds its frames, so a running thread has native ones only.
        let module = self.pypy.filter(|_| process.window().is_none())?;
        if self.directory.is_none() {
            self.directory = process.agents().iter().find_map(|agent| {
                let address = process.word(process.symbol(agent, pypy::DIRECTORY_SYMBOL)?)?;
                Directory::read(process, address)
            });
        }
        let directory = self.directory?;
        let pthread = self.threads.entry(subject.tid).or_default();
        if !is_thread(process, *pthread, subject.tid) {
            *pthread = directory.pthread_of(process, subject.tid)?;
        }
        let mut entries = directory.stack(process, *pthread).peekable();
        entries.peek()?;
        let mut callees = pypy::Callees::new(Some(module.key));
        native.iter().for_each(|native| callees.add(native.frame, stack));
        let end = callees.end(end).or(directory.push_entries(process, entries, names, stack));
        // Every other lock of PyPy's is on the heap.
        let is_static = |futex| (directory.start..directory.end).contains(&futex);
        Some(Woven::new(end, subject.futex.is_some_and(is_static)))
    }
}

fn replay(native: &[NativeFrame], end: End) -> impl Fn(&mut dyn FnMut(Frame, u64)) -> End {
    move |visit| {
        native.iter().for_each(|native| visit(native.frame, native.sp));
        end
    }
}

/// `None` if the thread was running no Python code.
fn weave_sampled(
    process: &impl Inspected,
    interpreter: &Interpreter,
    (window, snapshot): (&Window, Option<&Snapshot>),
    (native, end): (&[NativeFrame], End),
    names: &mut Names,
    stack: &mut StackBuffer,
) -> Option<End> {
    let evaluator = native.iter().position(|native| interpreter.is_evaluator(native.frame));
    if let Some(snapshot) = snapshot
        && let Some(frames) = &snapshot.python
    {
        let memory = Backed(snapshot, process);
        let callee = evaluator.map_or(0, |index| index.saturating_sub(TELLING_FRAMES));
        if let PythonFrames::All(states) = frames
            && window.is_same_in(snapshot, native[callee].sp..native.last()?.sp)
        {
            return Some(interpreter.weave(&memory, states, names, stack, replay(native, end)));
        }
        // Any moment at which it still runs is as fair as that of the sample, but a sleep is not.
        if evaluator.is_some() && !snapshot.was_asleep {
            // The kernel's frames are of the sample's moment too.
            stack.clear();
            return Some(match frames {
                PythonFrames::All(states) => {
                    interpreter.weave(&memory, states, names, stack, replay(&[], End::Late))
                }
                PythonFrames::Outer(outer) => {
                    stack.push(names.unreadable());
                    let push = |&frame: &u64| interpreter.push_frame(&memory, frame, names, stack);
                    outer.iter().try_for_each(push).map_or(End::Unreadable, |()| End::Late)
                }
            });
        }
    }
    let (callees, callers) = native.split_at(evaluator?);
    callees.iter().for_each(|native| stack.push(native.frame));
    stack.push(names.unreadable());
    callers.iter().for_each(|native| stack.push(native.frame));
    Some(End::Unreadable)
}

fn first_in(key: u64, native: &[NativeFrame]) -> Option<usize> {
    native
        .iter()
        .position(|native| matches!(native.frame, Frame::Native { module, .. } if module == key))
}
