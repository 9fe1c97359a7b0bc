//! A thread's own stack, and the private one on which the agent works.

use core::cell::Cell;
use core::ops::Range;

use softstep_arch::thread::RED_ZONE_BYTES;

use super::region::{ALTERNATE_STACK_OFFSET, PRIVATE_STACK_BYTES, STATE_OFFSET};
use super::table::Slot;
use crate::arch::{self, Context};

/// Where a thread's own stack is.
#[derive(Clone, Copy, Default)]
pub struct StackExtent {
    /// If the stack pointer is between `low` and `high`, all from it to `high` is mapped.
    pub low: u64,
    pub high: u64,
    /// The stack pointer with which the thread began, or 0.
    pub first: u64,
}

impl StackExtent {
    /// The memory that is certain to be readable when the stack pointer is `sp`.
    #[inline]
    pub fn readable_from(&self, sp: u64) -> Range<u64> {
        let is_inside = (self.low..self.high).contains(&sp);
        if is_inside { sp - RED_ZONE_BYTES..self.high } else { 0..0 }
    }
}

/// The agent's stack for one thread. Work on it is done in *attempts*: a panic or a fault ends the
/// innermost attempt at once, with no clean-up, and the program goes on.
pub struct PrivateStack {
    slot: &'static Slot,
    /// What [`arch::leave_stack`] needs to end the innermost attempt, or 0 outside any.
    escape: Cell<usize>,
}

impl PrivateStack {
    pub fn new(slot: &'static Slot) -> Self {
        Self { slot, escape: Cell::new(0) }
    }

    pub fn slot(&self) -> &'static Slot {
        self.slot
    }

    /// Whether an address is on this stack, or on the agent's alternate stack below it.
    pub fn holds(&self, address: u64) -> bool {
        (self.slot.region()..self.slot.region() + STATE_OFFSET).contains(&(address as usize))
    }

    /// Runs `work` as an attempt on a stack of the agent's, and says whether it finished.
    ///
    /// A handler that is on the agent's alternate stack stays there. If it moved, the kernel would put
    /// the frame of a fault at the top of the alternate stack again, over the frame of the tick.
    ///
    /// # Safety
    /// The caller must be the slot's thread, with signals blocked, and not inside another such call.
    #[inline]
    pub unsafe fn run(&self, mut work: impl FnMut()) -> bool {
        let lowest_with_room = self.slot.region() + ALTERNATE_STACK_OFFSET + PRIVATE_STACK_BYTES;
        let top = self.slot.region() + STATE_OFFSET;
        let stays = (lowest_with_room..top).contains(&(arch::stack_pointer() as usize));
        // SAFETY: the stack is this thread's own, and the caller promises that it is unused.
        unsafe { self.attempt_on((!stays).then_some(top), &mut work) }
    }

    /// Within [`Self::run`]: runs `work`, and gives `None` if that panics or faults.
    #[inline]
    pub fn attempt<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let (mut work, mut result) = (Some(work), None);
        // SAFETY: it stays on this stack.
        unsafe { self.attempt_on(None, &mut || result = work.take().map(|work| work())) };
        result
    }

    /// # Safety
    /// As for [`arch::on_stack`].
    #[inline]
    unsafe fn attempt_on(&self, top: Option<usize>, work: &mut impl FnMut()) -> bool {
        let (outer, mut is_done) = (self.escape.get(), false);
        let mut whole = || {
            work();
            is_done = true;
        };
        // SAFETY: as the caller promises.
        unsafe { arch::on_stack(top, self.escape.as_ptr(), &mut whole) };
        self.escape.set(outer);
        is_done
    }

    /// Whether the thread is inside an attempt.
    pub fn is_in_use(&self) -> bool {
        self.escape.get() != 0
    }

    /// Ends the innermost attempt at once, if the thread is inside one.
    pub fn abandon_attempt(&self) {
        if let escape @ 1.. = self.escape.get() {
            // SAFETY: the value is non-zero only while that call is in progress.
            unsafe { arch::leave_stack(escape) }
        }
    }

    /// The same for the code that a fault has interrupted. Says whether that was inside an attempt.
    pub fn abandon_attempt_from(&self, context: &mut Context) -> bool {
        let is_inside = self.is_in_attempt(context);
        if is_inside {
            // SAFETY: as above; only this thread runs on its stacks.
            unsafe { context.leave_stack(self.escape.get()) };
        }
        is_inside
    }

    fn is_in_attempt(&self, context: &Context) -> bool {
        self.is_in_use() && self.holds(context.registers().sp())
    }

    /// Whether a fault during a tick was delivered on an alternate stack that is not the agent's. Its
    /// frame has then overwritten the tick's, so the tick cannot be returned from.
    pub fn has_overwritten_tick_frame(&self, context: &Context) -> bool {
        self.is_in_attempt(context) && !self.holds(context.frame_start())
    }
}
