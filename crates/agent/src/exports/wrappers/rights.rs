//! The calls by which a program gives up rights. Outside `softstep pgo` they pass through.

use libc::{c_char, c_int, c_long, gid_t, uid_t};

use super::interpose;
use crate::lifecycle::pgo::around_change_of_rights;

fn change<T>(real: impl FnOnce() -> T) -> T {
    around_change_of_rights(false, real)
}

/// Whether a system call is one of these.
pub fn is_change(number: c_long) -> bool {
    matches!(
        number,
        libc::SYS_setuid
            | libc::SYS_setreuid
            | libc::SYS_setresuid
            | libc::SYS_setgid
            | libc::SYS_setregid
            | libc::SYS_setresgid
            | libc::SYS_setgroups
            | libc::SYS_capset
            | libc::SYS_chroot
            | libc::SYS_pivot_root
            | libc::SYS_landlock_restrict_self
    )
}

/// Makes such a system call through `real`.
#[cold]
pub fn system_call(number: c_long, real: impl FnOnce() -> c_long) -> c_long {
    around_change_of_rights(matches!(number, libc::SYS_chroot | libc::SYS_pivot_root), real)
}

interpose! {
    fn setuid(id: uid_t) -> c_int = |forward, _| change(forward);
    fn setreuid(a: uid_t, b: uid_t) -> c_int = |forward, _| change(forward);
    fn setresuid(a: uid_t, b: uid_t, c: uid_t) -> c_int = |forward, _| change(forward);
    fn setgid(id: gid_t) -> c_int = |forward, _| change(forward);
    fn setregid(a: gid_t, b: gid_t) -> c_int = |forward, _| change(forward);
    fn setresgid(a: gid_t, b: gid_t, c: gid_t) -> c_int = |forward, _| change(forward);
    fn setgroups(count: usize, groups: *const gid_t) -> c_int = |forward, _| change(forward);
    fn initgroups(user: *const c_char, group: gid_t) -> c_int = |forward, _| change(forward);
    fn capset(header: usize, data: usize) -> c_int = |forward, _| change(forward);
    fn chroot(path: *const c_char) -> c_int = |forward, _| around_change_of_rights(true, forward);
}
