//! Whether a thread switches too often to be worth a perf event, which is stopped and started at
//! each switch. That can triple what a switch costs.

use crate::sys;

/// The rate is judged over this much CPU time, at least.
const WINDOW_NS: u64 = 16_000_000;
/// With less CPU time than this for each switch, the event takes about 5% of the thread's.
const TOO_BRIEF_NS: u64 = 50_000;

#[derive(Clone, Copy, Default)]
pub struct Switches {
    counted_ns: u64,
    /// The thread's switches when the window began.
    before: Option<u64>,
}

impl Switches {
    #[inline]
    pub fn count(&mut self, counted_ns: u64) {
        self.counted_ns += counted_ns;
    }

    /// `None` until a window is over. A thread that has given its event up must calm down well
    /// below the limit, or one that is near it would change at every window.
    pub fn are_too_many(&mut self, were_too_many: bool) -> Option<bool> {
        if self.before.is_some() && self.counted_ns < WINDOW_NS {
            return None;
        }
        let (counted_ns, now) = (core::mem::take(&mut self.counted_ns), sys::time::switches()?);
        let switches = now.saturating_sub(self.before.replace(now)?);
        Some(switches.saturating_mul(TOO_BRIEF_NS << u8::from(were_too_many)) > counted_ns)
    }
}
