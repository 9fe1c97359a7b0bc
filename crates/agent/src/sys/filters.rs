//! Notices seccomp filters that were installed without libc, as Go programs do.
//!
//! Such a filter cannot be read, so its verdicts are unknown. Under one, the agent keeps to the
//! few calls that it cannot sample without.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use softstep_launch::kernel::calls::{COMMONLY_DENIED, DISPENSABLE, FILTER_TALLY};

use super::{Call, Errno, call, file, gate};

const NO_RECORDER_YET: u32 = u32::MAX;

/// The number of filters under which the recorder has tried the agent's calls.
static TRIED: AtomicU32 = AtomicU32::new(NO_RECORDER_YET);

pub fn note_tried(count: u32) {
    TRIED.store(count, Relaxed);
}

/// The bit that counts one more filter in the set of refusals, or 0 if there are too many.
pub fn next_tally_bit() -> u64 {
    let free = FILTER_TALLY & !gate::refused();
    free & free.wrapping_neg()
}

/// The number of filters whose verdicts are known.
fn known() -> u32 {
    TRIED.load(Relaxed).saturating_add((gate::refused() & FILTER_TALLY).count_ones())
}

/// Whether a recorder has yet to try the calls, so that any filter may be an unknown one.
pub fn are_untried() -> bool {
    TRIED.load(Relaxed) == NO_RECORDER_YET
}

/// Whether the calling thread is under any filter. If none should be there, the calls that it may
/// kill for are refused from now on.
pub fn look() -> bool {
    // SAFETY: it takes no pointer.
    let mode = unsafe { call!(SeccompMode, libc::PR_GET_SECCOMP) };
    // A kernel without seccomp does not know the request.
    let has_filter = !matches!(mode, Ok(0) | Err(Errno(libc::EINVAL)));
    if has_filter && known() == 0 {
        gate::avoid(COMMONLY_DENIED | DISPENSABLE);
    }
    has_filter
}

/// The same for an unknown filter on top of known ones, which only a count reveals. Call it only
/// inside [`file::unobserved`].
pub fn count() {
    if look() && gate::refused() & Call::PerfOpen.bit() == 0 {
        let found = file::number_after(c"/proc/thread-self/status", b"\nSeccomp_filters:", 10);
        if found.is_none_or(|found| found > known().into()) {
            gate::avoid(COMMONLY_DENIED | DISPENSABLE);
        }
    }
}
