//! The thread's real signal state, as the kernel has it. A set of signals is one word.

use core::mem::{ManuallyDrop, zeroed};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{c_int, siginfo_t, sigset_t, stack_t};

use super::gate::{self, Permit};
use super::{Call, Result, call};

pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// The signal that the agent's clocks send. Its default action is to be ignored, so a stray tick
/// kills nobody.
pub const TICK_SIGNAL: c_int = libc::SIGURG;
pub const TICK: u64 = bit(TICK_SIGNAL);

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

/// The signals that an access of memory raises.
pub const FAULTS: u64 = bit(libc::SIGSEGV) | bit(libc::SIGBUS);

static ADMITS_FAULTS: AtomicBool = AtomicBool::new(false);

pub fn is_fault(signal: c_int) -> bool {
    matches!(signal, libc::SIGSEGV | libc::SIGBUS)
}

/// Says whether the agent's handler gets the signals for faults.
pub fn admit_faults(admits: bool) {
    ADMITS_FAULTS.store(admits, Relaxed);
}

#[inline]
pub fn admits_faults() -> bool {
    ADMITS_FAULTS.load(Relaxed)
}

/// The mask under which the agent works.
pub fn agent_mask() -> u64 {
    if admits_faults() { !FAULTS } else { u64::MAX }
}

/// A program's own mask is never this full, since libc keeps two signals out of it.
pub fn is_agent_mask(mask: u64) -> bool {
    mask | bit(libc::SIGKILL) | bit(libc::SIGSTOP) == !FAULTS
}

/// Sets the mask, and returns the one before.
pub fn set_mask(mask: u64) -> Result<u64> {
    let mut before = 0u64;
    // SAFETY: the kernel reads one word and writes one.
    unsafe { call!(SetMask, libc::SIG_SETMASK, &raw const mask, &raw mut before, 8) }?;
    Ok(before)
}

/// While this lives, no handler of the program's can run on the thread.
pub struct Blocked {
    /// The mask that the thread gets when this is dropped.
    pub mask: u64,
    permit: Option<Permit>,
}

impl Blocked {
    pub fn all() -> Option<Self> {
        let permit = Permit::new(Call::SetMask.bit()).ok()?;
        Some(Self { mask: set_mask(agent_mask()).ok()?, permit: Some(permit) })
    }

    /// # Safety
    /// Signals must be blocked for as long as the result is used, as they are in the agent's handler.
    pub unsafe fn assume() -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self { mask: u64::MAX, permit: None })
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // First, because a handler that the new mask lets in may never return.
        drop(self.permit.take());
        let arguments = [libc::SIG_SETMASK as usize, &raw const self.mask as usize, 0, 8];
        // SAFETY: the kernel reads one word, and the call was permitted until this instant.
        let _ = unsafe { gate::call_permitted(Call::SetMask, arguments) };
    }
}

/// While this lives, the thread's ticks wait. Other signals arrive as before.
pub struct HeldTicks {
    mask_before: u64,
}

impl HeldTicks {
    pub fn new() -> Option<Self> {
        let mut blocked = Blocked::all()?;
        let mask_before = blocked.mask;
        blocked.mask |= TICK;
        Some(Self { mask_before })
    }
}

impl Drop for HeldTicks {
    fn drop(&mut self) {
        let _ = set_mask(self.mask_before);
    }
}

/// The blocked signals that wait for this thread or its process.
pub fn pending() -> u64 {
    let mut set = 0u64;
    // SAFETY: the kernel writes one word.
    let _ = unsafe { call!(Pending, &raw mut set, 8) };
    set
}

/// Takes a pending signal without waiting.
pub fn take(signal: c_int) -> Option<siginfo_t> {
    let (set, no_time) = (bit(signal), [0u64; 2]);
    // SAFETY: zeroes are a valid `siginfo_t`; the kernel reads the set and the time, and fills it.
    unsafe {
        let mut info: siginfo_t = zeroed();
        call!(TakeSignal, &raw const set, &raw mut info, &raw const no_time, 8).ok()?;
        Some(info)
    }
}

/// Makes a signal that was delivered pending again, for the thread or for any in the process.
pub fn queue_again(info: &siginfo_t) {
    if info.si_code == libc::SI_TKILL {
        return queue_to_thread(info);
    }
    let Some(pid) = super::pid() else { return };
    // SAFETY: the kernel only reads the details.
    let _ = unsafe {
        // Only the main thread may send details that claim to be the kernel's.
        call!(QueueToProcess, pid, info.si_signo, &raw const *info)
            .or_else(|_| call!(Kill, pid, info.si_signo))
    };
}

/// The same, for the calling thread alone.
pub fn queue_to_thread(info: &siginfo_t) {
    if let Some((pid, tid)) = super::pid().zip(super::tid()) {
        // SAFETY: the kernel only reads the details.
        let _ = unsafe { call!(QueueToThread, pid, tid, info.si_signo, &raw const *info) };
    }
}

/// The thread's alternate stack.
pub fn alternate_stack() -> Result<stack_t> {
    let mut stack = NO_STACK;
    // SAFETY: the kernel writes one `stack_t`.
    unsafe { call!(SignalStack, 0, &raw mut stack) }?;
    Ok(stack)
}

/// # Safety
/// The stack must stay mapped, and otherwise unused, until it is replaced.
pub unsafe fn set_alternate_stack(stack: &stack_t) -> Result<()> {
    // SAFETY: the kernel reads one `stack_t`; the caller vouches for the memory.
    unsafe { call!(SignalStack, &raw const *stack, 0) }.map(drop)
}

pub const NO_STACK: stack_t =
    stack_t { ss_sp: core::ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
