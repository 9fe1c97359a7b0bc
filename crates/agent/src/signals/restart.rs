//! Whether an interrupted system call restarts is decided by the first signal that is delivered.
//! If a tick gets in ahead of the signal that woke the call, a `read` that the program meant to
//! time out with `alarm` would start again and never end. This takes that decision back.

use libc::{c_int, c_long};

use super::action;
use crate::arch::Context;
use crate::sys::signal::{self, TICK};

/// The calls that a handler without `SA_RESTART` makes fail, as `signal(7)` lists them.
const INTERRUPTIBLE: &[c_long] = &[
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_ioctl,
    libc::SYS_openat,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_connect,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_flock,
    libc::SYS_mq_timedreceive,
    libc::SYS_mq_timedsend,
    libc::SYS_getrandom,
];

pub(super) fn is_always_interruptible(number: c_long) -> bool {
    INTERRUPTIBLE.contains(&number) || Some(number) == softstep_arch::system_call::OPEN
}

fn is_interruptible(number: c_long, command: c_int) -> bool {
    match number {
        libc::SYS_futex => {
            [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&(command & libc::FUTEX_CMD_MASK))
        }
        libc::SYS_fcntl => [libc::F_SETLKW, libc::F_OFD_SETLKW].contains(&command),
        _ => is_always_interruptible(number),
    }
}

/// Makes a call that the kernel is about to restart fail with `EINTR`, if the next handler of the
/// program's would have made it fail.
#[inline]
pub fn undo_wrong_restart(context: &mut Context) {
    let Some((number, command)) = context.restarted_call() else { return };
    if !is_interruptible(number, command as c_int) {
        return;
    }
    let deliverable = signal::pending() & !context.mask & !TICK;
    let actions = (1..=64).filter(|&number| deliverable & signal::bit(number) != 0);
    let mut actions = actions.filter_map(|number| action::exchange_real(number, None).ok());
    if actions
        .find(|action| action.has_handler())
        .is_some_and(|first| first.flags & libc::SA_RESTART == 0)
    {
        context.fail_restarted_call(libc::EINTR);
    }
}
