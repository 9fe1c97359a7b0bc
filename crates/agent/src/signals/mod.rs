//! Hides the agent's use of the tick signal from the program.
//!
//! The kernel always has the agent's handler for that signal, never blocks it for long, and always
//! has an alternate stack to deliver it on. What the program asked for instead is kept aside:
//! its [`tick_action`], its [`mask`] and its [`stack`]. Some of the program's other signals pass
//! through the agent too: see [`redirect`].

pub mod action;
pub mod faults;
pub mod gvisor;
pub mod mask;
pub mod redirect;
pub mod restart;
pub mod stack;
pub mod tick_action;

use crate::sys;

/// Installs the agent's signal handler, for ticks and if possible for faults.
///
/// # Safety
/// `handler` must be the agent's signal handler.
pub unsafe fn take_over(handler: unsafe extern "C" fn()) -> sys::Result<()> {
    action::note_agent_handler(handler as usize);
    tick_action::adopt_kernels()?;
    if redirect::is_possible() {
        faults::guard();
    }
    tick_action::take_over()
}
