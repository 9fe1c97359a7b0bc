//! Which threads the recorder's wall-time observer measures the waits of.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use softstep_abi::table::WALL;
use softstep_spool::Record;

use super::table::{PROCESS, ThreadScopes};
use crate::link;
use crate::slots::Slot;

/// Whether the whole tree is being recorded in wall mode.
pub fn is_tree_observed() -> bool {
    link::control()
        .is_some_and(|control| control.options().wall && control.period_ns.load(Relaxed) != 0)
}

/// Whether the recorder measures the waits of the thread that has this slot and these scopes.
pub fn is_observed(slot: &Slot, scopes: &ThreadScopes) -> bool {
    let is_left_out = || {
        link::control().is_some_and(|control| control.options().main_thread_only)
            && !slot.is_main_thread()
    };
    let has_wall_scope = PROCESS.is_wall.load(SeqCst) || scopes.is_wall.get();
    link::is_sampled() && (has_wall_scope || is_tree_observed() && !is_left_out())
}

/// Whether it may be measuring those of any thread.
pub fn is_any_observed() -> bool {
    PROCESS.is_wall.load(SeqCst)
        || PROCESS.thread_flags.load(Relaxed) & WALL != 0
        || is_tree_observed()
}

/// Announces another thread, which may be asleep, if the waits of the whole process are wanted.
pub fn start_observing(slot: &Slot) {
    if let tid @ 1.. = slot.tid()
        && (PROCESS.is_wall.load(SeqCst) || is_tree_observed())
    {
        link::emit(Record::Thread { thread: slot.id(), tid });
        link::emit(Record::Mark { thread: slot.id(), cpu_ns: None });
    }
}
