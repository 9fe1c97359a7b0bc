//! The one place where the agent enters the kernel, and the list of what it must not ask there.
//!
//! A seccomp filter that is installed through libc is read, so its verdicts are known. One that is
//! installed without libc, as Go programs do, cannot be read. Under that, the agent keeps to the few
//! calls that it cannot sample without.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use softstep_launch::kernel::calls::{COMMONLY_DENIED, DISPENSABLE, FILTER_TALLY};

use super::{Call, Errno, Result};
use crate::arch;

const NO_RECORDER_YET: u32 = u32::MAX;

struct Gate {
    /// The set of calls that must not be made.
    refused: AtomicU64,
    /// By place in a set of refusals: how many [`Permit`]s hold that call.
    permits: [AtomicU32; u64::BITS as usize],
    /// The number of filters under which the recorder has tried the agent's calls.
    tried_filters: AtomicU32,
}

static GATE: Gate = Gate {
    refused: AtomicU64::new(0),
    permits: [const { AtomicU32::new(0) }; _],
    tried_filters: AtomicU32::new(NO_RECORDER_YET),
};

/// Makes a call with arguments of any integer or pointer type. It is `unsafe` to use.
macro_rules! call {
    ($call:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::gate::call_checked($crate::sys::Call::$call, [$($argument as usize),*])
    };
}
pub(crate) use call;

/// Permission to make a set of calls. A filter for all threads that refuses one of them is held back
/// while this lives.
pub struct Permit(u64);

/// The count of permits for each call of a set.
#[inline]
fn permits_for(mut calls: u64) -> impl Iterator<Item = &'static AtomicU32> {
    core::iter::from_fn(move || {
        let count = GATE.permits.get(calls.trailing_zeros() as usize)?;
        calls &= calls - 1;
        Some(count)
    })
}

impl Permit {
    #[inline]
    pub fn new(calls: u64) -> Result<Self> {
        permits_for(calls).for_each(|count| _ = count.fetch_add(1, SeqCst));
        let permit = Self(calls);
        if calls & COMMONLY_DENIED != 0 {
            check_for_filter();
        }
        if refused() & calls == 0 { Ok(permit) } else { Err(Errno(libc::ENOSYS)) }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        // Saturating, because a forked child starts again from zero.
        for count in permits_for(self.0) {
            let _ = count.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        }
    }
}

/// Makes a call unless it is refused.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn call_checked<const N: usize>(call: Call, arguments: [usize; N]) -> Result<usize> {
    let _permit = Permit::new(call.bit())?;
    // SAFETY: as the caller promises.
    unsafe { call_permitted(call, arguments) }
}

/// Makes a call for which a [`Permit`] was given.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn call_permitted<const N: usize>(call: Call, arguments: [usize; N]) -> Result<usize> {
    let arguments = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: as the caller promises.
    match unsafe { arch::system_call(call.number(), arguments) } {
        error @ -4095..0 => Err(Errno(-error as i32)),
        value => Ok(value as usize),
    }
}

/// The set of calls that must not be made.
#[inline]
pub fn refused() -> u64 {
    GATE.refused.load(SeqCst)
}

/// Refuses more calls, and returns those that are new.
pub fn refuse(calls: u64) -> u64 {
    calls & !GATE.refused.fetch_or(calls, SeqCst)
}

/// Waits for the permits that were given for `calls` before they were refused. `earlier` is what the
/// filters that are already in place refuse.
///
/// A holder may wait long for a CPU, so the caller sleeps. It gives up after 5 s, because a count stays
/// too high if a task was killed in the middle of a call, or a handler has jumped out of one.
pub fn await_permits(calls: u64, earlier: u64) {
    const PAUSE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 };
    const MOST_PAUSES: u32 = 5000;
    let mut pauses = 0..if earlier & Call::Futex.bit() == 0 { MOST_PAUSES } else { 0 };
    for count in permits_for(calls) {
        while let held @ 1.. = count.load(SeqCst)
            && pauses.next().is_some()
        {
            let (wait, pause) = (libc::FUTEX_WAIT as usize, &PAUSE as *const _ as usize);
            let arguments = [count.as_ptr() as usize, wait, held as usize, pause];
            // SAFETY: the kernel reads the count and the time, and no filter refuses the call yet.
            let _ = unsafe { call_permitted(Call::Futex, arguments) };
        }
    }
}

/// Takes back refusals whose sandbox failed to install.
pub fn allow(calls: u64) {
    GATE.refused.fetch_and(!calls, SeqCst);
}

/// In a forked child, the threads that held permits are gone.
pub fn after_fork() {
    GATE.permits.iter().for_each(|count| count.store(0, Relaxed));
}

/// Notes the number of filters under which the recorder has tried the agent's calls.
pub fn note_tried_filters(count: u32) {
    GATE.tried_filters.store(count, Relaxed);
}

/// Whether a recorder has yet to try the calls, so that any filter may be an unknown one.
pub fn are_filters_untried() -> bool {
    GATE.tried_filters.load(Relaxed) == NO_RECORDER_YET
}

/// The number of filters whose verdicts are known.
pub fn known_filters() -> u32 {
    GATE.tried_filters.load(Relaxed).saturating_add((refused() & FILTER_TALLY).count_ones())
}

/// The bit that counts one more filter in the set of refusals, or 0 if there are too many.
pub fn next_tally_bit() -> u64 {
    let free = FILTER_TALLY & !refused();
    free & free.wrapping_neg()
}

/// Says whether the calling thread is under any filter. If none should be there, the calls that
/// such a filter may kill for are refused from now on.
pub fn check_for_filter() -> bool {
    // SAFETY: it takes no pointer.
    let mode = unsafe { call!(SeccompMode, libc::PR_GET_SECCOMP) };
    // A kernel without seccomp does not know the request.
    let has_filter = !matches!(mode, Ok(0) | Err(Errno(libc::EINVAL)));
    if has_filter && known_filters() == 0 {
        note_unknown_filter();
    }
    has_filter
}

/// Refuses the calls that a filter which cannot be read may kill for.
pub fn note_unknown_filter() {
    GATE.refused.fetch_or(COMMONLY_DENIED | DISPENSABLE, SeqCst);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_slow_holder_is_awaited_for_its_own_calls_alone() {
        let (held, other) = (Call::Keeper.bit(), Call::Starter.bit());
        let (permit, is_done) = (Permit::new(held).unwrap(), AtomicBool::new(false));
        assert_eq!(permits_for(other).map(|count| count.load(SeqCst)).sum::<u32>(), 0);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                std::thread::sleep(Duration::from_millis(200));
                is_done.store(true, SeqCst);
                drop(permit);
            });
            await_permits(held | other, 0);
            assert!(is_done.load(SeqCst));
        });
    }
}
