//! libc's `syscall`, through which programs reach calls that it has no function for.

use libc::{c_int, c_long};
use softstep_arch::system_call::FORK;
use softstep_unwind::Memory;

use super::fork::Copying;
use super::{interpose, rights, sandbox as restrict};
use crate::capture::Thread;
use crate::events::wakes;
use crate::lifecycle::exec::Request;
use crate::lifecycle::sandbox;
use crate::loader::Array;
use crate::signals::tick_action;
use crate::sys::memory::Reader;
use crate::sys::signal::HeldTicks;
use crate::sys::time;

type Arguments = [usize; 6];
const WAITS_FOR_EVENTS: usize = 1;

/// Whether the agent has to take part in this call.
#[inline]
fn is_intercepted(number: c_long) -> bool {
    Some(number) == FORK
        || matches!(
            number,
            libc::SYS_clone
                | libc::SYS_clone3
                | libc::SYS_execve
                | libc::SYS_execveat
                | libc::SYS_prctl
                | libc::SYS_ptrace
                | libc::SYS_seccomp
                | libc::SYS_io_uring_enter
        )
}

/// # Safety
/// As for `syscall`.
#[cold]
unsafe fn intercept(
    number: c_long,
    arguments: Arguments,
    real: impl Fn(Arguments) -> c_long,
) -> c_long {
    let [a, b, c, d, e, f] = arguments;
    let copy = |copying: Option<Copying>| {
        let pid = real(arguments);
        // SAFETY: it is what the call has returned.
        copying.inspect(|copying| unsafe { copying.finish(pid) });
        pid
    };
    // SAFETY: the arguments are passed on under the contract of the same call.
    unsafe {
        match number {
            _ if Some(number) == FORK => copy(Copying::prepare(0)),
            libc::SYS_clone => copy(Copying::prepare(a as c_int).filter(|_| b == 0)),
            libc::SYS_clone3 => {
                let field = |index: u64| Reader::default().word((a as u64).wrapping_add(index * 8));
                let copying = field(0).and_then(|flags| Copying::prepare(flags as c_int));
                copy(copying.filter(|_| field(5) == Some(0)))
            }
            libc::SYS_execve => {
                let request = Request {
                    folder: Some(libc::AT_FDCWD),
                    path: a as _,
                    arguments: b as Array,
                    variables: c as Array,
                };
                request.exec(|variables| real([a, b, variables as usize, d, e, f]) as c_int).into()
            }
            libc::SYS_execveat => {
                let request = Request {
                    folder: Some(a as c_int),
                    path: b as _,
                    arguments: c as Array,
                    variables: d as Array,
                };
                request.exec(|variables| real([a, b, c, variables as usize, e, f]) as c_int).into()
            }
            libc::SYS_prctl => restrict::control(a as c_int, b, c, || real(arguments)),
            libc::SYS_ptrace => restrict::trace(a as _, || real(arguments)),
            libc::SYS_seccomp => {
                let refused = match a as u32 {
                    // libseccomp tries strict mode with a bad flag, to see if the call exists.
                    libc::SECCOMP_SET_MODE_STRICT if b == 0 && c == 0 => sandbox::STRICT,
                    libc::SECCOMP_SET_MODE_FILTER => sandbox::refusals(c as *const _),
                    _ => 0,
                };
                let reach = match b as libc::c_ulong & libc::SECCOMP_FILTER_FLAG_TSYNC {
                    0 => sandbox::Reach::Caller,
                    _ => sandbox::Reach::AllThreads,
                };
                sandbox::enter(refused, reach, || real(arguments))
            }
            // This is `io_uring_enter`.
            _ if d & WAITS_FOR_EVENTS != 0 && c as u32 > 0 => {
                wait_in_io_uring(e != 0, || real(arguments))
            }
            _ => real(arguments),
        }
    }
}

/// A timer that fires during the work which the call submits would end its wait early. So ticks are held
/// back until it returns, unless it may set a mask or the program wants their signal itself. The thread
/// then does without samples of kernel time, which for a Node.js server is much of its time.
fn wait_in_io_uring(may_set_mask: bool, wait: impl FnOnce() -> c_long) -> c_long {
    let Some(thread) = Thread::current() else { return wait() };
    let may_hold = !may_set_mask && !tick_action::current().has_handler();
    let held = may_hold.then(HeldTicks::new).flatten();
    if held.is_none() {
        thread.clocks.count_user_time_only();
    }
    wait()
}

interpose! {
    fn syscall(
        number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize,
    ) -> c_long = |forward, real| {
        if number == libc::SYS_futex {
            wakes::before_futex(a, b);
        }
        if is_intercepted(number) {
            // SAFETY: the arguments are the program's, but for an environment that replaces its own.
            unsafe {
                intercept(number, [a, b, c, d, e, f], |[a, b, c, d, e, f]| real(number, a, b, c, d, e, f))
            }
        } else if rights::is_change(number) {
            rights::system_call(number, forward)
        } else if let Some(thread) = time::is_known_to_be_gvisor().then(Thread::current).flatten() {
            thread.system_calls.with_call_noted(number, real as usize, forward)
        } else {
            forward()
        }
    };
}
