//! The signal handler. It runs on whichever alternate stack the thread has, which may hold little
//! more than the kernel's frame, so all real work is done on the private stack.

use core::sync::atomic::Ordering::Relaxed;

use libc::{c_int, siginfo_t};

use crate::clock::Clocks;
use crate::sys::signal::Blocked;
use crate::thread::Thread;
use crate::x86_64::Context;
use crate::{late, sample, signals};

/// Deals with a signal, and returns the program's handler if that is to run, or else 0.
pub extern "C" fn dispatch(_: c_int, info: &siginfo_t, context: &mut Context) -> usize {
    let blocked = Blocked::in_handler();
    let thread = Thread::current();
    let Some(tick) = Clocks::recognise(thread.map(|thread| &thread.clocks), info) else {
        return signals::deliver(thread, &blocked, info, context);
    };
    let Some(thread) = thread else {
        late::answer_knock(&blocked, context);
        return 0;
    };
    let is_in_handler = &thread.slot().is_in_handler;
    is_in_handler.store(true, Relaxed);
    thread.on_private_stack(&blocked, |stack| {
        sample::on_tick(thread, &blocked, tick, context, stack);
        signals::restart::undo_if_not_ours_to_decide(context);
    });
    is_in_handler.store(false, Relaxed);
    signals::pass_tick_to_go(thread, context)
}
