//! Makes this copy of the agent active: at start-up, or when the program first asks for a profile.

use core::ffi::{c_int, c_void};

use softstep_spool::{Obstacle, Record};

use super::{exec, exit, fork, sandbox};
use crate::events::handler;
use crate::link::{self, Urgency};
use crate::loader::{self, Symbol};
use crate::signals::{self, tick_action};
use crate::sys::{self, Errno};
use crate::{arch, clock};

/// The agent stays idle in a privileged program, and under Valgrind, which would report its
/// changes of stack and its probes of memory as the program's errors.
pub fn check_allowed() -> sys::Result<()> {
    if sys::auxiliary(libc::AT_SECURE) != 0 {
        Err(Errno(libc::EPERM))
    } else if arch::is_under_valgrind() {
        Err(Errno(libc::ENOTSUP))
    } else {
        Ok(())
    }
}

/// Hooks `fork` and `exit`, and takes the tick signal. If this image cannot be sampled it fails with
/// `ENOTSUP`, and the recorder has been told of the obstacle.
pub fn activate() -> sys::Result<()> {
    const UNSUPPORTED: Errno = Errno(libc::ENOTSUP);
    if link::mark_active() {
        link::note_pid();
        exec::remember_agent_file();
        register_hooks();
        if has_sanitizer() {
            link::decline(Obstacle::Sanitizer);
        }
        inspect_program();
        sandbox::decline_if_fatal();
        if link::is_sampled() {
            // SAFETY: that is the agent's handler.
            unsafe { signals::take_over(handler::entry) }.map_err(|_| UNSUPPORTED)?;
            clock::avoid_io_uring_library();
        }
    }
    if link::is_sampled() && tick_action::is_taken_over() { Ok(()) } else { Err(UNSUPPORTED) }
}

/// A program that makes system calls without libc also gets past the agent's wrappers.
fn inspect_program() {
    let Some(program) = loader::program() else { return };
    if !program.needs_libraries() {
        link::decline(Obstacle::Static);
    } else if program.is_go() {
        sys::file::note_raw_system_calls();
        if link::emit(Record::SpawnsWithoutLibc {}) {
            link::notify(Urgency::Now);
        }
    }
}

/// A sanitizer's runtime wraps signals and threads itself, and must be left to it.
fn has_sanitizer() -> bool {
    let runtimes = ["__asan_init", "__tsan_init", "__msan_init", "__lsan_init", "__hwasan_init"];
    loader::permanent().any(|entry| runtimes.iter().any(|name| entry.symbol(name).is_some()))
}

fn register_hooks() {
    type Hook = Option<unsafe extern "C" fn()>;
    // glibc's `pthread_atfork` is a stub in each program that passes a fourth argument on.
    static AT_FORK: [Symbol; 2] =
        [Symbol::next("__register_atfork"), Symbol::next("pthread_atfork")];
    static ON_EXIT: Symbol = Symbol::next("on_exit");
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        exit::before_exit(status);
    }
    // SAFETY: those symbols have these signatures, and the library is never unloaded.
    unsafe {
        if let Some(address) = AT_FORK.iter().find_map(Symbol::address) {
            let register: unsafe extern "C" fn(Hook, Hook, Hook, usize) -> c_int =
                core::mem::transmute(address);
            register(None, None, Some(fork::in_forked_child), 0);
        }
        if let Some(address) = ON_EXIT.address() {
            let register: unsafe extern "C" fn(extern "C" fn(c_int, *mut c_void), usize) -> c_int =
                core::mem::transmute(address);
            register(exiting, 0);
        }
    }
}
