//! Keeps the agent's own faults from the program.
//!
//! Memory that was found readable can be unmapped by another thread before it is read, and the
//! spool's file can be truncated. So the signals for faults are [`redirect`]ed, and are not blocked
//! while the agent works.

use libc::{SA_RESETHAND, SIGBUS, SIGSEGV, c_int, siginfo_t};

use super::action::{self, Action};
use super::redirect;
use crate::process;
use crate::sys::signal::{self, FAULTS, bit};
use crate::thread::Thread;
use crate::x86_64::Context;

const SIGNALS: [c_int; 2] = [SIGSEGV, SIGBUS];

pub fn is_fault_signal(signal: c_int) -> bool {
    SIGNALS.contains(&signal)
}

pub fn is_guarded(signal: c_int) -> bool {
    is_fault_signal(signal) && signal::admits_faults()
}

/// Redirects those signals. The tick's action must be installed afterwards.
pub fn guard() {
    signal::admit_faults(true);
    SIGNALS.into_iter().for_each(|signal| _ = redirect::begin(signal));
}

/// Gives the kernel the program's actions, for a sandbox in which no handler may return.
pub fn stop_guarding() {
    for signal in SIGNALS.into_iter().filter(|&signal| is_guarded(signal)) {
        if let Some(real) = action::exchange_real(signal, None) {
            action::exchange_real(signal, Some(redirect::Disguise::of(signal).action_behind(real)));
        }
    }
    signal::admit_faults(false);
}

/// Lets faults in during a tick that has interrupted code which blocks them.
#[inline]
pub fn admit(context: &Context) {
    if context.mask & FAULTS != 0 && signal::admits_faults() {
        let _ = signal::set_mask(signal::agent_mask());
    }
}

/// Deals with a signal unless a handler of the program's is to, and says whether it did.
#[inline(never)]
pub fn absorb(
    thread: Option<&Thread>,
    signal: c_int,
    info: &siginfo_t,
    context: &mut Context,
) -> bool {
    if !is_fault_signal(signal) {
        return false;
    }
    // A signal that a process has sent has no positive code.
    let is_fault = info.si_code > 0;
    let action = redirect::action_of(signal);
    if is_fault && recover(thread, signal, info, context) {
        if action.flags & SA_RESETHAND != 0 {
            action::exchange_real(signal, Some(redirect::prepare(signal, action)));
        }
    } else if signal::is_agent_mask(context.mask)
        && !(is_fault && thread.is_none_or(Thread::is_caller))
    {
        // As if it had been blocked: one that was sent waits, and a fault in a task of the agent's
        // comes again and is fatal.
        context.mask |= bit(signal);
        if !is_fault {
            signal::queue_again(info);
        }
    } else if action.has_handler() {
        return false;
    } else {
        // It comes again once this handler has returned, so a core shows the program's own state.
        if action::exchange_real(signal, Some(Action::default())).is_none() {
            context.mask |= bit(signal);
        }
        signal::queue_to_thread(info);
    }
    true
}

fn recover(
    thread: Option<&Thread>,
    signal: c_int,
    info: &siginfo_t,
    context: &mut Context,
) -> bool {
    // On another alternate stack this frame has taken the place of the tick's.
    if thread.is_some_and(|thread| thread.has_left_tick_frame_exposed(context)) {
        return false;
    }
    // SAFETY: the kernel gives an address with every fault.
    let address = unsafe { info.si_addr() } as usize;
    context.fail_checked_load()
        || signal == SIGBUS && process::replace_spool_at(address)
        || thread.is_some_and(|thread| thread.abandon_attempt_from(context))
}
