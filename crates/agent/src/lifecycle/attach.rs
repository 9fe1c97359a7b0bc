//! Joins a recorder that has loaded the agent into a running JVM. The library stays for good, so one
//! process may serve many recorders, one after another.

use core::ffi::{CStr, c_int, c_void};

use super::{leave, scopes, unseen_threads};
use crate::events::allocations;
use crate::link;
use crate::loader::{self, next};
use crate::scopes::SET_UP;
use crate::sys::socket::Sockets;
use crate::sys::{self, Errno};

/// # Safety
/// `machine` must be a `JavaVM *`, and the caller native code on one of its threads.
pub unsafe fn join(socket: &CStr, machine: *const c_void) -> sys::Result<()> {
    let errno = sys::errno();
    let joined = join_recorder(socket);
    if joined.is_ok() && allocations::is_wanted() {
        // SAFETY: as the caller promises.
        unsafe { allocations::java::sample_objects(machine) };
    }
    sys::set_errno(errno);
    joined
}

fn join_recorder(socket: &CStr) -> sys::Result<()> {
    let sockets = Sockets {
        socket: next!(socket: fn(c_int, c_int, c_int) -> c_int),
        set_option: next!(setsockopt: fn(c_int, c_int, c_int, *const libc::timeval, u32) -> c_int),
        connect: next!(connect: fn(c_int, *const libc::sockaddr_un, u32) -> c_int),
        receive: next!(recvmsg: fn(c_int, *mut libc::msghdr, c_int) -> isize),
    };
    let blocked = scopes::block()?;
    let (spool, image) = sockets.receive_from(socket)?;
    let _held = SET_UP.hold(&blocked);
    // A recorder that only serves scopes is started again when it is next needed.
    let is_free = link::control().is_none_or(|control| {
        control.is_over() || control.options().scopes_only && !crate::scopes::has_any()
    });
    if !is_free || !loader::is_late() {
        return Err(Errno(libc::EBUSY));
    }
    scopes::activate()?;
    leave::make_way();
    // SAFETY: the lock is held, and no spool is attached.
    unsafe { link::join(&link::map(&spool)?, image) }?;
    leave::restrict_if_filtered();
    unseen_threads::restart_all();
    unseen_threads::watch(&blocked);
    Ok(())
}
