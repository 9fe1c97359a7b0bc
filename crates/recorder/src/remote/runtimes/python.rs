//! Another process's Python frames. A sleeper's hold still, whoever has the GIL. Those of a running
//! thread are read a moment after its sample, which is as fair a time so long as it still runs.

use rustc_hash::FxHashMap;
use softstep_runtimes::Names;
use softstep_runtimes::cpython::{self, Interpreter};
use softstep_runtimes::pypy::{self, Directory};
use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::Module;

use super::{Inspected, NativeFrame, Subject, Woven};

/// Past this many, the threads are forgotten and found again, so those that have ended do not add up.
const MAX_THREADS: usize = 1 << 14;

#[derive(Default)]
pub struct Python {
    /// With the key of its module.
    cpython: Option<(u64, Interpreter)>,
    pypy: Option<Module>,
    directory: Option<Directory>,
    /// By thread id: CPython's state for it, or under PyPy its `pthread_t`.
    threads: FxHashMap<u32, u64>,
}

impl Python {
    pub fn meet(&mut self, process: &impl Inspected, module: &Module) {
        let symbol = |name: &str| process.symbol(module, name);
        if symbol(cpython::TELLTALE).is_some() {
            self.cpython =
                Interpreter::identify(process, module, symbol).map(|found| (module.key, found));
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
            return self.weave_pypy(process, subject, native, names, stack);
        };
        let (outside, inside) = native.split_at(first_in(*key, native)?);
        if subject.has_moved_on {
            outside.iter().for_each(|native| stack.push(native.frame));
            stack.push(names.unreadable());
            inside.iter().for_each(|native| stack.push(native.frame));
            return Some(Woven { end, awaits_lock: false });
        }
        let state = self.threads.entry(subject.tid).or_default();
        if !interpreter.is_in_use(process, *state, subject.tid) {
            *state = interpreter.state_of(process, subject.tid)?;
        }
        let end = interpreter.weave(process, *state, names, stack, |visit| {
            native.iter().for_each(|native| visit(native.frame, native.sp));
            end
        });
        let awaits_lock =
            subject.futex.is_some_and(|futex| interpreter.is_gil(process, *state, futex));
        Some(Woven { end, awaits_lock })
    }

    fn weave_pypy(
        &mut self,
        process: &impl Inspected,
        subject: Subject,
        native: &[NativeFrame],
        names: &mut Names,
        stack: &mut StackBuffer,
    ) -> Option<Woven> {
        let module = self.pypy?;
        if self.directory.is_none() {
            self.directory = process.agents().iter().find_map(|agent| {
                let address = process.word(process.symbol(agent, pypy::DIRECTORY_SYMBOL)?)?;
                Directory::read(process, address)
            });
        }
        let directory = self.directory?;
        let pthread = self.threads.entry(subject.tid).or_default();
        if !softstep_runtimes::is_thread(process, *pthread, subject.tid) {
            *pthread = directory.pthread_of(process, subject.tid)?;
        }
        let mut codes = directory
            .stack(process, *pthread)
            .filter(|&(kind, _)| kind == pypy::INTERPRETED)
            .peekable();
        codes.peek()?;
        let outside = &native[..first_in(module.key, native).unwrap_or(native.len())];
        let outside =
            outside.iter().take_while(|native| matches!(native.frame, Frame::Native { .. }));
        outside.for_each(|native| stack.push(native.frame));
        codes.for_each(|(_, code)| stack.push(directory.frame(process, code, names)));
        // Every other lock of PyPy's is on the heap.
        let is_static = |futex| (directory.start..directory.end).contains(&futex);
        Some(Woven { end: End::Root, awaits_lock: subject.futex.is_some_and(is_static) })
    }
}

fn first_in(key: u64, native: &[NativeFrame]) -> Option<usize> {
    native
        .iter()
        .position(|native| matches!(native.frame, Frame::Native { module, .. } if module == key))
}
