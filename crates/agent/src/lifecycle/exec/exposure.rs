//! Another program inherits the real signal mask and actions, so while one is being started they are
//! made what the program believes them to be.

use crate::capture::Thread;
use crate::signals::mask::Caller;
use crate::signals::tick_action;

/// What has to be undone afterwards.
pub struct Exposure {
    is_ignored: bool,
    blocked_in: Option<&'static Thread>,
}

impl Exposure {
    pub fn begin(caller: Caller) -> Self {
        let blocked_in = Thread::current().filter(|Thread { mask, clocks, .. }| {
            mask.lend_unless_caller(clocks) && mask.expose(clocks, caller)
        });
        Self { is_ignored: tick_action::expose_if_ignored(), blocked_in }
    }

    /// Not `Drop`: a cancelled thread unwinds through here, and that may run no destructor.
    pub fn end(self) {
        if self.is_ignored {
            tick_action::reinstall();
        }
        if let Some(thread) = self.blocked_in {
            thread.mask.conceal(&thread.clocks);
        }
    }
}
