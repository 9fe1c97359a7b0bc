//! System call numbers.
//!
//! A call that every architecture has is named elsewhere by libc's `SYS_` constant. The older calls,
//! which newer architectures lack, are named only here.

use libc::c_long;
use syscalls::Sysno;

/// The `arch` that a seccomp filter sees: `AUDIT_ARCH_X86_64`.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// `fork`, if the kernel has it apart from `clone`.
pub const FORK: Option<c_long> = Some(libc::SYS_fork);
/// `vfork`, if the kernel has it apart from `clone`.
pub const VFORK: Option<c_long> = Some(libc::SYS_vfork);
/// `open`, if the kernel has it apart from `openat`.
pub const OPEN: Option<c_long> = Some(libc::SYS_open);
/// The older forms of `rt_sigsuspend`, `ppoll`, `pselect6` and `epoll_pwait`.
pub const OLDER_WAITS: &[c_long] =
    &[libc::SYS_pause, libc::SYS_poll, libc::SYS_select, libc::SYS_epoll_wait];

/// The call by which libc reads a symbolic link. A sandbox that lets the program read links allows
/// this one.
pub const READ_LINK: c_long = libc::SYS_readlink;

/// The arguments of [`READ_LINK`].
pub const fn read_link_arguments(path: usize, buffer: usize, length: usize) -> [usize; 4] {
    [path, buffer, length, 0]
}

/// The kernel's name for a call, such as `futex`.
pub fn name(number: u32) -> Option<&'static str> {
    Sysno::new(number as usize).map(|call| call.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_have_the_kernels_names() {
        assert_eq!(name(libc::SYS_futex as u32), Some("futex"));
        assert_eq!(name(libc::SYS_epoll_pwait2 as u32), Some("epoll_pwait2"));
        assert_eq!(name(u32::MAX), None);
    }
}
