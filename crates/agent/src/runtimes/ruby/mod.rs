//! CRuby's frames.
//!
//! A thread only ever reads its own Ruby [`stack`]: at a tick, and for the observer as it gives up
//! the GVL. Frames get their [`names`] afterwards. `events::ruby` hooks into the interpreter.

pub mod api;
pub mod names;
pub mod note;
pub mod stack;

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use api::{Api, Callback, Value};
use note::Note;
use softstep_runtimes::ruby::{HALLMARK, UNKNOWN, Weaver};
use softstep_spool::{End, StackBuffer};

use super::Interrupted;
use crate::loader::Object;
use crate::sys;
use crate::walk::RULES;

/// Where a wrapped object has its data, and a thread its Ractor.
pub const DATA_OFFSET: u64 = 32;
pub const RACTOR_OFFSET: u64 = 24;

pub static VM: AtomicPtr<Vm> = AtomicPtr::new(core::ptr::null_mut());
pub static HAS_TRIED: AtomicBool = AtomicBool::new(false);

/// The interpreter, and what has been learnt about it.
pub struct Vm {
    pub api: Api,
    pub code: [u64; 2],
    /// How far below a thread's control block its execution context is named.
    pub context_distance: u64,
    pub main_ractor: u64,
    pub has_other_ractors: AtomicBool,
    /// Grows with each collection.
    pub collections: AtomicU64,
    /// The handle of the postponed job, from 3.3.
    pub job: Option<u32>,
    /// What that job runs.
    pub job_function: Callback,
    /// `:state`, `:marking` and `:sweeping`.
    pub collector_symbols: [Value; 3],
    pub attached_id: usize,
    pub names: &'static names::Names,
    pub notes: &'static note::Notes,
}

#[inline]
pub fn vm() -> Option<&'static Vm> {
    // SAFETY: it is null or points to memory that is never unmapped.
    unsafe { VM.load(Acquire).as_ref() }
}

/// Warns of an interpreter that starts without the call above.
#[cold]
pub fn on_module(object: &Object) {
    if HAS_TRIED.load(Relaxed) || object.entry.symbol(HALLMARK).is_none() {
        return;
    }
    if !object.is_permanent() {
        super::warn(&[b"a program loaded libruby while it ran, so its Ruby frames are missing; \
            link it to libruby, or add that to LD_PRELOAD"]);
    } else if object.entry.is_program() {
        super::warn(&[b"a Ruby was built without --enable-shared, so it has Ruby frames only \
            once it has required softstep; set RUBYOPT=\"-I$(softstep library stackprof) -rsoftstep\""]);
    }
}

impl Vm {
    /// Has the postponed job run at the thread's next check for interrupts.
    fn ask_for_job(&self) {
        let api = &self.api;
        // SAFETY: both are made for signal handlers.
        unsafe {
            match (self.job.zip(api.rb_postponed_job_trigger), api.rb_postponed_job_register_one) {
                (Some((job, trigger)), _) => trigger(job),
                (None, Some(register)) if api.version < [3, 3] => {
                    _ = register(0, self.job_function, 0)
                }
                _ => {}
            }
        }
    }
}

/// A tick's whole stack, if the thread is running Ruby.
pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    let (vm, registers) = (vm()?, interrupted.registers.clone());
    let context =
        stack::Context::current(vm, interrupted.slot, interrupted.own.stack, registers.sp())?;
    let note = Note::of(vm, interrupted.slot)?;
    let errno = sys::errno();
    context.capture(vm, note, true);
    if vm.names.has_pending() || note.lock() == UNKNOWN && vm.api.version >= [3, 2] {
        vm.ask_for_job();
    }
    sys::set_errno(errno);
    note.entries().next()?;

    let mut weaver =
        Weaver::new(context.innermost, vm.code, note.entries(), |frame| stack.push(frame));
    let end =
        softstep_unwind::walk_with_registers(interrupted.own, &RULES, registers, |frame, at| {
            weaver.push(frame, at.pc(), at.sp())
        });
    let mut root = note.root.get();
    let end = weaver.finish(end, &mut root);
    note.root.set(root);
    Some(end)
}
