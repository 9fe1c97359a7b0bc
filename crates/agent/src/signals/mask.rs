//! The program's signal mask.
//!
//! When the program blocks the tick signal, the block is *hidden*: it is only noted, so ticks still
//! arrive. When a signal of the program's own has to wait behind it, the thread is *parked*: its clocks
//! are stopped, and the block is made real.

use core::cell::Cell;

use libc::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, c_int};

use super::{redirect, tick_action};
use crate::clock::Clocks;
use crate::sys;
use crate::sys::signal::{self, Blocked, TICK, TICK_SIGNAL, bit};

/// What the kernel never blocks, and the three signals that libc may keep for itself.
const NEVER_COMPARED: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP) | bit(32) | bit(33) | bit(34);

/// Whether the calling thread goes on after it has started another program or thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    Replaced,
    Continues,
}

/// How one thread's mask, as the program sees it, differs from the real one.
#[derive(Default)]
pub struct ProgramMask {
    /// Set while a block is hidden, to the signals that were really blocked along with it. Raw system
    /// calls, `siglongjmp` and returns from handlers change the mask unseen, so the hidden block is
    /// taken to have ended once any of those signals is found unblocked.
    hidden_with: Cell<Option<u64>>,
    is_parked: Cell<bool>,
    /// The task that last borrowed this state and had the block made real.
    lent_to: Cell<u32>,
}

impl ProgramMask {
    /// Whether the program believes the tick signal blocked, given the real mask.
    #[inline]
    pub fn hides_block(&self, real: u64) -> bool {
        self.hidden_with.get().is_some_and(|companions| real & companions == companions)
    }

    /// A new thread starts with its creator's mask.
    pub fn inherit(&self, creator: &Self) {
        self.hidden_with.set(creator.hidden_with.get());
    }

    /// Turns a real block, in the mask that the thread is about to get, into a hidden one.
    pub fn hide_real_block(&self, blocked: &mut Blocked) {
        if blocked.mask & TICK != 0 {
            blocked.mask &= !TICK;
            self.hidden_with.set(Some(blocked.mask & !NEVER_COMPARED));
        }
    }

    /// Turns a hidden block into a real one, and says whether there was one.
    pub fn reveal_block(&self, blocked: &mut Blocked) -> bool {
        let was_hidden = self.hides_block(blocked.mask);
        if was_hidden {
            blocked.mask |= TICK;
        }
        was_hidden
    }

    /// Stops the clocks, so that the signal can really be blocked with no tick left pending.
    pub fn park(&self, clocks: &Clocks, blocked: &Blocked) {
        self.is_parked.set(true);
        clocks.stop();
        discard_pending_ticks(clocks, blocked);
    }

    /// Starts the clocks, and hides the block again if the thread was parked.
    pub fn resume(&self, clocks: &Clocks, blocked: &mut Blocked) {
        if self.is_parked.take() {
            self.hide_real_block(blocked);
        }
        clocks.start(blocked);
    }

    /// Says whether the calling task is the thread that owns this state. One that only borrows it,
    /// such as a `vfork` child, has no clock and must change nothing here, so its own real mask is
    /// made what the program believes it to be.
    pub fn lend_unless_caller(&self, clocks: &Clocks) -> bool {
        let Some(tid) = sys::tid().filter(|&tid| tid != clocks.slot().tid()) else {
            self.lent_to.set(0);
            return true;
        };
        if self.lent_to.replace(tid) != tid
            && self.hidden_with.get().is_some()
            && let Some(mut blocked) = Blocked::all()
        {
            self.reveal_block(&mut blocked);
        }
        false
    }

    /// Does a `sigprocmask` for the program, and gives the mask before it. With `None` it has changed
    /// nothing, and libc can be left to do it.
    pub fn change(&self, clocks: &Clocks, how: c_int, set: Option<u64>) -> Option<u64> {
        // A handler that has left by `longjmp` gets its own signal unblocked by hand, but not the tick
        // signal, which the agent has added to its mask.
        let unblocks_padded =
            how == SIG_UNBLOCK && set.is_some_and(|set| set & redirect::padded() != 0);
        let names_tick = set.is_some_and(|set| set & TICK != 0);
        if !(names_tick
            || unblocks_padded
            || self.hidden_with.get().is_some()
            || self.is_parked.get())
            || (set.is_some() && ![SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK].contains(&how))
            || !self.lend_unless_caller(clocks)
        {
            return None;
        }
        let mut blocked = Blocked::all()?;

        let was_hidden = self.hides_block(blocked.mask);
        let is_real = blocked.mask & TICK != 0;
        let before = blocked.mask | if was_hidden { TICK } else { 0 };
        let libc_own = bit(32) | bit(33);
        let wanted = match (how, set) {
            (_, None) => before,
            (SIG_BLOCK, Some(set)) => before | set & !libc_own,
            (SIG_UNBLOCK, Some(set)) if unblocks_padded && !was_hidden => before & !set & !TICK,
            (SIG_UNBLOCK, Some(set)) => before & !set,
            (_, Some(set)) => set & !libc_own,
        };
        blocked.mask = wanted;
        let companions = self.hidden_with.take().filter(|_| was_hidden && wanted & TICK != 0);
        if self.is_parked.get() && (wanted & TICK == 0 || signal::pending() & TICK == 0) {
            self.resume(clocks, &mut blocked);
        } else if !is_real {
            // A real block is left alone: it is a handler's, and ends unseen when that returns.
            self.hide_real_block(&mut blocked);
        }
        if let Some(companions) = companions {
            // Never more than before, since the mask may now hold a running handler's signals.
            self.hidden_with.set(Some(companions & wanted));
        }
        Some(before)
    }

    /// Makes a hidden block real for another program or thread to inherit, and says whether to
    /// [`Self::conceal`] it afterwards.
    pub fn expose(&self, clocks: &Clocks, caller: Caller) -> bool {
        let Some(mut blocked) = Blocked::all() else { return false };
        let was_real = blocked.mask & TICK != 0;
        let was_hidden = !was_real && self.reveal_block(&mut blocked);
        if caller == Caller::Replaced && (was_hidden || was_real) {
            // A tick that waited behind the block would be pending in the next program.
            self.park(clocks, &blocked);
            return true;
        }
        was_hidden
    }

    pub fn conceal(&self, clocks: &Clocks) {
        let Some(mut blocked) = Blocked::all() else { return };
        if self.hides_block(blocked.mask) {
            blocked.mask &= !TICK;
        }
        if self.is_parked.take() {
            clocks.start(&blocked);
        }
    }

    /// Runs a call that waits under a temporary mask. A tick that arrived on its way out would be
    /// delivered first, and the call would return before the program's own handler had run.
    pub fn wait_under<T>(&self, clocks: &Clocks, mask: u64, wait: impl FnOnce(u64) -> T) -> T {
        if mask & TICK != 0 || !tick_action::current().has_handler() {
            return wait(mask | TICK);
        }
        // The program waits for this very signal, so the clocks must stop instead.
        if !self.lend_unless_caller(clocks) {
            return wait(mask);
        }
        let was_blocked = Blocked::all().is_some_and(|mut blocked| {
            let was_blocked = self.reveal_block(&mut blocked);
            self.hidden_with.set(None);
            self.park(clocks, &blocked);
            was_blocked
        });
        let result = wait(mask);
        if let Some(mut blocked) = Blocked::all() {
            self.is_parked.set(was_blocked);
            self.resume(clocks, &mut blocked);
        }
        result
    }
}

/// Drops the ticks of clocks that have just been stopped, which the program might otherwise be handed.
pub fn discard_pending_ticks(clocks: &Clocks, _: &Blocked) {
    while signal::pending() & TICK != 0
        && let Some(info) = signal::take(TICK_SIGNAL)
    {
        if Clocks::recognise(Some(clocks), &info).is_none() {
            return signal::queue_again(&info);
        }
    }
}
