//! The ways of copying a process that skip `pthread_atfork` hooks.

use libc::{c_int, c_long, pid_t};
use softstep_spool::{Control, Fact};

use super::interpose;
use crate::start::in_forked_child;
use crate::{process, start, sys};

type Routine = Option<unsafe extern "C" fn(usize) -> c_int>;

/// A call of `clone` that makes a copy, in which the agent can start afresh.
#[derive(Clone, Copy)]
pub struct Copying {
    /// The id of the child's image, if the child will know itself by another process id.
    nested_image: Option<u64>,
}

impl Copying {
    /// `None` if `clone` with these flags makes no such copy.
    pub fn prepare(flags: c_int) -> Option<Self> {
        if flags & (libc::CLONE_FILES | libc::CLONE_THREAD) == libc::CLONE_FILES {
            sys::file::note_shared_table();
        }
        let control = process::control().filter(|_| flags & libc::CLONE_NEWPID != 0);
        let copying = Self { nested_image: control.map(Control::new_id) };
        (flags & (libc::CLONE_VM | libc::CLONE_SETTLS) == 0).then_some(copying)
    }

    /// Takes what the call has returned, in the parent or in the child.
    pub fn finish(self, pid: c_long) {
        match (pid, self.nested_image) {
            (0, image) => start::in_copy(image),
            (1.., Some(image)) => _ = process::tell(Fact::Nested { pid: pid as u32, image }),
            _ => {}
        }
    }
}

type Start = (Routine, usize, Copying);

/// # Safety
/// `start` must point to a [`Start`]. The child has a copy of the parent's stack.
unsafe extern "C" fn start_copy(start: usize) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let (routine, argument, copying) = *(start as *const Start);
        copying.finish(0);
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
        let Some(copying) = Copying::prepare(flags).filter(|_| routine.is_some()) else {
            return real(routine, stack, flags, argument, parent_tid, tls, child_tid);
        };
        let start: Start = (routine, argument, copying);
        let pid = real(Some(start_copy), stack, flags, &raw const start as usize, parent_tid, tls, child_tid);
        copying.finish(pid.into());
        pid
    };
}
