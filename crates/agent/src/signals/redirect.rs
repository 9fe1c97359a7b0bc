//! The program's actions for signals other than the tick.
//!
//! Most go to the kernel as they are. These are redirected through the agent's handler, which then
//! jumps to the program's:
//!
//! - those with `SA_ONSTACK`, since the kernel knows the agent's [`stack`](super::stack) only;
//! - those for [`faults`](super::faults), which may be the agent's own;
//! - under [`gvisor`](super::gvisor), every handler.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use libc::{SA_NODEFER, SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIG_IGN, c_int};

use super::action::{self, Action, SA_RESTORER, SharedAction, agent_handler, is_agent_handler};
use super::tick_action;
use crate::sys::once::CachedWord;
use crate::sys::signal::{self, TICK, TICK_SIGNAL, bit};
use crate::{link, loader, sys};

/// The flags that the kernel's action may have and the program's not.
const ADDED_FLAGS: c_int = SA_SIGINFO | SA_ONSTACK | SA_RESTORER;

/// A forked child inherits its parent's signal actions, and so all of this.
struct Redirections {
    /// By signal: the program's action when the signal was last redirected.
    actions: [SharedAction; 64],
    /// The signals that are *padded*: the tick signal has been added to their handlers' masks.
    padded: AtomicU64,
    has_go_handler: AtomicBool,
    is_possible: CachedWord,
}

static REDIRECTIONS: Redirections = Redirections {
    actions: [const { SharedAction::new() }; 64],
    padded: AtomicU64::new(0),
    has_go_handler: AtomicBool::new(false),
    is_possible: CachedWord::new(),
};

/// Whether this is a signal for faults, and the agent's handler gets those.
pub(super) fn is_guarded(signal: c_int) -> bool {
    signal::is_fault(signal) && signal::admits_faults()
}

fn saved(signal: c_int) -> Option<&'static SharedAction> {
    REDIRECTIONS.actions.get(usize::try_from(signal).ok()?.checked_sub(1)?)
}

/// The program's action for a signal that is redirected.
pub fn action_of(signal: c_int) -> Action {
    saved(signal).map(SharedAction::get).unwrap_or_default()
}

/// The same, for a handler that has taken the agent's place unseen and passes a signal on. It would
/// not have passed on a fault that it meant to survive.
pub fn chained_action(signal: c_int) -> Action {
    let action = action_of(signal);
    if action.handler == SIG_DFL && signal::is_fault(signal) {
        let _ = action::exchange_real(signal, Some(action));
    }
    action
}

pub fn padded() -> u64 {
    REDIRECTIONS.padded.load(Relaxed)
}

/// Go takes the kernel's alternate stack for its own, and its threads' stacks have no room for any
/// handler.
pub fn has_go_handler() -> bool {
    REDIRECTIONS.has_go_handler.load(Relaxed) || tick_action::is_go()
}

/// Whether the agent sees the program's calls of `sigaction`, and the kernel sees the agent's. A
/// library in between, such as the JVM's libjsig, would take the agent's handler for the program's.
pub fn is_possible() -> bool {
    let ask = || (loader::is_next_in_libc("sigaction") && !loader::is_late()).into();
    REDIRECTIONS.is_possible.get_or(ask) == 1
}

/// Whether ticks must wait while this action's handler runs: an alternate stack that is sized for
/// one frame has no room for a second. A handler with `SA_NODEFER` expects to `longjmp` out with
/// nothing left blocked, so it is left alone.
fn needs_padding(action: Action) -> bool {
    let is_on_stack = action.flags & (SA_ONSTACK | SA_NODEFER) == SA_ONSTACK;
    tick_action::is_taken_over() && action.has_handler() && is_on_stack && action.mask & TICK == 0
}

fn needs_redirection(signal: c_int, action: Action) -> bool {
    match action.handler {
        SIG_IGN => false,
        _ if is_guarded(signal) => true,
        SIG_DFL => false,
        _ if !tick_action::is_taken_over() || !is_possible() => false,
        _ => action.flags & SA_ONSTACK != 0 || sys::is_gvisor(),
    }
}

/// How one signal is redirected, from which the program's action can be recovered given the
/// kernel's. Take it before any change.
pub struct Redirection {
    action: Action,
    is_padded: bool,
}

impl Redirection {
    pub fn of(signal: c_int) -> Self {
        let is_padded = saved(signal).is_some() && padded() & bit(signal) != 0;
        Self { action: action_of(signal), is_padded }
    }

    pub fn handler_behind(&self, real: usize) -> usize {
        if is_agent_handler(real) { self.action.handler } else { real }
    }

    pub fn action_behind(&self, mut real: Action) -> Action {
        if is_agent_handler(real.handler) {
            real.flags = real.flags & !ADDED_FLAGS | self.action.flags & ADDED_FLAGS;
        }
        real.mask &= if self.is_padded { !TICK } else { !0 };
        Action { handler: self.handler_behind(real.handler), ..real }
    }
}

/// Notes an action that the program asks for, and returns the one that the kernel is to have.
pub fn prepare(signal: c_int, action: Action) -> Action {
    let action =
        Action { handler: Redirection::of(signal).handler_behind(action.handler), ..action };
    let Some(saved) = saved(signal).filter(|_| signal != TICK_SIGNAL) else { return action };
    let (is_padded, is_redirected) = (needs_padding(action), needs_redirection(signal, action));
    let is_plain = !is_padded && !is_redirected && padded() & bit(signal) == 0;
    // A `vfork` child shares these variables, but has actions of its own.
    if is_plain || !link::is_caller() {
        return action;
    }
    match is_padded {
        true => REDIRECTIONS.padded.fetch_or(bit(signal), Relaxed),
        false => REDIRECTIONS.padded.fetch_and(!bit(signal), Relaxed),
    };
    let mask = action.mask | if is_padded { TICK } else { 0 };
    if !is_redirected {
        return Action { mask, ..action };
    }
    if action.flags & SA_ONSTACK != 0
        && !has_go_handler()
        // SAFETY: the program is installing that handler.
        && unsafe { action::is_in_go_runtime(action.handler) }
    {
        REDIRECTIONS.has_go_handler.store(true, Relaxed);
    }
    saved.set(Action { flags: action.flags | SA_RESTORER, ..action });
    Action { mask, ..redirected(action) }
}

/// The kernel's action that leads to this one. A fault that is to be fatal may be a stack overflow.
pub fn redirected(action: Action) -> Action {
    let stack = if action.has_handler() { 0 } else { SA_ONSTACK };
    Action { handler: agent_handler(), flags: action.flags | SA_SIGINFO | stack, ..action }
}

/// Redirects a signal, which most likely has the default action, as it has when a program starts.
pub(super) fn begin(signal: c_int) -> sys::Result<()> {
    let before = action::exchange_real(signal, Some(redirected(Action::default())))?;
    if before.handler == SIG_DFL {
        saved(signal).inspect(|saved| saved.set(before));
    } else {
        action::exchange_real(signal, Some(prepare(signal, before)))?;
    }
    Ok(())
}

/// Runs `set`, one of libc's older functions, which sets an action by an inner call that no wrapper
/// sees and returns the handler before.
pub fn after_inner_call(signal: c_int, set: impl FnOnce() -> usize) -> usize {
    let redirection = Redirection::of(signal);
    let before = redirection.handler_behind(set());
    if (is_guarded(signal) || sys::is_gvisor() && saved(signal).is_some())
        && signal != TICK_SIGNAL
        && before != libc::SIG_ERR
        && let Ok(real) = action::exchange_real(signal, None)
    {
        let _ = action::exchange_real(signal, Some(prepare(signal, real)));
    }
    before
}
