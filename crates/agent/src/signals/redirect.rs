//! The program's actions for signals other than the tick.
//!
//! Most go to the kernel as they are. These are redirected through the agent's handler, which then
//! jumps to the program's:
//!
//! - those with `SA_ONSTACK`, since the kernel knows the agent's [`stack`](super::stack) only;
//! - those for [`faults`], which may be the agent's own;
//! - under [`gvisor`], every handler.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use libc::{SA_NODEFER, SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIG_IGN, c_int};

use super::action::{self, Action, Record, SA_RESTORER, entry_address};
use super::{TICK, TICK_SIGNAL, faults, gvisor};
use crate::sys::signal::bit;
use crate::{loader, process};

/// The flags that the kernel's action may have and the program's not.
const ADDED_FLAGS: c_int = SA_SIGINFO | SA_ONSTACK | SA_RESTORER;

/// By signal: the program's action when the signal was last redirected.
static ACTIONS: [Record; 64] = [const { Record::new() }; 64];
/// The signals to whose masks the tick signal has been added.
static PADDED: AtomicU64 = AtomicU64::new(0);
static HAS_GO_HANDLER: AtomicBool = AtomicBool::new(false);

fn record(signal: c_int) -> Option<&'static Record> {
    ACTIONS.get(usize::try_from(signal).ok()?.checked_sub(1)?)
}

/// The program's action for a signal that is redirected.
pub fn action_of(signal: c_int) -> Action {
    record(signal).map(Record::get).unwrap_or_default()
}

/// The same, for a handler that has taken the agent's place unseen and passes a signal on. It would
/// not have passed on a fault that it meant to survive.
pub fn chained_action(signal: c_int) -> Action {
    let action = action_of(signal);
    if action.handler == SIG_DFL && faults::is_fault_signal(signal) {
        action::exchange_real(signal, Some(action));
    }
    action
}

pub fn padded() -> u64 {
    PADDED.load(Relaxed)
}

/// Go takes the kernel's alternate stack for its own, and its threads' stacks have no room for any
/// handler.
pub fn has_go_handler() -> bool {
    HAS_GO_HANDLER.load(Relaxed) || action::is_go()
}

/// Whether the agent sees the program's calls of `sigaction`, and the kernel sees the agent's. A
/// library in between, such as the JVM's libjsig, would take the agent's handler for the program's.
pub fn is_possible() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    if ANSWER.load(Relaxed) == UNKNOWN {
        ANSWER.store((loader::is_next_in_libc("sigaction") && !loader::is_late()).into(), Relaxed);
    }
    ANSWER.load(Relaxed) == 1
}

/// Whether ticks must wait while this action's handler runs: an alternate stack that is sized for
/// one frame has no room for a second. A handler with `SA_NODEFER` expects to `longjmp` out with
/// nothing left blocked, so it is left alone.
fn needs_padding(action: Action) -> bool {
    let is_on_stack = action.flags & (SA_ONSTACK | SA_NODEFER) == SA_ONSTACK;
    action::is_taken_over() && action.has_handler() && is_on_stack && action.mask & TICK == 0
}

fn needs_redirection(signal: c_int, action: Action) -> bool {
    match action.handler {
        SIG_IGN => false,
        _ if faults::is_guarded(signal) => true,
        SIG_DFL => false,
        _ if !action::is_taken_over() || !is_possible() => false,
        _ => action.flags & SA_ONSTACK != 0 || gvisor::is_present(),
    }
}

/// What is needed to tell the program's action from the kernel's. Take it before any change.
pub struct Disguise {
    action: Action,
    is_padded: bool,
}

impl Disguise {
    pub fn of(signal: c_int) -> Self {
        let is_padded = record(signal).is_some() && padded() & bit(signal) != 0;
        Self { action: action_of(signal), is_padded }
    }

    pub fn handler_behind(&self, real: usize) -> usize {
        if real == entry_address() { self.action.handler } else { real }
    }

    pub fn action_behind(&self, mut real: Action) -> Action {
        if real.handler == entry_address() {
            real.flags = real.flags & !ADDED_FLAGS | self.action.flags & ADDED_FLAGS;
        }
        real.mask &= if self.is_padded { !TICK } else { !0 };
        Action { handler: self.handler_behind(real.handler), ..real }
    }
}

/// Notes an action that the program asks for, and returns the one that the kernel is to have.
pub fn prepare(signal: c_int, action: Action) -> Action {
    let action = Action { handler: Disguise::of(signal).handler_behind(action.handler), ..action };
    let Some(record) = record(signal).filter(|_| signal != TICK_SIGNAL) else { return action };
    let (is_padded, is_redirected) = (needs_padding(action), needs_redirection(signal, action));
    let is_plain = !is_padded && !is_redirected && padded() & bit(signal) == 0;
    // A `vfork` child shares these records, but has actions of its own.
    if is_plain || !process::is_caller() {
        return action;
    }
    match is_padded {
        true => PADDED.fetch_or(bit(signal), Relaxed),
        false => PADDED.fetch_and(!bit(signal), Relaxed),
    };
    let mask = action.mask | if is_padded { TICK } else { 0 };
    if !is_redirected {
        return Action { mask, ..action };
    }
    if action.flags & SA_ONSTACK != 0
        && !has_go_handler()
        && action::is_in_go_runtime(action.handler)
    {
        HAS_GO_HANDLER.store(true, Relaxed);
    }
    record.set(Action { flags: action.flags | SA_RESTORER, ..action });
    Action { mask, ..redirected(action) }
}

/// The kernel's action that leads to this one. A fault that is to be fatal may be a stack overflow.
pub fn redirected(action: Action) -> Action {
    let stack = if action.has_handler() { 0 } else { SA_ONSTACK };
    Action { handler: entry_address(), flags: action.flags | SA_SIGINFO | stack, ..action }
}

/// Redirects a signal that has the default action, as it has when a program starts.
pub fn begin(signal: c_int) -> Option<()> {
    let before = action::exchange_real(signal, Some(redirected(Action::default())))?;
    if before.handler == SIG_DFL {
        record(signal)?.set(before);
    } else {
        action::exchange_real(signal, Some(prepare(signal, before)));
    }
    Some(())
}

/// Runs `set`, one of libc's older functions, which sets an action by an inner call that no wrapper
/// sees and returns the handler before.
pub fn after_inner_call(signal: c_int, set: impl FnOnce() -> usize) -> usize {
    let disguise = Disguise::of(signal);
    let before = disguise.handler_behind(set());
    if (faults::is_guarded(signal) || gvisor::is_present() && record(signal).is_some())
        && signal != TICK_SIGNAL
        && before != libc::SIG_ERR
        && let Some(real) = action::exchange_real(signal, None)
    {
        action::exchange_real(signal, Some(prepare(signal, real)));
    }
    before
}
