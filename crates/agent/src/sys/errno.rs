//! Error numbers, and the calling thread's `errno`.

use libc::c_int;

/// An error number. A call that a sandbox refuses gives `ENOSYS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = core::result::Result<T, Errno>;

pub fn errno() -> c_int {
    // SAFETY: libc gives each thread its own, for the thread's life.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: as in `errno`.
    unsafe { *libc::__errno_location() = value };
}
