//! What the kernel says about the calling process and thread.

use super::{Call, call, errno, gate, set_errno};

fn id(call: Call) -> Option<u32> {
    // SAFETY: the calls that give an id take no arguments.
    unsafe { gate::call_checked(call, []) }.ok().map(|id| id as u32)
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
    if !matches!(call, Call::Users | Call::Groups) {
        return None;
    }
    let mut ids = [0u32; 3];
    let places = ids.each_mut().map(|id| id as *mut u32 as usize);
    // SAFETY: the kernel writes one id to each place.
    unsafe { gate::call_checked(call, places) }.ok()?;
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

/// An entry of the auxiliary vector, or 0.
pub fn auxiliary(key: libc::c_ulong) -> u64 {
    // A key that is missing sets errno.
    let errno = errno();
    // SAFETY: it only reads the vector that the kernel passed.
    let value = unsafe { libc::getauxval(key) };
    set_errno(errno);
    value
}
