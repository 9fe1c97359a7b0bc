//! How processes end: what a parent learns by waiting, and exits that skip the exit hooks.

use libc::{c_int, id_t, idtype_t, pid_t, rusage, siginfo_t};

use super::interpose;
use crate::lifecycle::exit::{self, Wait};
use crate::link;
use crate::loader::{Symbol, next};

/// Waits through `real`, and supplies the places that the program left out.
///
/// # Safety
/// `real` must fill both places whenever it returns a process id.
unsafe fn wait_with_usage(
    status: *mut c_int,
    usage: *mut rusage,
    real: impl FnOnce(*mut c_int, *mut rusage) -> pid_t,
) -> pid_t {
    // SAFETY: zeroes are a valid `rusage`.
    let (mut own_status, mut own_usage) = (0, unsafe { core::mem::zeroed::<rusage>() });
    let status = if status.is_null() { &raw mut own_status } else { status };
    let usage = if usage.is_null() { &raw mut own_usage } else { usage };
    let wait = Wait::begin();
    let pid = real(status, usage);
    if pid > 0 {
        // SAFETY: as the caller promises.
        unsafe { wait.end(pid, *status, Some(&*usage)) };
    }
    pid
}

/// `waitpid`, by way of `wait4` where that is the same function underneath, to learn the CPU time.
///
/// # Safety
/// As for `waitpid`.
unsafe fn wait_for(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t {
    // It came with glibc 2.31. Before that, and in musl, `wait4` is no cancellation point.
    static AS_NEW_AS_WAIT4: Symbol = Symbol::next("pthread_clockjoin_np");
    // SAFETY: as the caller promises.
    unsafe {
        wait_with_usage(status, core::ptr::null_mut(), |status, usage| {
            if link::control().is_some() && AS_NEW_AS_WAIT4.address().is_some() {
                next!(wait4: fn(pid_t, *mut c_int, c_int, *mut rusage) -> pid_t)(
                    pid, status, options, usage,
                )
            } else {
                next!(waitpid: fn(pid_t, *mut c_int, c_int) -> pid_t)(pid, status, options)
            }
        })
    }
}

fn end_with_info(wait: Wait, info: &siginfo_t) {
    // SAFETY: `waitid` fills in these fields, with zeroes if no child had changed.
    let (pid, status) = unsafe { (info.si_pid(), info.si_status()) };
    match info.si_code {
        libc::CLD_EXITED => wait.end(pid, (status & 0xff) << 8, None),
        libc::CLD_KILLED | libc::CLD_DUMPED => wait.end(pid, status, None),
        _ => {}
    }
}

interpose! {
    fn wait(status: *mut c_int) -> pid_t = |_, _| {
        // SAFETY: `wait` asks the same of `status` as `waitpid` does.
        unsafe { wait_for(-1, status, 0) }
    };

    fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t = |_, _| {
        // SAFETY: the arguments are those of `waitpid`.
        unsafe { wait_for(pid, status, options) }
    };

    fn wait3(status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t = |_, real| {
        // SAFETY: each place is the program's or a local one, and `wait3` fills both.
        unsafe { wait_with_usage(status, usage, |status, usage| real(status, options, usage)) }
    };

    fn wait4(pid: pid_t, status: *mut c_int, options: c_int, usage: *mut rusage) -> pid_t = |_, real| {
        // SAFETY: each place is the program's or a local one, and `wait4` fills both.
        unsafe { wait_with_usage(status, usage, |status, usage| real(pid, status, options, usage)) }
    };

    fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int = |forward, _| {
        let wait = Wait::begin();
        let result = forward();
        if result == 0 && !info.is_null() {
            // SAFETY: the kernel has just filled it.
            end_with_info(wait, unsafe { &*info });
        }
        result
    };

    fn _exit(status: c_int) -> () = |forward, _| {
        exit::before_exit(status);
        forward()
    };

    fn _Exit(status: c_int) -> () = |forward, _| {
        exit::before_exit(status);
        forward()
    };
}
