//! A POSIX timer on a thread's CPU time. It fires only as the thread returns to user code.

use core::sync::atomic::{
    AtomicI32,
    Ordering::{Relaxed, SeqCst},
};

use libc::{c_int, siginfo_t};

use super::signal::TICK_SIGNAL;
use super::time::{CpuClock, is_gvisor, to_timespec};
use super::{call, limit};

/// Tells the agent's timers from the program's.
const SIGNATURE: usize = usize::from_be_bytes(*b"softstep");
const RECONFIGURE_SIGNATURE: usize = softstep_spool::RECONFIGURE_SIGNATURE as usize;
/// Timers may use the limit on pending signals divided by this, at most.
const PENDING_SIGNALS_DIVISOR: u64 = 8;

/// What a timer counts. Its clock advances by whole kernel ticks, so a thread that is shorter than
/// a tick is still hit in proportion; the precise clock would almost never expire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    AllTime,
    UserTime,
    /// User time. Its signal is no sample: it asks the thread to set its clocks anew.
    Reconfigure,
}

/// What a timer's signal says.
#[derive(Clone, Copy)]
pub enum Expiry {
    /// So many periods have passed.
    Periodic {
        count: u64,
    },
    Reconfigure,
}

/// One more than a timer's id, or 0.
pub struct Timer(AtomicI32);

impl Timer {
    pub const fn none() -> Self {
        Self(AtomicI32::new(0))
    }

    /// Makes a timer, not yet running, for the process's `ordinal`th thread.
    pub fn create(&self, tid: u32, ordinal: usize, purpose: Purpose) -> bool {
        // gVisor has no such limit, and says 0. Where that is real, the kernel refuses the timer.
        let limit = limit(libc::RLIMIT_SIGPENDING);
        if limit != 0 && ordinal as u64 >= limit / PENDING_SIGNALS_DIVISOR {
            return false;
        }
        let clock = match purpose {
            Purpose::AllTime => CpuClock::AllTicks.of_thread(tid),
            Purpose::UserTime | Purpose::Reconfigure => CpuClock::UserTicks.of_thread(tid),
        };
        let signature =
            if purpose == Purpose::Reconfigure { RECONFIGURE_SIGNATURE } else { SIGNATURE };
        let mut id: c_int = 0;
        // SAFETY: zeroes are a valid `sigevent`; the kernel reads it and writes the id.
        let created = unsafe {
            let mut event: libc::sigevent = core::mem::zeroed();
            event.sigev_value.sival_ptr = signature as *mut _;
            event.sigev_signo = TICK_SIGNAL;
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = tid as c_int;
            call!(TimerCreate, clock, &raw const event, &raw mut id).is_ok()
        };
        if created {
            self.0.store(id + 1, SeqCst);
        }
        created
    }

    pub fn exists(&self) -> bool {
        self.0.load(SeqCst) != 0
    }

    /// Sets the first expiry and the period after it. Zeroes stop it.
    pub fn set(&self, first_ns: u64, period_ns: u64) -> bool {
        // gVisor sleeps for a timer's remaining time, and then reads the CPU clock again. That clock
        // moves in whole ticks, so gVisor would spin on a timer with one nanosecond left.
        let first_ns = rounded_ns(first_ns);
        let times = [to_timespec(period_ns), to_timespec(first_ns)];
        let id = self.0.load(Relaxed) - 1;
        // SAFETY: the kernel reads two times.
        id >= 0 && unsafe { call!(TimerSet, id, 0, &raw const times, 0) }.is_ok()
    }

    pub fn delete(&self) {
        if let id @ 1.. = self.0.swap(0, SeqCst) {
            // SAFETY: it takes no pointer, and the timer is ours.
            let _ = unsafe { call!(TimerDelete, id - 1) };
        }
    }

    /// For a forked child, which does not inherit timers.
    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }
}

/// A time for a timer. Under gVisor it is in whole milliseconds.
#[inline]
pub fn rounded_ns(time_ns: u64) -> u64 {
    if is_gvisor() { time_ns.next_multiple_of(1_000_000) } else { time_ns }
}

/// What a signal stands for, if it is from one of these timers.
#[inline]
pub fn recognise(info: &siginfo_t) -> Option<Expiry> {
    #[repr(C)]
    struct TimerInfo {
        head: [c_int; 4],
        id: c_int,
        overruns: u32,
        value: usize,
    }
    // SAFETY: this is the layout of `siginfo_t` for a timer, and any bits are valid for it.
    let details = unsafe { &*core::ptr::from_ref(info).cast::<TimerInfo>() };
    match (info.si_code, details.value) {
        (libc::SI_TIMER, SIGNATURE) => {
            Some(Expiry::Periodic { count: 1 + u64::from(details.overruns) })
        }
        (libc::SI_TIMER, RECONFIGURE_SIGNATURE) => Some(Expiry::Reconfigure),
        _ => None,
    }
}
