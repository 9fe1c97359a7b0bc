//! The calls that set or show a signal's action, the mask and the alternate stack.

use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_BLOCK, SIG_IGN, SIG_UNBLOCK};
use libc::{c_int, sighandler_t, sigset_t, stack_t};

use super::interpose;
use crate::signals::action::{self, Action};
use crate::signals::redirect::{self, Disguise, after_inner_call};
use crate::signals::{TICK, TICK_SIGNAL, gvisor, mask, stack};

const SIG_HOLD: sighandler_t = 2;

type SetAction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;
type SetMask = unsafe extern "C" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;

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
            && let Some(before) = action::exchange(action)
        {
            if !old.is_null() {
                old.write(before.to_libc());
            }
            return 0;
        }
        let disguise = Disguise::of(signal);
        let prepared = action.map(|action| redirect::prepare(signal, action).to_libc());
        let status = real(signal, prepared.as_ref().map_or(new, core::ptr::from_ref), old);
        if let Some(old) = old.as_mut().filter(|_| status == 0) {
            let Action { handler, flags, mask } = disguise.action_behind(Action::from_libc(old));
            (old.sa_sigaction, old.sa_flags, old.sa_mask) = (handler, flags, mask::to_set(mask));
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
    action::exchange(Some(Action { handler, flags, mask })).map(|before| before.handler)
}

/// libc also passes a flag that has long meant nothing. Linux drops it, and gVisor shows it.
fn system_v_flags() -> c_int {
    const SA_INTERRUPT: c_int = 0x2000_0000;
    SA_RESETHAND | SA_NODEFER | if gvisor::is_present() { SA_INTERRUPT } else { 0 }
}

/// # Safety
/// As for `sigprocmask`.
unsafe fn set_mask(real: SetMask, how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: as the caller promises. Like the kernel, this writes only the first word.
    unsafe {
        let report = |before| old.cast::<u64>().as_mut().into_iter().for_each(|old| *old = before);
        if mask::change(how, new.as_ref().map(mask::word), report) {
            0
        } else {
            real(how, new, old)
        }
    }
}

/// Blocks or unblocks the tick signal alone, and says whether it was blocked. `None` leaves the
/// call to libc.
fn hold(how: c_int, signal: c_int) -> Option<bool> {
    let mut was_held = None;
    let _ = signal == TICK_SIGNAL
        && mask::change(how, Some(TICK), |before| was_held = Some(before & TICK != 0));
    was_held
}

interpose! {
    fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int =
        |real| set_action(real, signal, new, old);

    fn __sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int =
        |real| set_action(real, signal, new, old);

    fn signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |real| set_handler(number, handler, SA_RESTART).unwrap_or_else(|| after_inner_call(number, || real(number, handler)));

    fn bsd_signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |real| set_handler(number, handler, SA_RESTART).unwrap_or_else(|| after_inner_call(number, || real(number, handler)));

    fn ssignal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |real| set_handler(number, handler, SA_RESTART).unwrap_or_else(|| after_inner_call(number, || real(number, handler)));

    fn sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |real| set_handler(number, handler, system_v_flags()).unwrap_or_else(|| after_inner_call(number, || real(number, handler)));

    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t =
        |real| set_handler(number, handler, system_v_flags()).unwrap_or_else(|| after_inner_call(number, || real(number, handler)));

    fn sigignore(number: c_int) -> c_int = |real| set_handler(number, SIG_IGN, 0).map_or_else(|| real(number), |_| 0);

    fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t = |real| {
        let (before, how) = match handler {
            SIG_HOLD if number == TICK_SIGNAL => (action::exchange(None).map(|action| action.handler), SIG_BLOCK),
            _ => (set_handler(number, handler, 0), SIG_UNBLOCK),
        };
        match before.and_then(|before| Some((before, hold(how, number)?))) {
            Some((_, true)) => SIG_HOLD,
            Some((before, false)) => before,
            None => before.unwrap_or_else(|| after_inner_call(number, || real(number, handler))),
        }
    };

    fn siginterrupt(number: c_int, interrupts: c_int) -> c_int = |real| {
        let Some(before) = (number == TICK_SIGNAL).then(|| action::exchange(None)).flatten() else {
            return real(number, interrupts);
        };
        let flags = before.flags & !SA_RESTART | if interrupts == 0 { SA_RESTART } else { 0 };
        action::exchange(Some(Action { flags, ..before }));
        0
    };

    fn sighold(number: c_int) -> c_int = |real| hold(SIG_BLOCK, number).map_or_else(|| real(number), |_| 0);

    fn sigrelse(number: c_int) -> c_int = |real| hold(SIG_UNBLOCK, number).map_or_else(|| real(number), |_| 0);

    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int = |real| set_mask(real, how, new, old);

    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int = |real| set_mask(real, how, new, old);

    fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int =
        |real| stack::change(!new.is_null(), old, || real(new, old));
}
