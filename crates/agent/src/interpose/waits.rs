//! The calls that wait under a temporary signal mask, or for signals.

use libc::{c_int, siginfo_t, sigset_t};

use super::{interpose, next};
use crate::signals::{gvisor, mask};
use crate::sys;
use crate::thread::Thread;

/// # Safety
/// `set` must be null or point to a signal set.
unsafe fn under(set: *const sigset_t, wait: impl FnOnce(*const sigset_t) -> c_int) -> c_int {
    // SAFETY: as the caller promises.
    match unsafe { set.as_ref() }.filter(|_| Thread::current().is_some()) {
        Some(set) => mask::wait_under(mask::word(set), |signals| wait(&mask::to_set(signals))),
        None => wait(set),
    }
}

/// # Safety
/// `set` must be null or point to a signal set.
unsafe fn may_take_tick(set: *const sigset_t) -> bool {
    // SAFETY: as the caller promises.
    unsafe { set.as_ref() }.is_some_and(|set| gvisor::may_take_tick(mask::word(set)))
}

/// # Safety
/// As for `sigtimedwait`.
unsafe fn take_signal(set: *const sigset_t, info: *mut siginfo_t, timeout: usize) -> c_int {
    let real = next!(sigtimedwait: fn(*const sigset_t, *mut siginfo_t, usize) -> c_int);
    // SAFETY: as the caller promises; zeroes are a valid `siginfo_t`.
    unsafe {
        let mut own = core::mem::zeroed();
        gvisor::take_other_than_tick(info.as_mut().unwrap_or(&mut own), |info| {
            real(set, info, timeout)
        })
    }
}

interpose! {
    fn sigtimedwait(set: *const sigset_t, info: *mut siginfo_t, timeout: usize) -> c_int =
        |real| if may_take_tick(set) { take_signal(set, info, timeout) } else { real(set, info, timeout) };

    fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int =
        |real| if may_take_tick(set) { take_signal(set, info, 0) } else { real(set, info) };

    fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int = |real| {
        if !may_take_tick(set) {
            return real(set, signal);
        }
        loop {
            match take_signal(set, core::ptr::null_mut(), 0) {
                -1 if sys::errno() == libc::EINTR => {}
                -1 => return sys::errno(),
                taken => {
                    signal.write(taken);
                    return 0;
                }
            }
        }
    };

    fn signalfd(file: c_int, set: *const sigset_t, flags: c_int) -> c_int = |real| match may_take_tick(set) {
        true => real(file, &mask::to_set(gvisor::for_signalfd(mask::word(&*set))), flags),
        false => real(file, set, flags),
    };

    fn sigpending(set: *mut sigset_t) -> c_int = |real| {
        let status = real(set);
        if let Some(pending) = set.cast::<u64>().as_mut().filter(|_| status == 0) {
            *pending = gvisor::without_tick(*pending);
        }
        status
    };

    fn sigsuspend(set: *const sigset_t) -> c_int = |real| under(set, |set| real(set));

    fn ppoll(files: usize, count: usize, timeout: usize, set: *const sigset_t) -> c_int =
        |real| under(set, |set| real(files, count, timeout, set));

    fn __ppoll_chk(files: usize, count: usize, timeout: usize, set: *const sigset_t, bytes: usize) -> c_int =
        |real| under(set, |set| real(files, count, timeout, set, bytes));

    fn pselect(count: c_int, reads: usize, writes: usize, errors: usize, timeout: usize, set: *const sigset_t) -> c_int =
        |real| under(set, |set| real(count, reads, writes, errors, timeout, set));

    fn epoll_pwait(poller: c_int, events: usize, count: c_int, timeout: c_int, set: *const sigset_t) -> c_int =
        |real| under(set, |set| real(poller, events, count, timeout, set));

    fn epoll_pwait2(poller: c_int, events: usize, count: c_int, timeout: usize, set: *const sigset_t) -> c_int =
        |real| under(set, |set| real(poller, events, count, timeout, set));
}
