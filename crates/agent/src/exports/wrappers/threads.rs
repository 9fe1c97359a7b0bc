//! The calls that create and name threads.

use core::ffi::{c_char, c_int};
use core::sync::atomic::AtomicU32;

use libc::{pthread_attr_t, pthread_t};
use softstep_arch::thread::stack_allocation;

use super::interpose;
use crate::capture::{Start, Thread};
use crate::lifecycle::threads;
use crate::loader::next;
use crate::signals::mask::Caller;
use crate::signals::tick_action;
use crate::slots::StackExtent;
use crate::sys::signal::Blocked;
use crate::sys::{self, gate};
use crate::{arch, link};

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
    let is_sampled = tick_action::is_taken_over() && link::is_caller();
    if is_sampled {
        gate::check_for_filter();
    }
    let Some(new) = is_sampled.then(Thread::claim).and_then(Result::ok) else {
        return real(routine, argument);
    };
    new.start.set(Start {
        routine: routine as usize,
        argument,
        // SAFETY: as the caller promises.
        stack_bytes: unsafe { stack_bytes(attributes) },
        creator: Thread::current().and_then(Thread::id_if_observed),
    });
    let creator = Thread::current().inspect(|creator| new.mask.inherit(&creator.mask));
    // Until the new thread has its state, only a real block keeps the program's handler off it.
    let exposed = creator.filter(|creator| {
        tick_action::current().has_handler()
            && creator.mask.expose(&creator.clocks, Caller::Continues)
    });
    let status = real(run, core::ptr::from_ref(new) as usize);
    exposed.inspect(|creator| creator.mask.conceal(&creator.clocks));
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
        let Start { routine, argument, stack_bytes, .. } = thread.start.get();
        begin(thread, stack_bytes as u64, arch::stack_pointer());
        core::mem::transmute::<usize, Routine>(routine)(argument)
    }
}

#[inline(never)]
fn begin(thread: &'static Thread, stack_bytes: u64, first: u64) {
    let page = softstep_arch::page::bytes() as u64;
    // musl puts the control block elsewhere if it was handed a small stack. Nothing is known then.
    let memory = Some(stack_allocation(arch::thread_pointer(), stack_bytes))
        .filter(|it| it.contains(&first));
    let high = memory.as_ref().map_or(first.next_multiple_of(page), |memory| memory.end);
    let low = memory.map_or(high, |memory| memory.start + page);
    match Blocked::all() {
        Some(mut blocked) => threads::begin(thread, &mut blocked, StackExtent { low, high, first }),
        None => {
            link::emit_limit(softstep_spool::Limit::ThreadWithoutClock);
            // SAFETY: the state was never installed, and `run` has copied what it needs.
            unsafe { thread.release() };
        }
    }
}

interpose! {
    fn pthread_create(
        id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: usize,
    ) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for a routine that goes on to its own.
        unsafe {
            create(attributes, routine, argument, |routine, argument| real(id, attributes, routine, argument))
        }
    };

    fn thrd_create(id: *mut pthread_t, routine: Routine, argument: usize) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for a routine that goes on to its own.
        unsafe { create(core::ptr::null(), routine, argument, |routine, argument| real(id, routine, argument)) }
    };

    fn pthread_setname_np(id: pthread_t, name: *const c_char) -> c_int = |forward, _| {
        let status = forward();
        threads::note_renaming();
        status
    };
}
