//! The memory that a thread is lent.
//!
//! ```text
//! | guard page | alternate signal stack | private stack | state |
//! ```

use softstep_arch::page;

use crate::link;
use crate::sys::{self, Errno, call, gate, mapping};

/// All regions together may take up a limit on address space divided by this, at most.
const ADDRESS_SPACE_DIVISOR: u64 = 32;

/// Large, because a handler with `SA_ONSTACK` that was installed without libc runs here.
pub const ALTERNATE_STACK_BYTES: usize = 256 << 10;
pub const ALTERNATE_STACK_OFFSET: usize = page::MAX_BYTES;
pub(super) const PRIVATE_STACK_BYTES: usize = 64 << 10;
/// The top of the private stack shares a page with the start of the state, to save a page fault.
pub const STATE_OFFSET: usize =
    ALTERNATE_STACK_OFFSET + ALTERNATE_STACK_BYTES + PRIVATE_STACK_BYTES - page::MIN_BYTES / 2;
/// The room for what the layers above keep for a thread.
pub const STATE_BYTES: usize = 26 << 10;
const REGION_BYTES: usize = (STATE_OFFSET + STATE_BYTES).next_multiple_of(page::MAX_BYTES);

/// Maps the region for the slot with this index, and gives its address.
pub(super) fn map(index: usize) -> sys::Result<usize> {
    if (index * REGION_BYTES) as u64 > sys::limit(libc::RLIMIT_AS) / ADDRESS_SPACE_DIVISOR {
        return Err(Errno(libc::ENOMEM));
    }
    let region = map_unlocked(REGION_BYTES)?;
    // SAFETY: the mapping is new and ours. With the guard, a handler that overflows the alternate stack
    // faults.
    let _ = unsafe { call!(Guard, region, ALTERNATE_STACK_OFFSET, libc::PROT_NONE) };
    Ok(region)
}

/// Maps zeroes that are not kept resident, even if the program locks all that is mapped.
pub fn map_unlocked(bytes: usize) -> sys::Result<usize> {
    let address = mapping::map_private(bytes)?;
    if link::has_locked_memory() || !gate::check_for_filter() {
        // SAFETY: the mapping is new and ours.
        let _ = unsafe { call!(Unlock, address, bytes) };
    }
    Ok(address)
}

/// Gives a region's pages back to the kernel. It stays mapped, as zeroes.
///
/// # Safety
/// Nothing may be using it.
pub(super) unsafe fn discard(region: usize) {
    // SAFETY: as the caller promises.
    let _ = unsafe { call!(Discard, region, REGION_BYTES, libc::MADV_DONTNEED) };
}
