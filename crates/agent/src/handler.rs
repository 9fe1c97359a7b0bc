//! The signal handler. The kernel enters it for every tick, and for those of the program's signals
//! that are [redirected](signals::redirect). It runs on whichever stack the kernel chose, which may
//! hold little more than the kernel's frame, so all real work is done on the private stack.

use core::sync::atomic::Ordering::Relaxed;

use libc::{c_int, siginfo_t};

use crate::clock::Clocks;
use crate::signals::action::{self, Action};
use crate::signals::{TICK_SIGNAL, faults, gvisor, redirect, stack};
use crate::sys::signal::Blocked;
use crate::thread::Thread;
use crate::x86_64::Context;
use crate::{late, sample, signals};

/// What is to run once the agent has dealt with a signal.
#[repr(C)]
#[derive(Default)]
pub struct Continuation {
    /// The program's handler, or 0 for none.
    handler: usize,
    /// How far the kernel's frame has been moved, for that handler to run on another stack.
    distance: isize,
}

/// Deals with a signal that the kernel has delivered.
pub extern "C" fn dispatch(signal: c_int, info: &siginfo_t, context: &mut Context) -> Continuation {
    let thread = Thread::current();
    if context.was_passed_on() {
        return Continuation { handler: chained(signal), distance: 0 };
    }
    let action = match signal {
        TICK_SIGNAL => on_tick_signal(thread, info, context),
        _ if faults::absorb(thread, signal, info, context) => None,
        _ => Some(redirect::action_of(signal)),
    };
    let Some(action) = action else { return Continuation::default() };
    context.note_passed_on();
    gvisor::note_handler(thread, context);
    let distance = thread.map_or(0, |thread| stack::move_frame(thread, action, context));
    Continuation { handler: action.handler, distance }
}

/// For a call by another handler. That was installed where no wrapper saw it, found the agent's in
/// its place, and passes its signals on, with any arguments. Returns the handler to call, or 0.
pub extern "C" fn chained(signal: c_int) -> usize {
    let action = match signal {
        // The signal is most likely a tick, if ticks have been going to that handler.
        TICK_SIGNAL if action::take_back() => return 0,
        TICK_SIGNAL => action::displaced(),
        _ => redirect::chained_action(signal),
    };
    if action.has_handler() { action.handler } else { 0 }
}

/// Returns the program's action, if its handler is to run.
#[inline]
fn on_tick_signal(
    thread: Option<&Thread>,
    info: &siginfo_t,
    context: &mut Context,
) -> Option<Action> {
    let blocked = Blocked::in_handler();
    let Some(tick) = Clocks::recognise(thread.map(|thread| &thread.clocks), info) else {
        return signals::deliver(thread, &blocked, info, context);
    };
    let Some(thread) = thread else {
        late::answer_knock(&blocked, context);
        gvisor::make_good(Thread::current(), context);
        return None;
    };
    let is_in_handler = &thread.slot().is_in_handler;
    is_in_handler.store(true, Relaxed);
    thread.on_private_stack(&blocked, |buffer| {
        faults::admit(context);
        stack::take_back(thread, context);
        sample::on_tick(thread, &blocked, tick, context, buffer);
        signals::restart::undo_if_not_ours_to_decide(context);
    });
    gvisor::make_good(Some(thread), context);
    is_in_handler.store(false, Relaxed);
    signals::pass_tick_to_go(thread, context)
}
