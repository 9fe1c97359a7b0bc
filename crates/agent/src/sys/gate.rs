//! The one place where the agent enters the kernel, and the list of what it must not ask there.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use softstep_launch::kernel::calls::COMMONLY_DENIED;

use super::{Call, Errno, Result, filters};
use crate::x86_64;

/// How often to look for other threads to finish their calls. A count can be stuck, because a
/// task that shares this memory was killed in the middle of one.
const PATIENCE: u32 = 20_000;

static REFUSED: AtomicU64 = AtomicU64::new(0);
static IN_FLIGHT: AtomicU32 = AtomicU32::new(0);

/// Leave to make certain calls. A sandbox is not installed while one is held.
pub struct Permit(());

impl Permit {
    #[inline]
    pub fn new(calls: u64) -> Result<Self> {
        IN_FLIGHT.fetch_add(1, SeqCst);
        let permit = Self(());
        if calls & COMMONLY_DENIED != 0 {
            filters::look();
        }
        if refused() & calls == 0 { Ok(permit) } else { Err(Errno(libc::ENOSYS)) }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        // Saturating, because a forked child starts again from zero.
        let _ = IN_FLIGHT.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }
}

/// Makes a call unless it is refused.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn call<const N: usize>(call: Call, arguments: [usize; N]) -> Result<usize> {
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
    match unsafe { x86_64::system_call(call.number(), arguments) } {
        error @ -4095..0 => Err(Errno(-error as i32)),
        value => Ok(value as usize),
    }
}

/// The set of calls that must not be made.
#[inline]
pub fn refused() -> u64 {
    REFUSED.load(SeqCst)
}

/// Adds to that set, waits until no thread is making such a call, and returns those that are new.
pub fn refuse(calls: u64) -> u64 {
    let before = REFUSED.fetch_or(calls, SeqCst);
    for _ in (0..PATIENCE).take_while(|_| IN_FLIGHT.load(SeqCst) != 0) {
        if before & Call::Yield.bit() == 0 {
            // SAFETY: it takes no arguments, and the filter that refuses it is not yet installed.
            let _ = unsafe { call_permitted(Call::Yield, []) };
        }
    }
    calls & !before
}

/// Adds to that set, for a sandbox that is in place already.
pub fn avoid(calls: u64) {
    REFUSED.fetch_or(calls, SeqCst);
}

/// Takes back refusals whose sandbox failed to install.
pub fn allow(calls: u64) {
    REFUSED.fetch_and(!calls, SeqCst);
}

/// In a forked child, the threads that held permits are gone.
pub fn forget_other_threads() {
    IN_FLIGHT.store(0, SeqCst);
}
