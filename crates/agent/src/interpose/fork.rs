//! The ways of copying a process that skip `pthread_atfork` hooks.

use libc::{c_int, pid_t};

use super::interpose;
use crate::start::in_forked_child;
use crate::sys;

type Routine = Option<unsafe extern "C" fn(usize) -> c_int>;

/// Whether `clone` with these flags makes a copy, in which the agent can start afresh.
pub fn prepare_copy(flags: c_int) -> bool {
    if flags & (libc::CLONE_FILES | libc::CLONE_THREAD) == libc::CLONE_FILES {
        sys::file::note_shared_table();
    }
    flags & (libc::CLONE_VM | libc::CLONE_SETTLS) == 0
}

/// # Safety
/// `start` must point to a routine and its argument. The child has a copy of the parent's stack.
unsafe extern "C" fn start_copy(start: usize) -> c_int {
    in_forked_child();
    // SAFETY: as the caller promises.
    unsafe {
        let (routine, argument) = *(start as *const (Routine, usize));
        routine.map_or(0, |routine| routine(argument))
    }
}

interpose! {
    fn _Fork() -> pid_t = |real| {
        let pid = real();
        if pid == 0 {
            in_forked_child();
        }
        pid
    };

    fn clone(
        routine: Routine, stack: usize, flags: c_int, argument: usize, parent_tid: usize, tls: usize,
        child_tid: usize,
    ) -> c_int = |real| {
        let start = (routine, argument);
        if prepare_copy(flags) && routine.is_some() {
            real(Some(start_copy), stack, flags, &raw const start as usize, parent_tid, tls, child_tid)
        } else {
            real(routine, stack, flags, argument, parent_tid, tls, child_tid)
        }
    };
}
