//! A tick of one of a thread's clocks.

use core::sync::atomic::Ordering::Relaxed;

use softstep_spool::{Limit, Measure};

use crate::arch::Context;
use crate::capture::{Origin, Sampler, Thread};
use crate::clock::Tick;
use crate::signals::{faults, gvisor, restart};
use crate::sys::signal::{self, Blocked};
use crate::{link, slots, sys};

/// Takes a sample if one is due, and undoes what the signal did to the program.
///
/// # Safety
/// Only the signal handler may call it, with its thread's state and its own context.
#[inline]
pub unsafe fn on_tick(thread: &Thread, blocked: &Blocked, tick: Tick, context: &mut Context) {
    thread.slot.is_in_handler.store(true, Relaxed);
    // SAFETY: ticks are blocked on the private stack, and the context is that of the interrupted code.
    unsafe {
        Sampler::run(thread, blocked, Measure::Time, |sampler| {
            faults::admit(context);
            thread.alternate_stack.take_back(context);
            sample(sampler, tick, context);
            restart::undo_wrong_restart(context);
        });
    }
    gvisor::undo_interruption(&thread.system_calls, &thread.clocks, context);
    thread.slot.is_in_handler.store(false, Relaxed);
}

/// # Safety
/// The context must be that of the signal which is being handled.
#[inline]
unsafe fn sample(sampler: &mut Sampler, tick: Tick, context: &Context) {
    let Some(spool) = link::spool() else { return };
    let (clocks, time_ns) = (&sampler.thread.clocks, sys::time::now_ns());
    let weight_ns = clocks.weigh(sampler.blocked, spool.control(), tick, context, time_ns);
    if weight_ns == 0 {
        return;
    }
    let mut throttle = clocks.throttle.get();
    if let Some(weight_ns) = throttle.admit(weight_ns) {
        let origin =
            Origin { registers: context.registers(), context: Some(context), leaf: None, time_ns };
        // SAFETY: the frame that a signal has interrupted is live.
        let began_ns = unsafe { sampler.capture(spool, &origin, Measure::Time, weight_ns) }.time_ns;
        throttle.spent(sys::time::now_ns().saturating_sub(began_ns));
    } else {
        link::emit_limit(Limit::Throttled);
    }
    clocks.throttle.set(throttle);
}

/// For a tick on a thread that has no state. If the watcher of unseen threads has prepared some, this
/// is its timer, and the thread installs that state and starts its clocks.
///
/// # Safety
/// Only the signal handler may call it.
#[inline(never)]
pub unsafe fn on_first_tick(blocked: &Blocked, context: &mut Context) {
    let Some(thread) = slots::has_unseen_threads().then(Thread::prepared_for_caller).flatten()
    else {
        return;
    };
    let begin = |_: &mut Sampler| {
        thread.install();
        // On return from the handler, the kernel installs the alternate stack that it finds here.
        if context.stack.ss_flags & libc::SS_DISABLE != 0 {
            context.stack = signal::alternate_stack().unwrap_or(context.stack);
        }
        thread.clocks.start(blocked);
        thread.follow_generation();
        if thread.started_unseen.get() {
            thread.clocks.add_time_so_far();
        }
    };
    // SAFETY: the state is the calling thread's, which has never been on its private stack.
    unsafe { Sampler::run(thread, blocked, Measure::Time, begin) };
    gvisor::undo_interruption(&thread.system_calls, &thread.clocks, context);
}
