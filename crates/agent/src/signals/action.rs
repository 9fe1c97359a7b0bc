//! The program's action for the tick signal.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};
use libc::{c_int, sigaction};

use super::{TICK, TICK_SIGNAL, faults, redirect};
use crate::interpose::next;
use crate::memory::Reader;
use crate::sys::gate::Permit;
use crate::sys::{Call, signal};
use crate::{loader, process, x86_64};

/// libc adds this flag to every action, and shows it.
pub const SA_RESTORER: c_int = 0x0400_0000;

#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub flags: c_int,
    pub mask: u64,
}

/// An action that a handler on any thread may read.
pub struct Record {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

impl Record {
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

/// An action is three words, so each change fills the next of a few records and then points to it.
static RECORDS: [Record; 8] = [const { Record::new() }; 8];
/// The action that the program had before one was installed where no wrapper saw it.
static DISPLACED: Record = Record::new();
static LAST_FILLED: AtomicUsize = AtomicUsize::new(0);
static CURRENT: AtomicUsize = AtomicUsize::new(0);
static IS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);
static IS_GO: AtomicBool = AtomicBool::new(false);

impl Action {
    pub fn from_libc(action: &sigaction) -> Self {
        Self {
            handler: action.sa_sigaction,
            flags: action.sa_flags,
            mask: super::mask::word(&action.sa_mask),
        }
    }

    pub fn to_libc(self) -> sigaction {
        let sa_mask = super::mask::to_set(self.mask);
        sigaction { sa_sigaction: self.handler, sa_mask, sa_flags: self.flags, sa_restorer: None }
    }

    pub fn has_handler(self) -> bool {
        ![SIG_DFL, SIG_IGN].contains(&self.handler)
    }

    fn read(index: usize) -> Self {
        RECORDS[index % RECORDS.len()].get()
    }

    /// Makes this the program's action, and returns the one before.
    fn store(self) -> Self {
        let index = LAST_FILLED.fetch_add(1, Relaxed).wrapping_add(1);
        RECORDS[index % RECORDS.len()].set(self);
        Self::read(CURRENT.swap(index, AcqRel))
    }
}

/// The program's action for the tick signal.
pub fn current() -> Action {
    Action::read(CURRENT.load(Acquire))
}

pub fn is_taken_over() -> bool {
    IS_TAKEN_OVER.load(Acquire)
}

#[inline]
pub fn is_go() -> bool {
    IS_GO.load(Relaxed)
}

pub fn entry_address() -> usize {
    x86_64::signal_entry as *const () as usize
}

/// Sets or only reads the kernel's action for a signal, and returns the one before.
pub fn exchange_real(signal: c_int, action: Option<Action>) -> Option<Action> {
    let _permit = Permit::new(Call::SetAction.bit()).ok()?;
    let real = next!(sigaction: fn(c_int, Option<&sigaction>, &mut sigaction) -> c_int);
    let mut before = Action::default().to_libc();
    // SAFETY: libc's own function, which adds the code that returns from a handler.
    let status = unsafe { real(signal, action.map(Action::to_libc).as_ref(), &mut before) };
    (status == 0).then(|| Action::from_libc(&before))
}

/// Installs the agent's handler. A call that the program's own signal interrupts must restart or
/// not as the program chose.
pub fn reinstall() -> Option<Action> {
    let program = current();
    let restart = if program.has_handler() { program.flags & SA_RESTART } else { SA_RESTART };
    let flags = SA_SIGINFO | SA_ONSTACK | restart;
    exchange_real(
        TICK_SIGNAL,
        Some(Action { handler: entry_address(), flags, mask: signal::agent_mask() }),
    )
}

/// Takes the tick signal, and keeps the action that it had as the program's.
pub fn take_over() -> Option<()> {
    exchange_real(TICK_SIGNAL, None)?.store();
    if redirect::is_possible() {
        faults::guard();
    }
    reinstall()?;
    IS_TAKEN_OVER.store(true, Release);
    Some(())
}

/// Takes the tick signal again if it has been given another action where no wrapper saw it, and
/// says whether it had been. That action becomes the program's.
pub fn take_back() -> bool {
    let is_other = |real: &Action| real.handler != entry_address() && real.has_handler();
    let other = exchange_real(TICK_SIGNAL, None).filter(is_other);
    let other = other.filter(|_| is_taken_over() && process::is_caller());
    other.and_then(|other| exchange(Some(other))).map(|before| DISPLACED.set(before)).is_some()
}

/// The action that such a handler means when it passes a signal on to the agent's.
pub fn displaced() -> Action {
    DISPLACED.get()
}

/// Sets or only reads the program's action for the tick signal, and returns the one before.
/// `None` means that the kernel's action is the program's, so the caller should ask libc.
pub fn exchange(action: Option<Action>) -> Option<Action> {
    if !is_taken_over() {
        return None;
    }
    if !process::is_caller() {
        // It shares this memory, but has signal actions of its own and no clock.
        hand_back();
        return None;
    }
    let Some(action) = action else { return Some(current()) };
    // What a raw system call has shown the program stands for the action behind it.
    let action = if action.handler == entry_address() { displaced() } else { action };
    IS_GO.store(action.has_handler() && is_in_go_runtime(action.handler), Relaxed);
    let unblockable = signal::bit(libc::SIGKILL) | signal::bit(libc::SIGSTOP);
    let before =
        Action { mask: action.mask & !unblockable, flags: action.flags | SA_RESTORER, ..action }
            .store();
    reinstall();
    Some(before)
}

/// Makes the program's action the kernel's. If that has no handler, the kernel drops the signal
/// wherever it is pending.
pub fn hand_back() {
    if exchange_real(TICK_SIGNAL, None).is_some_and(|real| real.handler == entry_address()) {
        exchange_real(TICK_SIGNAL, Some(current()));
    }
}

pub fn is_in_go_runtime(handler: usize) -> bool {
    loader::object_at(handler as u64, &Reader::default())
        .is_some_and(|object| object.is_go() || object.entry.symbol("_cgo_topofstack").is_some())
}

/// Really ignores the signal if the program does, since `exec` keeps that but drops a handler.
/// Returns whether [`reinstall`] is needed afterwards.
pub fn expose_if_ignored() -> bool {
    if !is_taken_over() || current().handler != SIG_IGN {
        return false;
    }
    hand_back();
    process::is_caller()
}

/// Does what the kernel does before it runs a handler, and returns the action if it has one.
pub fn enter_handler(interrupted_mask: u64) -> Option<Action> {
    let action = current();
    if !action.has_handler() {
        return None;
    }
    if action.flags & SA_RESETHAND != 0 {
        Action { handler: SIG_DFL, ..action }.store();
    }
    let own = if action.flags & SA_NODEFER == 0 { TICK } else { 0 };
    let _ = signal::set_mask(interrupted_mask | action.mask | own);
    Some(action)
}
