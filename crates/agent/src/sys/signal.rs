//! The thread's real signal state, as the kernel has it. A set of signals is one word.

use core::mem::{ManuallyDrop, zeroed};

use libc::{c_int, siginfo_t, stack_t};

use super::gate::{self, Permit};
use super::{Call, Result, call};

pub const fn bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

/// Sets the mask, and returns the one before.
pub fn set_mask(mask: u64) -> Result<u64> {
    let mut before = 0u64;
    // SAFETY: the kernel reads one word and writes one.
    unsafe { call!(SetMask, libc::SIG_SETMASK, &raw const mask, &raw mut before, 8) }?;
    Ok(before)
}

/// While this lives, no handler can run on the thread.
pub struct Blocked {
    /// The mask that the thread gets when this is dropped.
    pub mask: u64,
    permit: Option<Permit>,
}

impl Blocked {
    pub fn all() -> Option<Self> {
        let permit = Permit::new(Call::SetMask.bit()).ok()?;
        Some(Self { mask: set_mask(u64::MAX).ok()?, permit: Some(permit) })
    }

    /// For the agent's handler, which the kernel enters with everything blocked.
    pub fn in_handler() -> ManuallyDrop<Self> {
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
    let (Some(pid), Some(tid)) = (super::pid(), super::tid()) else { return };
    let (signal, details) = (info.si_signo, &raw const *info);
    // SAFETY: the kernel only reads the details.
    let _ = unsafe {
        if info.si_code == libc::SI_TKILL {
            call!(QueueToThread, pid, tid, signal, details)
        } else {
            // Only the main thread may send details that claim to be the kernel's.
            call!(QueueToProcess, pid, signal, details).or_else(|_| call!(Kill, pid, signal))
        }
    };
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
