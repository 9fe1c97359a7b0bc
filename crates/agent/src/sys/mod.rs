//! The agent's own system calls. Each goes straight to the kernel, leaves `errno` alone, and is
//! not made at all if a sandbox would refuse it.

pub mod file;
pub mod filters;
pub mod gate;
pub mod lock;
pub mod mapping;
pub mod signal;
pub mod time;

use libc::c_int;
pub use softstep_launch::kernel::calls::Call;

/// An error number. A call that a sandbox refuses gives `ENOSYS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T> = core::result::Result<T, Errno>;

/// Makes a call with arguments of any integer or pointer type. It is `unsafe` to use.
macro_rules! call {
    ($call:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::gate::call($crate::sys::Call::$call, [$($argument as usize),*])
    };
}
pub(crate) use call;

fn id(call: Call) -> Option<u32> {
    // SAFETY: the calls that give an id take no arguments.
    unsafe { gate::call(call, []) }.ok().map(|id| id as u32)
}

pub fn pid() -> Option<u32> {
    id(Call::Pid)
}

pub fn parent_pid() -> Option<u32> {
    id(Call::ParentPid)
}

pub fn tid() -> Option<u32> {
    id(Call::Tid)
}

/// The real and the effective id, for [`Call::Users`] or [`Call::Groups`].
pub fn real_and_effective(call: Call) -> Option<(u32, u32)> {
    let mut ids = [0u32; 3];
    let places = ids.each_mut().map(|id| id as *mut u32 as usize);
    // SAFETY: the kernel writes one id to each place.
    unsafe { gate::call(call, places) }.ok()?;
    Some((ids[0], ids[1]))
}

/// The soft value of a resource limit; unlimited if it cannot be read.
pub fn limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limit = [u64::MAX; 2];
    // SAFETY: the kernel writes two words.
    let _ = unsafe { call!(Limit, 0, resource, 0, &raw mut limit) };
    limit[0]
}

/// The calling thread's name, padded with NULs.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { call!(ThreadName, libc::PR_GET_NAME, &raw mut name) };
    name
}

pub fn errno() -> c_int {
    // SAFETY: libc gives each thread its own, for the thread's life.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: as in `errno`.
    unsafe { *libc::__errno_location() = value };
}
