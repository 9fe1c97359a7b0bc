//! Keeps the agent within a seccomp sandbox that the program puts itself in.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use softstep_launch::kernel::calls::TIME_STAMP_COUNTER;
use softstep_launch::kernel::seccomp;
use softstep_launch::search::join;
use softstep_spool::Obstacle;

use super::unseen_threads;
use crate::capture::Thread;
use crate::link;
use crate::signals::{faults, mask, tick_action};
use crate::slots::{self, Slot};
use crate::sys::file::{self, Inherit};
use crate::sys::memory::Reader;
use crate::sys::signal::{self, Blocked, TICK};
use crate::sys::{self, Call, gate, text, time};

/// What strict mode refuses: all but `exit` and `sigreturn`, and the time-stamp counter too.
pub const STRICT: u64 = !(Call::SignalReturn.bit() | Call::HelperExit.bit());

/// The threads that a sandbox is put on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Caller,
    AllThreads,
}

/// What a filter refuses, with the bit that counts it; or nothing if the kernel will not accept it.
///
/// # Safety
/// The filter must not change meanwhile.
pub unsafe fn refusals(program: *const libc::sock_fprog) -> u64 {
    let reader = Reader::default();
    if gate::refused() & Call::ProbePage.bit() != 0 {
        // It cannot be read safely, so assume the worst that leaves the clocks running.
        return STRICT & !TIME_STAMP_COUNTER;
    }
    if !reader.can_read(program as u64, size_of::<libc::sock_fprog>()) {
        return 0;
    }
    // SAFETY: each part is read only after it is found readable.
    unsafe {
        let libc::sock_fprog { len, filter } = program.read_unaligned();
        let bytes = usize::from(len) * size_of::<libc::sock_filter>();
        if len == 0 || !filter.is_aligned() || !reader.can_read(filter as u64, bytes) {
            return 0;
        }
        seccomp::refusals(core::slice::from_raw_parts(filter, len.into())) | gate::next_tally_bit()
    }
}

/// Runs `install`, a system call that puts a sandbox in place. The refusals hold for every thread,
/// though the sandbox may not.
pub fn enter(refused: u64, reach: Reach, install: impl FnOnce() -> libc::c_long) -> libc::c_long {
    if refused == 0 || !link::is_active() {
        return install();
    }
    // In a process that the agent has not been told of, the threads that it knows are another's.
    let reaches_others = reach == Reach::AllThreads && link::is_caller();
    if reaches_others {
        unseen_threads::prepare_for_filter(refused);
    }
    let forbids_handlers = refused & Call::SignalReturn.bit() != 0 && link::is_caller();
    if forbids_handlers {
        stop_sampling();
        if reaches_others && slots::in_use().nth(1).is_some() {
            await_other_threads();
        }
        faults::stop_guarding();
    }
    let added = gate::refuse(refused);
    if reaches_others {
        gate::await_permits(refused, gate::refused() & !added);
    }
    let result = install();
    if result < 0 {
        gate::allow(added);
        if forbids_handlers && tick_action::is_taken_over() {
            tick_action::reinstall();
        }
    }
    result
}

/// A tick would be fatal where a handler may not return, so every clock goes first.
fn stop_sampling() {
    link::decline(Obstacle::Sandboxed);
    let blocked = Blocked::all();
    close_all_clocks();
    if let (Some(blocked), Some(thread)) = (blocked, Thread::current()) {
        mask::discard_pending_ticks(&thread.clocks, &blocked);
    }
}

fn close_all_clocks() {
    slots::in_use().for_each(|slot| slot.clocks.close());
}

/// Waits until no other thread has a tick pending, or is in the middle of one.
fn await_other_threads() {
    const PAUSE_NS: u64 = 1_000_000;
    /// Nothing shows that the kernel is just building a handler's frame for a thread, so all must
    /// stay quiet for this many pauses.
    const QUIET_PAUSES: u32 = 25;
    const MOST_PAUSES: u32 = 5000;

    if tick_action::is_taken_over() && !tick_action::current().has_handler() {
        tick_action::hand_back();
    }
    let mut quiet_pauses = 0;
    for _ in 0..MOST_PAUSES {
        let is_busy = |slot: &Slot| slot.is_in_handler.load(Relaxed);
        quiet_pauses = if slots::in_use().any(is_busy) { 0 } else { quiet_pauses + 1 };
        if quiet_pauses > QUIET_PAUSES && is_any_entering_or_leaving_handler() {
            quiet_pauses = 0;
        }
        if quiet_pauses > QUIET_PAUSES || !time::sleep_on(&AtomicU32::new(0), 0, PAUSE_NS) {
            break;
        }
    }
    // A handler may have opened an event meanwhile.
    close_all_clocks();
}

/// Whether the kernel shows a thread with a tick on its way, or with the mask of the handler. No
/// flag of the agent's can cover the way into a handler and out of it.
fn is_any_entering_or_leaving_handler() -> bool {
    let is_in_transit = |tid: u32| {
        let (mut digits, mut path) = ([0; 20], [0; 48]);
        let path = join(
            &mut path,
            &[b"/proc/self/task/", text::decimal(tid.into(), &mut digits), b"/status"],
        )?;
        // In this order, since a tick goes from the one state to the other.
        let pending = file::number_after(path, b"\nSigPnd:", 16)?;
        let mask = file::number_after(path, b"\nSigBlk:", 16)?;
        Some(pending & !mask & TICK != 0 || signal::is_agent_mask(mask))
    };
    let own_tid = sys::tid();
    let check = || {
        let tids = slots::in_use().map(Slot::tid);
        Ok(tids.filter(|&tid| Some(tid) != own_tid).any(|tid| is_in_transit(tid) == Some(true)))
    };
    Blocked::all()
        .is_some_and(|blocked| file::unobserved(&blocked, Inherit::Nothing, check) == Ok(true))
}

/// Declines an image that starts inside a sandbox where it cannot be sampled.
pub fn decline_if_fatal() {
    let needed =
        [Call::SignalReturn, Call::SetAction, Call::SignalStack, Call::TimerCreate, Call::TimerSet];
    if needed.iter().any(|call| gate::refused() & call.bit() != 0) {
        link::decline(Obstacle::Sandboxed);
    }
}
