//! The calls that set or show a signal's action, the mask and the alternate stack.

use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_BLOCK, SIG_IGN, SIG_UNBLOCK};
use libc::{c_int, sighandler_t, sigset_t, stack_t};

use super::interpose;
use crate::capture::Thread;
use crate::signals::action::Action;
use crate::signals::redirect::{self, Redirection, after_inner_call};
use crate::signals::tick_action;
use crate::sys;
use crate::sys::signal::{self, TICK, TICK_SIGNAL};

const SIG_HOLD: sighandler_t = 2;

type SetAction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// # Safety
/// As for `sigaction`.
unsafe fn set_action(
    real: SetAction,
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: libc too reads and writes through these pointers without the kernel's help.
    unsafe {
        let action = new.as_ref().map(Action::from_libc);
        if signal == TICK_SIGNAL
            && let Some(before) = tick_action::exchange(action)
        {
            if !old.is_null() {
                old.write(before.to_libc());
            }
            return 0;
        }
        let redirection = Redirection::of(signal);
        let prepared = action.map(|action| redirect::prepare(signal, action).to_libc());
        let status = real(signal, prepared.as_ref().map_or(new, core::ptr::from_ref), old);
        if let Some(old) = old.as_mut().filter(|_| status == 0) {
            let Action { handler, flags, mask } = redirection.action_behind(Action::from_libc(old));
            (old.sa_sigaction, old.sa_flags, old.sa_mask) = (handler, flags, signal::to_set(mask));
        }
        status
    }
}

/// Sets the tick signal's handler as one of the `signal` family would, and returns the one before.
/// `None` leaves the call to libc.
fn set_handler(signal: c_int, handler: sighandler_t, flags: c_int) -> Option<sighandler_t> {
    if signal != TICK_SIGNAL || handler == libc::SIG_ERR {
        return None;
    }
    let mask = if flags & SA_RESTART != 0 { TICK } else { 0 };
    tick_action::exchange(Some(Action { handler, flags, mask })).map(|before| before.handler)
}

/// libc also passes a flag that has long meant nothing. Linux drops it, and gVisor shows it.
fn system_v_flags() -> c_int {
    const SA_INTERRUPT: c_int = 0x2000_0000;
    SA_RESETHAND | SA_NODEFER | if sys::is_gvisor() { SA_INTERRUPT } else { 0 }
}

/// Does what one of the `signal` family does, with `forward` as libc's own.
fn install(
    signal: c_int,
    handler: sighandler_t,
    flags: c_int,
    forward: impl FnOnce() -> sighandler_t,
) -> sighandler_t {
    set_handler(signal, handler, flags).unwrap_or_else(|| after_inner_call(signal, forward))
}

/// Changes the program's mask, and gives the one before. `None` leaves the call to libc.
fn change_mask(how: c_int, set: Option<u64>) -> Option<u64> {
    Thread::current().and_then(|thread| thread.mask.change(&thread.clocks, how, set))
}

/// # Safety
/// As for `sigprocmask`.
unsafe fn set_mask(
    how: c_int,
    new: *const sigset_t,
    old: *mut sigset_t,
    forward: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: as the caller promises. Like the kernel, this writes only the first word.
    unsafe {
        let Some(before) = change_mask(how, new.as_ref().map(signal::word)) else {
            return forward();
        };
        if let Some(old) = old.cast::<u64>().as_mut() {
            *old = before;
        }
    }
    0
}

/// Blocks or unblocks the tick signal alone, and says whether it was blocked. `None` leaves the
/// call to libc.
fn hold(how: c_int, signal: c_int) -> Option<bool> {
    let before = (signal == TICK_SIGNAL).then(|| change_mask(how, Some(TICK)))?;
    before.map(|before| before & TICK != 0)
}

interpose! {
    fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int = |_, real| {
        // SAFETY: the arguments are those of `sigaction`.
        unsafe { set_action(real, signal, new, old) }
    };

    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int = |_, real| {
        // SAFETY: the arguments are those of `sigaction`.
        unsafe { set_action(real, signal, new, old) }
    };

    fn signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |forward, _| install(number, handler, SA_RESTART, forward);

    fn bsd_signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |forward, _| install(number, handler, SA_RESTART, forward);

    fn ssignal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |forward, _| install(number, handler, SA_RESTART, forward);

    fn sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |forward, _| install(number, handler, system_v_flags(), forward);

    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |forward, _| install(number, handler, system_v_flags(), forward);

    fn sigignore(number: c_int) -> c_int =
        |forward, _| set_handler(number, SIG_IGN, 0).map_or_else(forward, |_| 0);

    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t = |forward, _| {
        let (before, how) = match handler {
            SIG_HOLD if number == TICK_SIGNAL => {
                (tick_action::exchange(None).map(|action| action.handler), SIG_BLOCK)
            }
            _ => (set_handler(number, handler, 0), SIG_UNBLOCK),
        };
        match before.and_then(|before| Some((before, hold(how, number)?))) {
            Some((_, true)) => SIG_HOLD,
            Some((before, false)) => before,
            None => before.unwrap_or_else(|| after_inner_call(number, forward)),
        }
    };

    fn siginterrupt(number: c_int, interrupts: c_int) -> c_int = |forward, _| {
        let Some(before) = (number == TICK_SIGNAL).then(|| tick_action::exchange(None)).flatten() else {
            return forward();
        };
        let flags = before.flags & !SA_RESTART | if interrupts == 0 { SA_RESTART } else { 0 };
        tick_action::exchange(Some(Action { flags, ..before }));
        0
    };

    fn sighold(number: c_int) -> c_int = |forward, _| hold(SIG_BLOCK, number).map_or_else(forward, |_| 0);

    fn sigrelse(number: c_int) -> c_int = |forward, _| hold(SIG_UNBLOCK, number).map_or_else(forward, |_| 0);

    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int = |forward, _| {
        // SAFETY: the arguments are those of `sigprocmask`.
        unsafe { set_mask(how, new, old, forward) }
    };

    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int = |forward, _| {
        // SAFETY: it takes the same arguments as `sigprocmask`.
        unsafe { set_mask(how, new, old, forward) }
    };

    fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int = |forward, _| {
        let Some(thread) = Thread::current() else { return forward() };
        // SAFETY: if `sigaltstack` succeeds, it has written `old` unless that is null.
        unsafe { thread.alternate_stack.change(&thread.clocks, !new.is_null(), old, forward) }
    };
}
