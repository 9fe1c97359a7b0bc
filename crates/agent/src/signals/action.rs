//! A signal's action, and the one that the kernel really has.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use libc::{SIG_DFL, SIG_IGN};
use libc::{c_int, sigaction};

use crate::loader::{self, next};
use crate::sys::gate::Permit;
use crate::sys::memory::Reader;
use crate::sys::{self, Call, Errno, signal};

/// libc adds this flag to every action, and shows it.
pub const SA_RESTORER: c_int = 0x0400_0000;

#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub flags: c_int,
    pub mask: u64,
}

/// An action that a handler on any thread may read.
pub struct SharedAction {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

impl SharedAction {
    pub const fn new() -> Self {
        Self {
            handler: AtomicUsize::new(SIG_DFL),
            flags: AtomicI32::new(0),
            mask: AtomicU64::new(0),
        }
    }

    pub fn get(&self) -> Action {
        Action {
            handler: self.handler.load(Acquire),
            flags: self.flags.load(Relaxed),
            mask: self.mask.load(Relaxed),
        }
    }

    pub fn set(&self, action: Action) {
        self.flags.store(action.flags, Relaxed);
        self.mask.store(action.mask, Relaxed);
        self.handler.store(action.handler, Release);
    }
}

/// The address of the agent's own handler, or 0 until it has been installed.
static AGENT_HANDLER: AtomicUsize = AtomicUsize::new(0);

pub(super) fn note_agent_handler(address: usize) {
    AGENT_HANDLER.store(address, Release);
}

pub(super) fn agent_handler() -> usize {
    AGENT_HANDLER.load(Acquire)
}

pub(super) fn is_agent_handler(handler: usize) -> bool {
    handler != SIG_DFL && handler == agent_handler()
}

impl Action {
    pub fn from_libc(action: &sigaction) -> Self {
        Self {
            handler: action.sa_sigaction,
            flags: action.sa_flags,
            mask: signal::word(&action.sa_mask),
        }
    }

    pub fn to_libc(self) -> sigaction {
        let sa_mask = signal::to_set(self.mask);
        sigaction { sa_sigaction: self.handler, sa_mask, sa_flags: self.flags, sa_restorer: None }
    }

    pub fn has_handler(self) -> bool {
        ![SIG_DFL, SIG_IGN].contains(&self.handler)
    }
}

/// Sets or only reads the kernel's action for a signal, and returns the one before.
pub fn exchange_real(signal: c_int, action: Option<Action>) -> sys::Result<Action> {
    let _permit = Permit::new(Call::SetAction.bit())?;
    let real = next!(sigaction: fn(c_int, Option<&sigaction>, &mut sigaction) -> c_int);
    let mut before = Action::default().to_libc();
    // SAFETY: libc's own function, which adds the code that returns from a handler.
    let status = unsafe { real(signal, action.map(Action::to_libc).as_ref(), &mut before) };
    if status == 0 { Ok(Action::from_libc(&before)) } else { Err(Errno(sys::errno())) }
}

/// # Safety
/// The program must have given this address as a signal handler, so that its code stays loaded.
pub(super) unsafe fn is_in_go_runtime(handler: usize) -> bool {
    let reader = Reader::default();
    // SAFETY: as the caller promises.
    unsafe { loader::object_at(handler as u64, &reader) }
        .is_some_and(|object| object.is_go() || object.entry.symbol("_cgo_topofstack").is_some())
}
