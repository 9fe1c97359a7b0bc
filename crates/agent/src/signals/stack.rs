//! The program's alternate signal stack. The agent's stands in while the program has none.

use core::cell::Cell;

use libc::{SS_DISABLE, SS_ONSTACK, c_int, stack_t};

use crate::loader;
use crate::sys::signal::{self, Blocked, NO_STACK};
use crate::thread::{Thread, registry};

const AT_MINSIGSTKSZ: libc::c_ulong = 51;
/// A signal frame, on kernels that do not say how large one is.
const USUAL_FRAME_BYTES: usize = 3584;
/// What the handler uses before it reaches its private stack.
const HANDLER_BYTES: usize = 1024;

#[derive(Default)]
pub struct StackView {
    is_installed: Cell<bool>,
    /// The program's stack, if it is too small for a tick and the agent's is used instead.
    too_small: Cell<Option<stack_t>>,
}

impl StackView {
    /// Whether a tick has a stack to be delivered on.
    pub fn is_installed(&self) -> bool {
        self.is_installed.get()
    }
}

fn own_stack(thread: &Thread) -> stack_t {
    let start = thread.region() + registry::ALTERNATE_STACK_OFFSET;
    stack_t { ss_sp: start as *mut _, ss_flags: 0, ss_size: registry::ALTERNATE_STACK_BYTES }
}

/// Gives the thread the agent's stack, unless it has a usable one of the program's.
pub fn install(thread: &Thread) {
    let Ok(current) = signal::alternate_stack() else { return };
    let view = &thread.alternate_stack;
    if current.ss_sp == own_stack(thread).ss_sp {
        return;
    }
    let is_disabled = current.ss_flags & SS_DISABLE != 0;
    let frame_bytes = || match loader::auxiliary(AT_MINSIGSTKSZ) {
        0 => USUAL_FRAME_BYTES,
        bytes => bytes as usize,
    };
    let is_usable = !is_disabled && current.ss_size >= frame_bytes() + HANDLER_BYTES;
    view.too_small.set((!is_disabled && !is_usable).then_some(current));
    // SAFETY: the memory is this thread's until `remove`.
    view.is_installed
        .set(is_usable || unsafe { signal::set_alternate_stack(&own_stack(thread)) }.is_ok());
}

/// Takes the agent's stack away from an ending thread, and says whether it is now unused.
pub fn remove(thread: &Thread) -> bool {
    signal::alternate_stack().is_ok_and(|current| {
        // SAFETY: it names no memory.
        current.ss_sp != own_stack(thread).ss_sp
            || unsafe { signal::set_alternate_stack(&NO_STACK) }.is_ok()
    })
}

/// Runs `real`, libc's `sigaltstack`, which may set a stack and may report the one before in `old`.
///
/// # Safety
/// If `real` succeeds, `old` must be null or have been written by it.
pub unsafe fn change(is_set: bool, old: *mut stack_t, real: impl FnOnce() -> c_int) -> c_int {
    let Some(thread) = Thread::current() else { return real() };
    // No tick may come while the thread has no stack, or one that is too small.
    let blocked = is_set.then(Blocked::all);
    let status = real();
    if status != 0 {
        return status;
    }
    // SAFETY: as the caller promises.
    if let Some(old) = unsafe { old.as_mut() }.filter(|old| old.ss_sp == own_stack(thread).ss_sp) {
        let is_in_use = old.ss_flags & SS_ONSTACK;
        let program = thread.alternate_stack.too_small.get();
        *old = program
            .map_or(NO_STACK, |stack| stack_t { ss_flags: stack.ss_flags | is_in_use, ..stack });
    }
    if is_set && thread.is_caller() {
        install(thread);
    }
    drop(blocked);
    status
}
