//! The frames of language runtimes in another process's stack.

pub mod jvm;
mod python;
mod ruby;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustc_hash::FxHashSet;
use softstep_runtimes::cpython::Interpreter;
use softstep_runtimes::{Memo, Names};
use softstep_spool::{End, Frame, Language, StackBuffer};
use softstep_unwind::{Module, Target};

use super::snapshot::Snapshot;
use super::window::Window;

/// Agents count their ids from 1, and never come near this.
static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 35);

/// A process, for the length of one walk.
pub trait Inspected: Target {
    /// The address of a symbol that a module exports.
    fn symbol(&self, module: &Module, name: &str) -> Option<u64>;
    /// Each copy of the agent in it.
    fn agents(&self) -> Vec<Module>;
    /// The kernel's copy of the stack, unless the thread is asleep.
    fn window(&self) -> Option<&Window<'_>>;
    /// The first snapshot of the thread's Python frames since that copy, if they can still be named.
    fn python_snapshot(&self, interpreter: &Arc<Interpreter>) -> Option<Arc<Snapshot>>;
}

/// The thread that is walked.
#[derive(Clone, Copy)]
pub struct Subject {
    /// Its id in its own PID namespace.
    pub tid: u32,
    /// The word that it sleeps on.
    pub futex: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct NativeFrame {
    pub frame: Frame,
    pub pc: u64,
    pub sp: u64,
}

/// How a stack with a runtime's frames ends, and whether its thread waits for that runtime's lock.
pub struct Woven {
    pub end: End,
    pub awaits_lock: bool,
    /// Whether its Python frames were copied only after the thread had had a chance to run on.
    pub is_late: bool,
}

impl Woven {
    pub fn new(end: End, awaits_lock: bool) -> Self {
        Self { end, awaits_lock, is_late: false }
    }
}

/// A function that the transcript has yet to hear of.
pub struct Definition {
    pub id: u64,
    pub language: Language,
    pub first_line: u32,
    pub text: Vec<u8>,
}

/// The functions that a walker has named, in all processes.
#[derive(Default)]
pub struct Functions {
    memo: Option<Box<Memo>>,
    pub new: Vec<Definition>,
}

impl Functions {
    fn with_names<T>(
        &mut self,
        language: Language,
        image: u64,
        work: impl FnOnce(&mut Names) -> T,
    ) -> T {
        let Self { memo, new } = self;
        let mut define = |text: &[u8], first_line| {
            let id = NEXT_ID.fetch_add(1, Relaxed);
            new.push(Definition { id, language, first_line, text: text.to_vec() });
            Some(id)
        };
        let memo = memo.get_or_insert_with(|| Box::new(Memo::new()));
        work(&mut Names { memo, space: softstep_runtimes::mix(0, image), define: &mut define })
    }
}

/// What is known of the runtimes in one image.
#[derive(Default)]
pub struct Runtimes {
    /// Tells its addresses from those of other images.
    image: u64,
    /// The keys of the modules that have been searched for one.
    met: FxHashSet<u64>,
    python: python::Python,
    pub ruby: ruby::Ruby,
}

impl Runtimes {
    pub fn new() -> Self {
        Self { image: NEXT_ID.fetch_add(1, Relaxed), ..Self::default() }
    }

    pub fn has_python(&self) -> bool {
        self.python.is_present()
    }

    /// Adds all of a thread's frames to `stack`, or with `None` adds nothing.
    pub fn weave(
        &mut self,
        process: &impl Inspected,
        subject: Subject,
        (native, end): (&[NativeFrame], End),
        functions: &mut Functions,
        stack: &mut StackBuffer,
    ) -> Option<Woven> {
        for NativeFrame { frame, pc, .. } in native {
            if let Frame::Native { module: key, .. } = *frame
                && self.met.insert(key)
                && let Some(module) = process.module(*pc)
            {
                self.python.meet(process, &module);
                self.ruby.meet(process, &module);
            }
        }
        if let Some(woven) = self.ruby.weave(process, subject.tid, (native, end), stack) {
            return Some(woven);
        }
        self.python.is_present().then(|| {
            functions.with_names(Language::Python, self.image, |names| {
                self.python.weave(process, subject, (native, end), names, stack)
            })
        })?
    }
}
