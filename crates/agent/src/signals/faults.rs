//! Keeps the agent's own faults from the program.
//!
//! Memory that was found readable can be unmapped by another thread before it is read, and the
//! spool's file can be truncated. So the signals for faults are [`redirect`]ed, and are not blocked
//! while the agent works.

use libc::{SA_RESETHAND, SIGBUS, SIGSEGV, c_int, siginfo_t};

use super::action::{self, Action};
use super::redirect::{self, Redirection, is_guarded};
use crate::arch::Context;
use crate::link;
use crate::slots::PrivateStack;
use crate::sys::signal::{self, FAULTS, bit};

const SIGNALS: [c_int; 2] = [SIGSEGV, SIGBUS];

/// Redirects those signals. The tick's action must be installed afterwards.
pub(super) fn guard() {
    signal::admit_faults(true);
    SIGNALS.into_iter().for_each(|signal| _ = redirect::begin(signal));
}

/// Gives the kernel the program's actions, for a sandbox in which no handler may return.
pub fn stop_guarding() {
    for signal in SIGNALS.into_iter().filter(|&signal| is_guarded(signal)) {
        if let Ok(real) = action::exchange_real(signal, None) {
            let _ =
                action::exchange_real(signal, Some(Redirection::of(signal).action_behind(real)));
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

/// Whether a fault during this tick would only end the attempt that it is in. The kernel is asked, since
/// an action can be replaced where no wrapper sees it.
#[inline(never)]
pub fn would_survive(stack: &PrivateStack, tick: &Context) -> bool {
    let is_own = |action: Action| action::is_agent_handler(action.handler);
    signal::admits_faults()
        && stack.holds(tick.frame_start())
        && action::exchange_real(SIGSEGV, None).is_ok_and(is_own)
}

/// Deals with a signal unless a handler of the program's is to, and says whether it did.
#[inline(never)]
pub fn absorb(
    stack: Option<&PrivateStack>,
    signal: c_int,
    info: &siginfo_t,
    context: &mut Context,
) -> bool {
    if !signal::is_fault(signal) {
        return false;
    }
    // A signal that a process has sent has no positive code.
    let is_fault = info.si_code > 0;
    let action = redirect::action_of(signal);
    if is_fault && recover(stack, signal, info, context) {
        if action.flags & SA_RESETHAND != 0 {
            let _ = action::exchange_real(signal, Some(redirect::prepare(signal, action)));
        }
    } else if signal::is_agent_mask(context.mask)
        && !(is_fault && stack.is_none_or(|stack| stack.slot().is_caller()))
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
        if action::exchange_real(signal, Some(Action::default())).is_err() {
            context.mask |= bit(signal);
        }
        signal::queue_to_thread(info);
    }
    true
}

/// Makes the agent go on after a fault, and says whether the fault was its own.
fn recover(
    stack: Option<&PrivateStack>,
    signal: c_int,
    info: &siginfo_t,
    context: &mut Context,
) -> bool {
    if stack.is_some_and(|stack| stack.has_overwritten_tick_frame(context)) {
        return false;
    }
    // SAFETY: the kernel gives an address with every fault.
    let address = unsafe { info.si_addr() } as usize;
    context.fail_checked_load()
        || signal == SIGBUS && link::replace_spool_at(address)
        || stack.is_some_and(|stack| stack.abandon_attempt_from(context))
}
