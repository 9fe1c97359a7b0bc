//! The frames of language runtimes, woven into a sample's native stack.
//!
//! A runtime is found when a walk first meets its file, so a process that has none pays one load
//! for each sample, and one that loads an interpreter late needs no hook in `dlopen`.

pub mod go;
pub mod jvm;
pub mod python;
pub mod ruby;

use core::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};

use softstep_spool::{End, Frame, Language, Record, StackBuffer};

use crate::loader::Object;
use crate::process;
use crate::sample::{OwnThread, RULES};
use crate::thread::Thread;
use crate::x86_64::Context;

static IS_ANY_PRESENT: AtomicBool = AtomicBool::new(false);

/// The thread that a tick has interrupted.
pub struct Interrupted<'a> {
    pub thread: &'a Thread,
    pub context: &'a Context,
    pub own: &'a OwnThread<'a>,
}

impl Interrupted<'_> {
    /// Passes each native frame and its stack pointer to `visit`, leaf first.
    pub fn walk_native(&self, mut visit: impl FnMut(Frame, u64)) -> End {
        softstep_unwind::walk_with_registers(
            self.own,
            &RULES,
            self.context.registers(),
            |frame, at| visit(frame, at.sp()),
        )
    }
}

#[inline]
pub fn is_any_present() -> bool {
    IS_ANY_PRESENT.load(Acquire)
}

/// From now on samples come to [`walk`].
pub fn note_presence() {
    IS_ANY_PRESENT.store(true, Release);
}

/// Each thread's walks call this, in the handler, for every file that they have not met lately.
#[cold]
pub fn meet(object: &Object, key: u64) {
    jvm::meet(object);
    python::meet(object, key);
    ruby::meet(object);
}

/// Fills an empty `stack` with all of the thread's frames. With `None` it is still empty, and the
/// next runtime, or else the plain walker, has its turn.
#[inline(never)]
pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    jvm::walk(interrupted, stack)
        .or_else(|| python::walk(interrupted, stack))
        .or_else(|| ruby::walk(interrupted, stack))
}

/// Gives a function a new id, and tells the recorder its name.
fn name_function(language: Language, first_line: u32, text: &[u8]) -> Option<u64> {
    let function = process::control()?.new_id();
    let record = Record::Function { function, language, first_line };
    process::emit_with(record, [text].into_iter()).then_some(function)
}

/// Warns the user, with a sentence in parts.
pub fn warn(parts: &[&[u8]]) {
    process::emit_with(Record::Notice { warning: true }, parts.iter().copied());
}
