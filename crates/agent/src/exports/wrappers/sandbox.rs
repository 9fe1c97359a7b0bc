//! The calls by which a program restricts itself.

use libc::{c_int, c_long, c_uint};
use softstep_launch::kernel::calls::TIME_STAMP_COUNTER;

use super::interpose;
use crate::capture::Thread;
use crate::lifecycle::{exit, pgo, sandbox, threads};
use crate::link;
use crate::sys::signal::Blocked;

/// Does a `prctl` through `real`.
///
/// # Safety
/// As for `prctl`.
pub unsafe fn control(
    option: c_int,
    first: usize,
    second: usize,
    real: impl FnOnce() -> c_long,
) -> c_long {
    if option == libc::PR_CAPBSET_DROP {
        return pgo::around_change_of_rights(false, real);
    }
    let refused = match (option, first as u32) {
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) => sandbox::STRICT,
        // SAFETY: the program would not change a filter while it installs it.
        (libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER) => unsafe {
            sandbox::refusals(second as *const _)
        },
        (libc::PR_SET_TSC, mode) if mode as c_int == libc::PR_TSC_SIGSEGV => TIME_STAMP_COUNTER,
        _ => 0,
    };
    let result = sandbox::enter(refused, sandbox::Reach::Caller, real);
    if option == libc::PR_SET_NAME {
        threads::note_renaming();
    }
    result
}

/// Does a `ptrace` through `real`.
pub fn trace(request: c_uint, real: impl FnOnce() -> c_long) -> c_long {
    if request != libc::PTRACE_TRACEME {
        exit::note_tracing();
        return real();
    }
    match Thread::current() {
        Some(thread) if thread.slot.is_caller() => thread.clocks.stop_for_tracer(real),
        _ => real(),
    }
}

interpose! {
    fn ptrace(request: c_uint, pid: c_int, address: usize, data: usize) -> c_long =
        |forward, _| trace(request, forward);

    fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int = |forward, _| {
        // SAFETY: the arguments are those of `prctl`.
        unsafe { control(option, a, b, || forward().into()) as c_int }
    };

    fn mlockall(flags: c_int) -> c_int = |forward, _| match Blocked::all() {
        Some(blocked) => link::without_spool(&blocked, forward),
        None => forward(),
    };
}
