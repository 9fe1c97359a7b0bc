//! The calls that wait under a temporary signal mask, or for signals.

use libc::{c_int, siginfo_t, sigset_t};

use super::interpose;
use crate::capture::Thread;
use crate::loader::next;
use crate::signals::gvisor;
use crate::sys::{self, signal};

/// # Safety
/// `set` must be null or point to a signal set.
unsafe fn under(set: *const sigset_t, wait: impl FnOnce(*const sigset_t) -> c_int) -> c_int {
    // SAFETY: as the caller promises.
    match Thread::current().zip(unsafe { set.as_ref() }) {
        Some((thread, set)) => {
            thread.mask.wait_under(&thread.clocks, signal::word(set), |signals| {
                wait(&signal::to_set(signals))
            })
        }
        None => wait(set),
    }
}

/// # Safety
/// `set` must be null or point to a signal set.
unsafe fn may_take_tick(set: *const sigset_t) -> bool {
    // SAFETY: as the caller promises.
    unsafe { set.as_ref() }.is_some_and(|set| gvisor::may_take_tick(signal::word(set)))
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
    fn sigtimedwait(set: *const sigset_t, info: *mut siginfo_t, timeout: usize) -> c_int = |forward, _| {
        // SAFETY: the arguments are those of `sigtimedwait`.
        unsafe { if may_take_tick(set) { take_signal(set, info, timeout) } else { forward() } }
    };

    fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int = |forward, _| {
        // SAFETY: this is `sigtimedwait` with no time limit.
        unsafe { if may_take_tick(set) { take_signal(set, info, 0) } else { forward() } }
    };

    fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int = |forward, _| {
        // SAFETY: the program passes a set, and a place for the signal's number.
        unsafe {
            if !may_take_tick(set) {
                return forward();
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
        }
    };

    fn signalfd(file: c_int, set: *const sigset_t, flags: c_int) -> c_int = |forward, real| {
        // SAFETY: the program passes a set, and `may_take_tick` is false for null.
        unsafe {
            match may_take_tick(set) {
                true => real(file, &signal::to_set(gvisor::for_signalfd(signal::word(&*set))), flags),
                false => forward(),
            }
        }
    };

    fn sigpending(set: *mut sigset_t) -> c_int = |forward, _| {
        let status = forward();
        if status == 0 {
            // SAFETY: the kernel has just written this word.
            unsafe { *set.cast::<u64>() = gvisor::without_tick(*set.cast()) };
        }
        status
    };

    fn sigsuspend(set: *const sigset_t) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for another valid set.
        unsafe { under(set, |set| real(set)) }
    };

    fn ppoll(files: usize, count: usize, timeout: usize, set: *const sigset_t) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for another valid set.
        unsafe { under(set, |set| real(files, count, timeout, set)) }
    };

    fn __ppoll_chk(
        files: usize, count: usize, timeout: usize, set: *const sigset_t, bytes: usize,
    ) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for another valid set.
        unsafe { under(set, |set| real(files, count, timeout, set, bytes)) }
    };

    fn pselect(
        count: c_int, reads: usize, writes: usize, errors: usize, timeout: usize, set: *const sigset_t,
    ) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for another valid set.
        unsafe { under(set, |set| real(count, reads, writes, errors, timeout, set)) }
    };

    fn epoll_pwait(
        poller: c_int, events: usize, count: c_int, timeout: c_int, set: *const sigset_t,
    ) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for another valid set.
        unsafe { under(set, |set| real(poller, events, count, timeout, set)) }
    };

    fn epoll_pwait2(
        poller: c_int, events: usize, count: c_int, timeout: usize, set: *const sigset_t,
    ) -> c_int = |_, real| {
        // SAFETY: the arguments are the program's, but for another valid set.
        unsafe { under(set, |set| real(poller, events, count, timeout, set)) }
    };
}
