//! The signal handler. The kernel enters it for every tick, and for those of the program's signals
//! that are [redirected](redirect). It runs on whichever stack the kernel chose, which may hold little
//! more than the kernel's frame, so all real work is done on the private stack.

use libc::{c_int, siginfo_t};

use super::tick;
use crate::arch::{Context, signal_entry};
use crate::capture::Thread;
use crate::clock::Clocks;
use crate::signals::action::Action;
use crate::signals::{faults, gvisor, redirect, tick_action};
use crate::sys::signal::{self, Blocked, TICK, TICK_SIGNAL};

/// # Safety
/// Only the kernel may call it, or a handler that passes a signal on.
#[unsafe(naked)]
pub unsafe extern "C" fn entry() {
    signal_entry!(dispatch, chained, after_move)
}

/// What is to run once the agent has dealt with a signal.
#[repr(C)]
#[derive(Default)]
struct Continuation {
    /// The program's handler, or 0 for none.
    handler: usize,
    /// How far the kernel's frame has been moved, for that handler to run on another stack.
    distance: isize,
}

/// Deals with a signal that the kernel has delivered.
///
/// # Safety
/// Only [`entry`] may call it, with the kernel's arguments.
unsafe extern "C" fn dispatch(
    signal: c_int,
    info: &siginfo_t,
    context: &mut Context,
) -> Continuation {
    let thread = Thread::current();
    if context.was_passed_on() {
        return Continuation { handler: chained(signal), distance: 0 };
    }
    let action = match signal {
        // SAFETY: this is the handler.
        TICK_SIGNAL => unsafe { on_tick_signal(thread, info, context) },
        _ if faults::absorb(thread.map(|thread| &thread.private_stack), signal, info, context) => {
            None
        }
        _ => Some(redirect::action_of(signal)),
    };
    let Some(action) = action else { return Continuation::default() };
    context.note_passed_on();
    gvisor::note_handler(thread.map(|thread| &thread.system_calls), context);
    let distance = thread.map_or(0, |thread| thread.alternate_stack.move_frame(action, context));
    Continuation { handler: action.handler, distance }
}

/// For a call by another handler, which was installed where no wrapper saw it. That one found the
/// agent's handler in its place, and passes its signals on, perhaps with made-up arguments. Returns the
/// program's handler to call, or 0.
extern "C" fn chained(signal: c_int) -> usize {
    let action = match signal {
        // The signal is most likely a tick, if ticks have been going to that handler.
        TICK_SIGNAL if tick_action::take_back() => return 0,
        TICK_SIGNAL => tick_action::displaced(),
        _ => redirect::chained_action(signal),
    };
    if action.has_handler() { action.handler } else { 0 }
}

extern "C" fn after_move(_: c_int, _: usize, context: &Context) {
    Thread::current().inspect(|thread| thread.alternate_stack.after_move(context));
}

/// Returns the program's action, if its handler is to run.
///
/// # Safety
/// As for [`dispatch`].
#[inline]
unsafe fn on_tick_signal(
    thread: Option<&Thread>,
    info: &siginfo_t,
    context: &mut Context,
) -> Option<Action> {
    let tick = Clocks::recognise(thread.map(|thread| &thread.clocks), info);
    // SAFETY: this is the handler, whose action for this signal blocks all others but faults.
    let thread = unsafe {
        let blocked = Blocked::assume();
        let Some(tick) = tick else { return deliver_to_program(thread, &blocked, info, context) };
        let Some(thread) = thread else {
            tick::on_first_tick(&blocked, context);
            return None;
        };
        tick::on_tick(thread, &blocked, tick, context);
        thread
    };
    // A tick that is pending swallows a signal sent to the same thread, and Go never sends its
    // preemption signal twice. It ignores one that it did not ask for, so it gets every tick.
    let is_for_go = tick_action::is_go() && !thread.mask.hides_block(context.mask);
    is_for_go.then(|| tick_action::enter_handler(context.mask))?
}

/// Treats a signal that has the tick's number, but is the program's, as the kernel would have.
/// Returns the action whose handler is to run.
///
/// # Safety
/// As for [`dispatch`].
#[inline(never)]
unsafe fn deliver_to_program(
    thread: Option<&Thread>,
    blocked: &Blocked,
    info: &siginfo_t,
    context: &mut Context,
) -> Option<Action> {
    let Some(thread) = thread.filter(|thread| thread.mask.hides_block(context.mask)) else {
        let action = tick_action::enter_handler(context.mask);
        if let Some(thread) = thread.filter(|_| action.is_none()) {
            gvisor::undo_interruption(&thread.system_calls, &thread.clocks, context);
        }
        return action;
    };
    // The program believes the signal blocked, so it has to wait behind a real block.
    if thread.slot.is_caller() {
        // SAFETY: the state is the caller's, and this signal is blocked on the private stack.
        unsafe { thread.private_stack.run(|| thread.mask.park(&thread.clocks, blocked)) };
    }
    context.mask |= TICK;
    signal::queue_again(info);
    None
}
