//! The one place where the agent enters the kernel, and the list of what it must not ask there.
//!
//! A seccomp filter that is installed through libc is read, so its verdicts are known. One that is
//! installed without libc, as Go programs do, cannot be read. Under that, the agent keeps to the few
//! calls that it cannot sample without.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};

use softstep_launch::kernel::calls::{COMMONLY_DENIED, DISPENSABLE, FILTER_TALLY};

use super::{Call, Errno, Result};
use crate::arch;

/// How often to yield while other threads finish their calls. The count of those can be stuck,
/// because a task that shares this memory was killed in the middle of one.
const MAX_YIELDS: u32 = 20_000;
const NO_RECORDER_YET: u32 = u32::MAX;

struct Gate {
    /// The set of calls that must not be made.
    refused: AtomicU64,
    /// How many [`Permit`]s exist.
    permits: AtomicU32,
    /// The number of filters under which the recorder has tried the agent's calls.
    tried_filters: AtomicU32,
}

static GATE: Gate = Gate {
    refused: AtomicU64::new(0),
    permits: AtomicU32::new(0),
    tried_filters: AtomicU32::new(NO_RECORDER_YET),
};

/// Makes a call with arguments of any integer or pointer type. It is `unsafe` to use.
macro_rules! call {
    ($call:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::gate::call_checked($crate::sys::Call::$call, [$($argument as usize),*])
    };
}
pub(crate) use call;

/// Permission to make certain calls. A sandbox is not installed while one is held.
pub struct Permit(());

impl Permit {
    #[inline]
    pub fn new(calls: u64) -> Result<Self> {
        GATE.permits.fetch_add(1, SeqCst);
        let permit = Self(());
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
        let _ = GATE.permits.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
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

/// Refuses more calls, waits until no thread is making one, and returns those that are new.
pub fn refuse(calls: u64) -> u64 {
    let before = GATE.refused.fetch_or(calls, SeqCst);
    for _ in (0..MAX_YIELDS).take_while(|_| GATE.permits.load(SeqCst) != 0) {
        if before & Call::Yield.bit() == 0 {
            // SAFETY: it takes no arguments, and the filter that refuses it is not yet installed.
            let _ = unsafe { call_permitted(Call::Yield, []) };
        }
    }
    calls & !before
}

/// Takes back refusals whose sandbox failed to install.
pub fn allow(calls: u64) {
    GATE.refused.fetch_and(!calls, SeqCst);
}

/// In a forked child, the threads that held permits are gone.
pub fn after_fork() {
    GATE.permits.store(0, SeqCst);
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
