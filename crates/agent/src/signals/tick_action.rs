//! The program's action for the tick signal, which the kernel does not have.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use libc::{SA_NODEFER, SA_ONSTACK, SA_RESETHAND, SA_RESTART, SA_SIGINFO, SIG_DFL, SIG_IGN};

use super::action::{
    Action, SA_RESTORER, SharedAction, agent_handler, exchange_real, is_agent_handler,
    is_in_go_runtime,
};
use crate::sys::signal::{self, TICK, TICK_SIGNAL};
use crate::{link, sys};

const VERSIONS: usize = 8;

/// A forked child inherits its parent's signal actions, and so all of this.
struct ProgramAction {
    /// An action is three words, so each change fills the next of these and then points to it.
    versions: [SharedAction; VERSIONS],
    last_filled: AtomicUsize,
    current: AtomicUsize,
    /// The action that the program had before one was installed where no wrapper saw it.
    displaced: SharedAction,
    is_taken_over: AtomicBool,
    is_go: AtomicBool,
}

static PROGRAM: ProgramAction = ProgramAction {
    versions: [const { SharedAction::new() }; VERSIONS],
    last_filled: AtomicUsize::new(0),
    current: AtomicUsize::new(0),
    displaced: SharedAction::new(),
    is_taken_over: AtomicBool::new(false),
    is_go: AtomicBool::new(false),
};

pub fn current() -> Action {
    PROGRAM.versions[PROGRAM.current.load(Acquire) % VERSIONS].get()
}

/// Makes this the program's action, and returns the one before.
fn store(action: Action) -> Action {
    let index = PROGRAM.last_filled.fetch_add(1, Relaxed).wrapping_add(1);
    PROGRAM.versions[index % VERSIONS].set(action);
    PROGRAM.versions[PROGRAM.current.swap(index, AcqRel) % VERSIONS].get()
}

/// Whether the agent's handler has taken the place of the program's action.
pub fn is_taken_over() -> bool {
    PROGRAM.is_taken_over.load(Acquire)
}

/// Whether the program's handler is the Go runtime's.
#[inline]
pub fn is_go() -> bool {
    PROGRAM.is_go.load(Relaxed)
}

/// Installs the agent's handler. A call that the program's own signal interrupts must restart or
/// not as the program chose.
fn install() -> sys::Result<Action> {
    let program = current();
    let restart = if program.has_handler() { program.flags & SA_RESTART } else { SA_RESTART };
    let flags = SA_SIGINFO | SA_ONSTACK | restart;
    exchange_real(
        TICK_SIGNAL,
        Some(Action { handler: agent_handler(), flags, mask: signal::agent_mask() }),
    )
}

/// Notes the action that the kernel has as the program's.
pub(super) fn adopt_kernels() -> sys::Result<()> {
    store(exchange_real(TICK_SIGNAL, None)?);
    Ok(())
}

pub(super) fn take_over() -> sys::Result<()> {
    install()?;
    PROGRAM.is_taken_over.store(true, Release);
    Ok(())
}

/// Installs the agent's handler again. If a sandbox forbids that, the kernel keeps what it has.
pub fn reinstall() {
    let _ = install();
}

/// Takes the tick signal again if it has been given another action where no wrapper saw it, and
/// says whether it had been. That action becomes the program's.
pub fn take_back() -> bool {
    let is_other = |real: &Action| !is_agent_handler(real.handler) && real.has_handler();
    let other = exchange_real(TICK_SIGNAL, None).ok().filter(is_other);
    let other = other.filter(|_| is_taken_over() && link::is_caller());
    other
        .and_then(|other| exchange(Some(other)))
        .map(|before| PROGRAM.displaced.set(before))
        .is_some()
}

/// The action that such a handler means when it passes a signal on to the agent's.
pub fn displaced() -> Action {
    PROGRAM.displaced.get()
}

/// Sets or only reads the program's action for the tick signal, and returns the one before.
/// `None` means that the kernel's action is the program's, so the caller should ask libc.
pub fn exchange(action: Option<Action>) -> Option<Action> {
    if !is_taken_over() {
        return None;
    }
    if !link::is_caller() {
        // A `vfork` child shares this memory, but has signal actions of its own and no clock.
        hand_back();
        return None;
    }
    let Some(action) = action else { return Some(current()) };
    // A raw system call may have shown the program the agent's handler. By putting that back, it
    // means the action that it had before.
    let action = if is_agent_handler(action.handler) { displaced() } else { action };
    // SAFETY: the program is installing that handler.
    let is_go = action.has_handler() && unsafe { is_in_go_runtime(action.handler) };
    PROGRAM.is_go.store(is_go, Relaxed);
    let unblockable = signal::bit(libc::SIGKILL) | signal::bit(libc::SIGSTOP);
    let before = store(Action {
        mask: action.mask & !unblockable,
        flags: action.flags | SA_RESTORER,
        ..action
    });
    reinstall();
    Some(before)
}

/// Makes the program's action the kernel's. If that has no handler, the kernel drops the signal
/// wherever it is pending.
pub fn hand_back() {
    if exchange_real(TICK_SIGNAL, None).is_ok_and(|real| is_agent_handler(real.handler)) {
        let _ = exchange_real(TICK_SIGNAL, Some(current()));
    }
}

/// Really ignores the signal if the program does, since `exec` keeps that but drops a handler.
/// Returns whether [`reinstall`] is needed afterwards.
pub fn expose_if_ignored() -> bool {
    if !is_taken_over() || current().handler != SIG_IGN {
        return false;
    }
    hand_back();
    link::is_caller()
}

/// Does what the kernel does before it runs a handler, and returns the action if it has one.
pub fn enter_handler(interrupted_mask: u64) -> Option<Action> {
    let action = current();
    if !action.has_handler() {
        return None;
    }
    if action.flags & SA_RESETHAND != 0 {
        store(Action { handler: SIG_DFL, ..action });
    }
    let own = if action.flags & SA_NODEFER == 0 { TICK } else { 0 };
    let _ = signal::set_mask(interrupted_mask | action.mask | own);
    Some(action)
}
