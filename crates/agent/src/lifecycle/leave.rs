//! Ends the work for a recorder, in a process that runs on and may get another.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use softstep_launch::kernel::calls::COMMONLY_DENIED;

use crate::sys::{self, gate};
use crate::{link, scopes, slots};

/// The calls that are refused only until the agent leaves its present recorder.
static RESTRICTED: AtomicU64 = AtomicU64::new(0);

/// A recorder that has attached has not tried the agent's calls under this process's filters.
pub fn restrict_if_filtered() {
    if gate::check_for_filter() {
        RESTRICTED.store(gate::refuse(COMMONLY_DENIED), SeqCst);
    }
}

/// Closes every clock and scope, and lets go of the spool. The caller must hold the set-up lock, or be
/// the only thread.
pub fn leave() {
    scopes::close_process_scopes();
    link::leave();
    slots::in_use().for_each(|slot| slot.clocks.close());
    gate::allow(RESTRICTED.swap(0, SeqCst));
}

/// Readies the process for another recorder, if it has had one. The caller must hold the set-up lock.
pub fn make_way() {
    const PAUSE_NS: u64 = 1_000_000;
    const MOST_PAUSES: u32 = 2000;
    let Some(control) = link::control() else { return };
    control.finished.store(1, SeqCst);
    leave();
    // A sample that is still being taken has the last recorder's ids.
    let is_sampling = |_: &u32| slots::in_use().any(|slot| slot.is_in_handler.load(Relaxed));
    for _ in (0..MOST_PAUSES).take_while(is_sampling) {
        sys::time::sleep_on(&AtomicU32::new(0), 0, PAUSE_NS);
    }
    link::begin_generation();
    slots::in_use().for_each(|slot| slot.resume_id(0));
}
