//! Wakes the recorder, and waits for it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use softstep_spool::Control;

use super::mapping::control;
use crate::sys::{self, Errno};

/// How long to wait for a recorder whose heartbeat has stopped.
const SILENCE_NS: u64 = 2_000_000_000;
/// How long to wait for one that is alive.
const TIMEOUT_NS: u64 = 30_000_000_000;
const POLL_NS: u64 = 100_000_000;

/// How soon the recorder has to read what has just been written.
#[derive(Clone, Copy)]
pub enum Urgency {
    /// As soon as it is awake anyway, as it often is in wall mode. This makes no system call.
    NextRead,
    /// At once.
    Now,
}

pub fn notify(urgency: Urgency) {
    let Some(control) = control() else { return };
    match urgency {
        Urgency::NextRead => _ = control.doorbell.fetch_add(1, SeqCst),
        Urgency::Now => sys::time::increment_and_wake(&control.doorbell),
    }
}

/// Wakes the recorder only if it has had no records for a while, and so reads the spool seldom.
#[inline]
pub(super) fn wake_if_idle(control: &Control) {
    if control.is_idle.load(SeqCst) != 0 && control.is_idle.swap(0, SeqCst) != 0 {
        sys::time::increment_and_wake(&control.doorbell);
    }
}

/// Waits, for a bounded time, until every file that has been asked for is written.
pub fn await_outputs() -> sys::Result<()> {
    let control = control().ok_or(Errno(libc::ESRCH))?;
    let request = control.asked.fetch_add(1, SeqCst).wrapping_add(1);
    notify(Urgency::Now);
    let start_ns = sys::time::now_ns();
    let (mut heartbeat, mut heard_ns) = (control.heartbeat.load(Relaxed), start_ns);
    loop {
        let (served, now_ns) = (control.served.load(SeqCst), sys::time::now_ns());
        if served.wrapping_sub(request) as i32 >= 0 {
            return Ok(());
        }
        if core::mem::replace(&mut heartbeat, control.heartbeat.load(Relaxed)) != heartbeat {
            heard_ns = now_ns;
        } else if now_ns > heard_ns + SILENCE_NS {
            control.last_heartbeat.store(heartbeat.wrapping_add(1), Relaxed);
        }
        let is_gone = control.last_heartbeat.load(Relaxed) == heartbeat.wrapping_add(1);
        if is_gone
            || now_ns > start_ns + TIMEOUT_NS
            || !sys::time::sleep_on(&control.served, served, POLL_NS)
        {
            return Err(Errno(libc::ETIMEDOUT));
        }
    }
}
