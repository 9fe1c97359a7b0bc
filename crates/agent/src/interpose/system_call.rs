//! libc's `syscall`, through which programs reach calls that it has no function for.

use libc::{c_int, c_long};
use softstep_unwind::Memory;

use super::fork::Copying;
use super::{interpose, rights, sandbox as restrict};
use crate::launch::{Array, Request};
use crate::memory::Reader;
use crate::sandbox;
use crate::signals::gvisor;
use crate::thread::Thread;

type Arguments = [usize; 6];
const WAITS_FOR_EVENTS: usize = 1;

/// # Safety
/// As for `syscall`.
#[cold]
unsafe fn watched(
    number: c_long,
    arguments: Arguments,
    real: impl Fn(Arguments) -> c_long,
) -> c_long {
    let [a, b, c, d, e, f] = arguments;
    let copy = |copying: Option<Copying>| {
        let pid = real(arguments);
        copying.inspect(|copying| copying.finish(pid));
        pid
    };
    // SAFETY: the arguments are passed on under the contract of the same call.
    unsafe {
        match number {
            libc::SYS_fork => copy(Copying::prepare(0)),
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
            _ => {
                // A timer that fires during the work which this call submits ends its wait early.
                if d & WAITS_FOR_EVENTS != 0
                    && c as u32 > 0
                    && let Some(thread) = Thread::current()
                {
                    thread.clocks.count_user_time_only(thread);
                }
                real(arguments)
            }
        }
    }
}

interpose! {
    fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> c_long = |real| match number {
        libc::SYS_fork | libc::SYS_clone | libc::SYS_clone3 | libc::SYS_execve | libc::SYS_execveat
        | libc::SYS_prctl | libc::SYS_ptrace | libc::SYS_seccomp | libc::SYS_io_uring_enter => {
            watched(number, [a, b, c, d, e, f], |[a, b, c, d, e, f]| real(number, a, b, c, d, e, f))
        }
        _ if rights::is_change(number) => {
            rights::system_call(number, || real(number, a, b, c, d, e, f))
        }
        _ => gvisor::with_call_noted(number, real as usize, || real(number, a, b, c, d, e, f)),
    };
}
