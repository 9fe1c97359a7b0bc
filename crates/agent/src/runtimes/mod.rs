//! The frames of language runtimes, woven into a sample's native stack.
//!
//! A runtime is found when a walk first meets its file, so a process that has none pays one load
//! for each sample, and one that loads an interpreter late needs no hook in `dlopen`.

pub mod jvm;
pub mod python;
pub mod ruby;

use core::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};

use softstep_spool::{End, Frame, Language, Record, StackBuffer};
use softstep_unwind::Registers;

use crate::arch::Context;
use crate::link;
use crate::loader::Object;
use crate::slots::{Slot, ThreadName};
use crate::walk::{OwnThread, RULES};

static IS_ANY_PRESENT: AtomicBool = AtomicBool::new(false);

/// What the runtimes keep for each thread.
#[derive(Default)]
pub struct ThreadState {
    pub python: python::ThreadNotes,
}

/// The calling thread, while a sample of it is taken.
pub struct Interrupted<'a> {
    pub slot: &'a Slot,
    pub name: &'a ThreadName,
    pub state: &'a ThreadState,
    /// Where the walk starts.
    pub registers: &'a Registers,
    /// The frame of the signal that caused the sample, if one did.
    pub context: Option<&'a Context>,
    pub own: &'a OwnThread<'a>,
}

impl Interrupted<'_> {
    /// Passes each native frame and its stack pointer to `visit`, leaf first.
    pub fn walk_native(&self, mut visit: impl FnMut(Frame, u64)) -> End {
        softstep_unwind::walk_with_registers(
            self.own,
            &RULES,
            self.registers.clone(),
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
pub fn on_module(object: &Object, key: u64) {
    jvm::on_module(object);
    python::on_module(object, key);
    ruby::on_module(object);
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
    let function = link::control()?.new_id();
    let record = Record::Function { function, language, first_line };
    link::emit_with(record, &[text]).then_some(function)
}

/// Warns the user, with a sentence in parts.
pub fn warn(parts: &[&[u8]]) {
    link::emit_with(Record::Notice { warning: true }, parts);
}
