//! Signals, taken in by waiting rather than by handlers.

use std::time::Duration;

use libc::c_int;

/// A set of signals.
#[derive(Clone, Copy)]
pub struct Set(libc::sigset_t);

/// A signal that was taken.
#[derive(Clone, Copy)]
pub struct Taken {
    pub signal: c_int,
    /// The process that sent it, if one did.
    pub sender: Option<u32>,
}

impl Set {
    pub fn of(signals: impl IntoIterator<Item = c_int>) -> Self {
        // SAFETY: zeroes are the empty set; a signal that libc keeps for itself is refused.
        unsafe {
            let mut set = std::mem::zeroed();
            for signal in signals {
                libc::sigaddset(&mut set, signal);
            }
            Self(set)
        }
    }

    /// Changes the calling thread's mask, and returns the one before.
    pub fn apply(&self, how: c_int) -> Self {
        let mut before = Self::of([]);
        // SAFETY: both are valid sets.
        unsafe { libc::pthread_sigmask(how, &self.0, &mut before.0) };
        before
    }

    /// Takes one of these blocked signals, if one comes in time.
    pub fn take(&self, patience: Duration) -> Option<Taken> {
        let time = libc::timespec {
            tv_sec: patience.as_secs() as i64,
            tv_nsec: patience.subsec_nanos().into(),
        };
        // SAFETY: zeroes are a valid `siginfo_t`, which the kernel fills.
        unsafe {
            let mut info = std::mem::zeroed();
            let signal = libc::sigtimedwait(&self.0, &mut info, &time);
            let sender = (info.si_code <= 0).then(|| info.si_pid() as u32);
            (signal > 0).then_some(Taken { signal, sender })
        }
    }
}

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid action, which the call only fills.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes a signal ignored, or else gives it its default action.
pub fn set_ignored(signal: c_int, ignored: bool) {
    // SAFETY: neither value is a handler.
    unsafe { libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

pub fn send(pid: u32, signal: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Has this process suffer a signal's default action. It returns if that is not to die.
pub fn suffer(signal: c_int) {
    set_ignored(signal, false);
    // glibc has had its own `gettid` only since 2.30.
    let thread = rustix::thread::gettid().as_raw_pid();
    // SAFETY: it takes no pointer. libc's `raise` would refuse the signals that libc uses.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), thread, signal) };
    Set::of([signal]).apply(libc::SIG_UNBLOCK).apply(libc::SIG_SETMASK);
}
