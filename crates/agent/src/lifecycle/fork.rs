//! Starts afresh in a copy of the process. The copy has the spool and the signal handler, but no other
//! thread and no clock, so what belonged to those is forgotten and not freed.

use super::leave;
use super::{pgo, threads, unseen_threads};
use crate::capture::Thread;
use crate::events::allocations;
use crate::scopes::inheritance;
use crate::sys::gate;
use crate::sys::signal::Blocked;
use crate::{link, slots};

/// The hook for `pthread_atfork`.
///
/// # Safety
/// As for [`after_fork`].
pub unsafe extern "C" fn in_forked_child() {
    // SAFETY: as the caller promises.
    unsafe { after_fork(None) };
}

/// Calls each module's `after_fork`, lowest layer first. The parent may have chosen the new image's id.
///
/// # Safety
/// The caller must be a child that has just been forked, and has yet to run the program's code.
pub unsafe fn after_fork(image: Option<u64>) {
    if !link::is_active() {
        return;
    }
    gate::after_fork();
    // SAFETY: as the caller promises.
    unsafe { slots::after_fork(Thread::current().map(|thread| thread.slot)) };
    let blocked = Blocked::all();
    // A recorder that has attached finds children by itself.
    if link::is_joined() {
        leave::leave();
    }
    link::after_fork(image);
    // SAFETY: as the caller promises.
    unsafe { pgo::after_fork(blocked.as_ref()) };
    inheritance::after_fork();
    allocations::after_fork();
    if let Some(mut blocked) = blocked {
        threads::after_fork(&mut blocked);
        unseen_threads::after_fork(&blocked);
    }
}
