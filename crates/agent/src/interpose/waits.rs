//! The calls that wait under a temporary signal mask.

use libc::{c_int, sigset_t};

use super::interpose;
use crate::signals::mask;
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

interpose! {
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
