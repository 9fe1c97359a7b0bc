//! The calls that create and name threads.

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicU32;

use libc::{pthread_attr_t, pthread_t};

use super::{interpose, next};
use crate::signals::{Caller, mask};
use crate::sys::signal::Blocked;
use crate::thread::{self, StackExtent, Start, Thread};
use crate::x86_64::{self, PAGE_BYTES};
use crate::{process, signals, sys};

/// It returns a pointer, or for a C11 thread an `int`, which the same register carries.
type Routine = unsafe extern "C" fn(usize) -> usize;

/// # Safety
/// `attributes` must be null or initialised.
unsafe fn stack_bytes(attributes: *const pthread_attr_t) -> usize {
    let mut bytes = 0;
    // SAFETY: libc's own functions. Fresh attributes hold the default size and own no memory.
    unsafe {
        let mut defaults: pthread_attr_t = core::mem::zeroed();
        if attributes.is_null() {
            next!(pthread_attr_init: fn(*mut pthread_attr_t) -> c_int)(&raw mut defaults);
        }
        let attributes = if attributes.is_null() { &raw const defaults } else { attributes };
        next!(pthread_attr_getstacksize: fn(*const pthread_attr_t, *mut usize) -> c_int)(
            attributes,
            &raw mut bytes,
        );
    }
    bytes
}

/// Tries again where the agent's own brief tasks may have taken the last place under a limit.
fn despite_helpers(create: impl Fn() -> c_int) -> c_int {
    const TRIES: usize = 20;
    const PAUSE_NS: u64 = 5_000_000;
    let mut status = create();
    for _ in 1..TRIES {
        if status != libc::EAGAIN || !sys::file::has_helper() {
            break;
        }
        sys::time::sleep_on(&AtomicU32::new(0), 0, PAUSE_NS);
        status = create();
    }
    status
}

/// Creates a thread through `real`, which returns 0 if it did.
///
/// # Safety
/// As for `pthread_create`.
unsafe fn create(
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: usize,
    real: impl Fn(Routine, usize) -> c_int,
) -> c_int {
    let real = |routine, argument| despite_helpers(|| real(routine, argument));
    let is_sampled = signals::action::is_taken_over() && process::is_caller();
    if is_sampled {
        sys::filters::look();
    }
    let Some(new) = is_sampled.then(thread::claim).flatten() else {
        return real(routine, argument);
    };
    new.start.set(Start {
        routine: routine as usize,
        argument,
        // SAFETY: as the caller promises.
        stack_bytes: unsafe { stack_bytes(attributes) },
    });
    let creator = Thread::current().inspect(|creator| new.mask.inherit(&creator.mask));
    // Until the new thread has its state, only a real block keeps the program's handler off it.
    let exposed = creator.filter(|creator| {
        signals::action::current().has_handler() && mask::expose(creator, Caller::Continues)
    });
    let status = real(run, core::ptr::from_ref(new) as usize);
    exposed.inspect(|creator| mask::conceal(creator));
    if status != 0 {
        // SAFETY: no thread was given it.
        unsafe { new.release() };
    }
    status
}

/// # Safety
/// `state` must be the address of the [`Thread`] that `create` made for this thread.
unsafe extern "C" fn run(state: usize) -> usize {
    // SAFETY: as the caller promises; the routine is the one that `create` was given.
    unsafe {
        let thread = &*(state as *const Thread);
        let Start { routine, argument, stack_bytes } = thread.start.get();
        begin(thread, stack_bytes as u64, x86_64::stack_pointer());
        core::mem::transmute::<usize, Routine>(routine)(argument)
    }
}

#[inline(never)]
fn begin(thread: &'static Thread, stack_bytes: u64, first: u64) {
    let page = PAGE_BYTES as u64;
    // The control block is at the top of the stack's memory, unless musl was handed a small stack.
    let top = Some(x86_64::thread_pointer()).filter(|top| top.wrapping_sub(first) < stack_bytes);
    let high = top.unwrap_or(first.next_multiple_of(page));
    let low = top.map_or(high, |top| top.saturating_sub(stack_bytes) + page);
    match Blocked::all() {
        Some(mut blocked) => thread.begin(&mut blocked, StackExtent { low, high, first }),
        None => {
            process::emit_limit(softstep_spool::Limit::ThreadWithoutClock);
            // SAFETY: the state was never installed, and `run` has copied what it needs.
            unsafe { thread.release() };
        }
    }
}

interpose! {
    fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: usize) -> c_int =
        |real| create(attributes, routine, argument, |routine, argument| real(id, attributes, routine, argument));

    fn thrd_create(id: *mut pthread_t, routine: Routine, argument: usize) -> c_int =
        |real| create(core::ptr::null(), routine, argument, |routine, argument| real(id, routine, argument));

    fn pthread_setname_np(id: pthread_t, name: *const c_char) -> c_int = |real| {
        let status = real(id, name);
        thread::note_renaming();
        status
    };
}
