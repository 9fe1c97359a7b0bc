//! The program's own view of the signal that the agent borrows.
//!
//! The kernel always has the agent's handler for that signal, never blocks it for long, and always
//! has an alternate stack to deliver it on. What the program asked for instead is kept aside:
//! its [`action`], its [`mask`] and its [`stack`]. Some of the program's other signals pass through
//! the agent too: see [`redirect`].

pub mod action;
pub mod faults;
pub mod gvisor;
pub mod mask;
pub mod redirect;
pub mod restart;
pub mod stack;

use action::Action;
use libc::{c_int, siginfo_t};

use crate::clock::Clocks;
use crate::sys::signal::{self, Blocked};
use crate::thread::Thread;
use crate::x86_64::Context;

/// Its default action is to be ignored, so a stray tick kills nobody.
pub const TICK_SIGNAL: c_int = libc::SIGURG;
pub const TICK: u64 = signal::bit(TICK_SIGNAL);

/// Treats a signal that is the program's as the kernel would have. Returns the action whose handler
/// is to run.
#[inline(never)]
pub fn deliver(
    thread: Option<&Thread>,
    blocked: &Blocked,
    info: &siginfo_t,
    context: &mut Context,
) -> Option<Action> {
    let Some(thread) = thread.filter(|thread| thread.mask.hides_block(context.mask)) else {
        let action = action::enter_handler(context.mask);
        if action.is_none() {
            gvisor::make_good(thread, context);
        }
        return action;
    };
    if thread.is_caller() {
        thread.on_private_stack(blocked, |_| mask::park(thread, blocked));
    }
    context.mask |= TICK;
    signal::queue_again(info);
    None
}

/// A tick that is pending swallows a signal sent to the same thread, and Go never sends its
/// preemption signal twice. It ignores one that it did not ask for, so it gets every tick.
#[inline]
pub fn pass_tick_to_go(thread: &Thread, context: &Context) -> Option<Action> {
    match action::is_go() && !thread.mask.hides_block(context.mask) {
        true => action::enter_handler(context.mask),
        false => None,
    }
}

/// Drops the ticks of clocks that have just been stopped, which the program might else be handed.
pub fn discard_pending_ticks(thread: &Thread, _: &Blocked) {
    while signal::pending() & TICK != 0
        && let Some(info) = signal::take(TICK_SIGNAL)
    {
        if Clocks::recognise(Some(&thread.clocks), &info).is_none() {
            return signal::queue_again(&info);
        }
    }
}

/// The calling thread's state. A task that only borrows it, such as a `vfork` child, has no clock
/// and must change nothing here, so it gets the program's view made real instead, and `None`.
pub fn own_thread() -> Option<&'static Thread> {
    let thread = Thread::current()?;
    mask::lend_unless_caller(thread).then_some(thread)
}

/// What another program is to inherit, made real for as long as that program is being started.
pub struct Exposure {
    is_ignored: bool,
    blocked_in: Option<&'static Thread>,
}

/// Whether the calling thread goes on after the other program has started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Replaced,
    Continues,
}

impl Exposure {
    pub fn begin(caller: Caller) -> Self {
        let blocked_in = own_thread().filter(|thread| mask::expose(thread, caller));
        Self { is_ignored: action::expose_if_ignored(), blocked_in }
    }

    /// Not `Drop`: a cancelled thread unwinds through here, and that may run no destructor.
    pub fn end(self) {
        if self.is_ignored {
            action::reinstall();
        }
        if let Some(thread) = self.blocked_in {
            mask::conceal(thread);
        }
    }
}
