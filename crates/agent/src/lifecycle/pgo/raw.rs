//! The keeper's system calls. They bypass the gate, since a sandbox that objects can kill only the
//! keeper's own tasks.

use libc::c_long;

use crate::arch;

/// # Safety
/// The arguments must be valid for that call.
pub unsafe fn raw(number: c_long, [a, b, c]: [usize; 3]) -> isize {
    // SAFETY: as the caller promises.
    unsafe { arch::system_call(number as u32, [a, b, c, 0, 0, 0]) }
}
