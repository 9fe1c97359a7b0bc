//! The program's signal mask. When the program blocks the tick signal the block is only noted,
//! so ticks still arrive. It becomes real when a signal that is the program's own has to wait.

use core::cell::Cell;

use libc::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, c_int, sigset_t};

use super::{Caller, TICK, action, discard_pending_ticks, own_thread, redirect};
use crate::sys;
use crate::sys::signal::{self, Blocked, bit};
use crate::thread::Thread;

/// What the kernel never blocks, and the three signals that libc may keep for itself.
const NEVER_COMPARED: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP) | bit(32) | bit(33) | bit(34);

#[derive(Default)]
pub struct MaskView {
    /// Set while the program believes the tick signal blocked, to the signals that were really
    /// blocked along with it. Raw system calls, `siglongjmp` and returns from handlers change the
    /// mask unseen, so the belief lapses once any of those is found unblocked.
    hidden_with: Cell<Option<u64>>,
    /// The clocks are stopped and the block is real.
    is_parked: Cell<bool>,
    /// The task that last borrowed this state and had the block made real.
    lent_to: Cell<u32>,
}

impl MaskView {
    /// Whether the program believes the tick signal blocked, given the real mask.
    #[inline]
    pub fn hides_block(&self, real: u64) -> bool {
        self.hidden_with.get().is_some_and(|companions| real & companions == companions)
    }

    /// A new thread starts with its creator's mask.
    pub fn inherit(&self, creator: &Self) {
        self.hidden_with.set(creator.hidden_with.get());
    }
}

/// The signals in a libc set. The kernel has only 64.
pub fn word(set: &sigset_t) -> u64 {
    // SAFETY: a set is an array of words.
    unsafe { *core::ptr::from_ref(set).cast() }
}

pub fn to_set(signals: u64) -> sigset_t {
    let mut words = [0u64; size_of::<sigset_t>() / 8];
    words[0] = signals;
    // SAFETY: a set is an array of words.
    unsafe { core::mem::transmute(words) }
}

/// Turns a real block, in the mask that the thread is about to get, into a noted one.
pub fn hide_real_block(thread: &Thread, blocked: &mut Blocked) {
    if blocked.mask & TICK != 0 {
        blocked.mask &= !TICK;
        thread.mask.hidden_with.set(Some(blocked.mask & !NEVER_COMPARED));
    }
}

/// Turns a noted block into a real one, and says whether there was one.
pub fn reveal_block(thread: &Thread, blocked: &mut Blocked) -> bool {
    let was_hidden = thread.mask.hides_block(blocked.mask);
    if was_hidden {
        blocked.mask |= TICK;
    }
    was_hidden
}

/// Stops the clocks, so that the signal can really be blocked with no tick left pending.
pub fn park(thread: &Thread, blocked: &Blocked) {
    thread.mask.is_parked.set(true);
    thread.clocks.stop(thread);
    discard_pending_ticks(thread, blocked);
}

/// Starts the clocks, and hides the block again if it had been made real for them to stop.
pub fn resume(thread: &Thread, blocked: &mut Blocked) {
    if thread.mask.is_parked.take() {
        hide_real_block(thread, blocked);
    }
    thread.clocks.start(thread, blocked);
}

/// See [`own_thread`].
pub fn lend_unless_caller(thread: &Thread) -> bool {
    let Some(tid) = sys::tid().filter(|&tid| tid != thread.tid.get()) else {
        thread.mask.lent_to.set(0);
        return true;
    };
    if thread.mask.lent_to.replace(tid) != tid
        && thread.mask.hidden_with.get().is_some()
        && let Some(mut blocked) = Blocked::all()
    {
        reveal_block(thread, &mut blocked);
    }
    false
}

/// Does a `sigprocmask` for the program, and passes the mask before it to `report`. Returns false,
/// having done nothing, if libc can be left to do it.
pub fn change(how: c_int, set: Option<u64>, report: impl FnOnce(u64)) -> bool {
    let Some(view) = Thread::current().map(|thread| &thread.mask) else { return false };
    // A handler that left by `longjmp` has its signal unblocked by hand, but not the padding.
    let unblocks_padded =
        how == SIG_UNBLOCK && set.is_some_and(|set| set & redirect::padded() != 0);
    let names_tick = set.is_some_and(|set| set & TICK != 0);
    if !(names_tick || unblocks_padded || view.hidden_with.get().is_some() || view.is_parked.get())
        || (set.is_some() && ![SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK].contains(&how))
    {
        return false;
    }
    let Some((thread, mut blocked)) = own_thread().zip(Blocked::all()) else { return false };

    let was_hidden = view.hides_block(blocked.mask);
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
    let companions = view.hidden_with.take().filter(|_| was_hidden && wanted & TICK != 0);
    if view.is_parked.get() && (wanted & TICK == 0 || signal::pending() & TICK == 0) {
        resume(thread, &mut blocked);
    } else if !is_real {
        // A real block is left alone: it is a handler's, and ends unseen when that returns.
        hide_real_block(thread, &mut blocked);
    }
    if let Some(companions) = companions {
        // Never more than before, since the mask may now hold a running handler's signals.
        view.hidden_with.set(Some(companions & wanted));
    }
    drop(blocked);
    report(before);
    true
}

/// Makes a noted block real for another program to inherit, and says whether to [`conceal`] it
/// afterwards.
pub fn expose(thread: &Thread, caller: Caller) -> bool {
    let Some(mut blocked) = Blocked::all() else { return false };
    let was_real = blocked.mask & TICK != 0;
    let was_hidden = !was_real && reveal_block(thread, &mut blocked);
    if caller == Caller::Replaced && (was_hidden || was_real) {
        // A tick that waited behind the block would be pending in the next program.
        park(thread, &blocked);
        return true;
    }
    was_hidden
}

pub fn conceal(thread: &Thread) {
    let Some(mut blocked) = Blocked::all() else { return };
    if thread.mask.hides_block(blocked.mask) {
        blocked.mask &= !TICK;
    }
    if thread.mask.is_parked.take() {
        thread.clocks.start(thread, &blocked);
    }
}

/// Runs a call that waits under a temporary mask. A tick that arrived on its way out would be
/// delivered first, and the call would return before the program's own handler had run.
pub fn wait_under<T>(mask: u64, wait: impl FnOnce(u64) -> T) -> T {
    if mask & TICK != 0 || !action::current().has_handler() {
        return wait(mask | TICK);
    }
    // The program waits for this very signal, so the clocks must stop instead.
    let Some(thread) = own_thread() else { return wait(mask) };
    let was_blocked = Blocked::all().is_some_and(|mut blocked| {
        let was_blocked = reveal_block(thread, &mut blocked);
        thread.mask.hidden_with.set(None);
        park(thread, &blocked);
        was_blocked
    });
    let result = wait(mask);
    if let Some(mut blocked) = Blocked::all() {
        thread.mask.is_parked.set(was_blocked);
        resume(thread, &mut blocked);
    }
    result
}
