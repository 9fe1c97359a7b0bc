//! A lock for the rare calls by which a program sets profiling up. A sample never takes one.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::signal::Blocked;

const RETRY_NS: u64 = 100_000;

/// The id of the process that holds it, or 0. So a forked copy finds it free.
pub struct Lock(AtomicU32);

pub struct Held<'a>(&'a Lock);

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    /// With signals blocked, a handler cannot come to wait for its own thread.
    pub fn hold<'a>(&'a self, _: &'a Blocked) -> Held<'a> {
        let pid = super::pid().unwrap_or(u32::MAX);
        while self
            .0
            .fetch_update(Acquire, Relaxed, |holder| (holder != pid).then_some(pid))
            .is_err()
        {
            super::time::sleep_on(&self.0, pid, RETRY_NS);
        }
        Held(self)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.0.store(0, Release);
    }
}

/// A value behind such a lock.
pub struct Guarded<T>(Lock, UnsafeCell<T>);

// SAFETY: the value is touched only under the lock.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self(Lock::new(), UnsafeCell::new(value))
    }

    /// `None` if a sandbox keeps signals from being blocked.
    pub fn with<R>(&self, work: impl FnOnce(&mut T, &Blocked) -> R) -> Option<R> {
        let blocked = Blocked::all()?;
        let _held = self.0.hold(&blocked);
        // SAFETY: the lock is held.
        Some(work(unsafe { &mut *self.1.get() }, &blocked))
    }
}
