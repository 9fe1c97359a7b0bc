//! The ways of making a process that skip `pthread_atfork` hooks.

use libc::{c_int, c_long, pid_t};
use softstep_spool::{Control, Record};

use super::interpose;
use crate::arch::{prepare_and_jump, vfork_and_jump};
use crate::lifecycle::fork::after_fork;
use crate::loader::{self, next};
use crate::signals::gvisor;
use crate::{link, sys};

type Routine = Option<unsafe extern "C" fn(usize) -> c_int>;

/// A call of `clone` that makes a copy, in which the agent can start afresh.
#[derive(Clone, Copy)]
pub struct Copying {
    flags: c_int,
    /// The id of the child's image, if the child will know itself by another process id.
    nested_image: Option<u64>,
}

impl Copying {
    /// `None` if `clone` with these flags makes no such copy.
    pub fn prepare(flags: c_int) -> Option<Self> {
        if flags & (libc::CLONE_FILES | libc::CLONE_THREAD) == libc::CLONE_FILES {
            sys::file::note_shared_table();
        }
        let control = link::control().filter(|_| flags & libc::CLONE_NEWPID != 0);
        let copying = Self { flags, nested_image: control.map(Control::new_id) };
        (flags & (libc::CLONE_VM | libc::CLONE_SETTLS) == 0).then_some(copying)
    }

    /// # Safety
    /// `pid` must be what the call has just returned, in the parent or in the child.
    pub unsafe fn finish(self, pid: c_long) {
        match (pid, self.nested_image) {
            // SAFETY: this is the child.
            (0, image) => unsafe { after_fork(image) },
            (1.., Some(image)) => _ = link::emit(Record::Nested { pid: pid as u32, image }),
            _ => {}
        }
        if pid > 0 {
            gvisor::after_clone(self.flags);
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

/// The child goes on with its parent's stack, so no wrapper can have a frame around the call.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn vfork() {
    prepare_and_jump!(choose_vfork)
}

extern "C" fn choose_vfork() -> usize {
    match sys::is_gvisor() && loader::is_next_in_libc("vfork") {
        true => vfork_under_gvisor as *const () as usize,
        false => next!(vfork: fn() -> pid_t) as usize,
    }
}

#[unsafe(naked)]
unsafe extern "C" fn vfork_under_gvisor() {
    vfork_and_jump!(after_vfork)
}

/// Takes what the kernel has returned, in the parent or in the child.
extern "C" fn after_vfork(result: pid_t) -> pid_t {
    match result {
        ..0 => sys::set_errno(-result),
        0 => {}
        1.. => gvisor::after_clone(libc::CLONE_VFORK),
    }
    result.max(-1)
}

interpose! {
    fn _Fork() -> pid_t = |forward, _| {
        let pid = forward();
        if pid == 0 {
            // SAFETY: this is the child.
            unsafe { after_fork(None) };
        }
        pid
    };

    fn clone(
        routine: Routine, stack: usize, flags: c_int, argument: usize, parent_tid: usize, tls: usize,
        child_tid: usize,
    ) -> c_int = |forward, real| {
        let Some(copying) = Copying::prepare(flags).filter(|_| routine.is_some()) else {
            let pid = forward();
            gvisor::after_clone(flags);
            return pid;
        };
        let start: Start = (routine, argument, copying);
        let start = &raw const start as usize;
        // SAFETY: the child has a copy of `start`, and goes on to the program's routine.
        unsafe {
            let pid = real(Some(start_copy), stack, flags, start, parent_tid, tls, child_tid);
            copying.finish(pid.into());
            pid
        }
    };
}
