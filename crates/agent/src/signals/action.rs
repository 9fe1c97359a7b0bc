//! The program's action for the tick signal, and the change that its other actions need.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};
use libc::{c_int, sigaction};

use super::{TICK, TICK_SIGNAL};
use crate::interpose::next;
use crate::memory::Reader;
use crate::sys::gate::Permit;
use crate::sys::{Call, signal};
use crate::{loader, process, x86_64};

/// libc adds this flag to every action, and shows it.
const SA_RESTORER: c_int = 0x0400_0000;

#[derive(Clone, Copy, Default)]
pub struct Action {
    pub handler: usize,
    pub flags: c_int,
    pub mask: u64,
}

/// An action is three words that a handler on any thread may read, so each change fills the next
/// of a few records and then points to it.
struct Record {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

static RECORDS: [Record; 8] = [const {
    Record { handler: AtomicUsize::new(SIG_DFL), flags: AtomicI32::new(0), mask: AtomicU64::new(0) }
}; 8];
static LAST_FILLED: AtomicUsize = AtomicUsize::new(0);
static CURRENT: AtomicUsize = AtomicUsize::new(0);
static IS_TAKEN_OVER: AtomicBool = AtomicBool::new(false);
static IS_GO: AtomicBool = AtomicBool::new(false);
/// The signals to whose masks the tick signal has been added.
static PADDED: AtomicU64 = AtomicU64::new(0);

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
        let Record { handler, flags, mask } = &RECORDS[index % RECORDS.len()];
        Self {
            handler: handler.load(Relaxed),
            flags: flags.load(Relaxed),
            mask: mask.load(Relaxed),
        }
    }

    /// Makes this the program's action, and returns the one before.
    fn store(self) -> Self {
        let index = LAST_FILLED.fetch_add(1, Relaxed).wrapping_add(1);
        let record = &RECORDS[index % RECORDS.len()];
        record.handler.store(self.handler, Relaxed);
        record.flags.store(self.flags, Relaxed);
        record.mask.store(self.mask, Relaxed);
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

fn entry_address() -> usize {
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
    exchange_real(TICK_SIGNAL, Some(Action { handler: entry_address(), flags, mask: u64::MAX }))
}

/// Takes the tick signal, and keeps the action that it had as the program's.
pub fn take_over() -> Option<()> {
    exchange_real(TICK_SIGNAL, None)?.store();
    reinstall()?;
    IS_TAKEN_OVER.store(true, Release);
    Some(())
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

fn is_in_go_runtime(handler: usize) -> bool {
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

/// Does what the kernel does before it runs a handler, and returns that handler, or 0 for none.
pub fn enter_handler(interrupted_mask: u64) -> usize {
    let action = current();
    if !action.has_handler() {
        return 0;
    }
    if action.flags & SA_RESETHAND != 0 {
        Action { handler: SIG_DFL, ..action }.store();
    }
    let own = if action.flags & SA_NODEFER == 0 { TICK } else { 0 };
    let _ = signal::set_mask(interrupted_mask | action.mask | own);
    action.handler
}

pub fn padded() -> u64 {
    PADDED.load(Relaxed)
}

/// Whether ticks must wait while this action's handler runs: an alternate stack that is sized for
/// one frame has no room for a second. A handler with `SA_NODEFER` expects to `longjmp` out with
/// nothing left blocked, so it is left alone.
pub fn needs_padding(action: Action) -> bool {
    let is_on_stack = action.flags & (SA_ONSTACK | SA_NODEFER) == SA_ONSTACK;
    is_taken_over() && action.has_handler() && is_on_stack && action.mask & TICK == 0
}

pub fn note_padding(signal: c_int, is_padded: bool) {
    let bit = signal::bit(signal);
    if (padded() & bit != 0) != is_padded && process::is_caller() {
        PADDED.fetch_xor(bit, Relaxed);
    }
}
