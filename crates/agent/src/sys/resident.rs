//! The resident size of the calling process, now and at its largest.
//!
//! `ru_maxrss` is cheap to ask for, but `exec` does not reset it: a program begins with the figure of
//! the memory that it replaces, which after `fork` or `vfork` is its parent's.

use super::file::{self, Inherit};
use super::signal::Blocked;

const KIB: u64 = 1024;
/// An inherited figure up to this is taken for the program's own, since none is much smaller.
const NEGLIGIBLE_BYTES: u64 = 4 << 20;

pub fn max_rss_in(usage: &libc::rusage) -> u64 {
    (usage.ru_maxrss as u64).saturating_mul(KIB)
}

/// The process's `ru_maxrss`, in bytes.
pub fn max_rss() -> Option<u64> {
    super::time::usage(libc::RUSAGE_SELF).as_ref().map(max_rss_in)
}

/// The peak of the program that runs now, given `ru_maxrss` now and when it began. The slower
/// `/proc` is read only where the inherited figure hides it.
pub fn own_peak(max_rss: u64, inherited: u64) -> Option<u64> {
    if max_rss > inherited || max_rss <= NEGLIGIBLE_BYTES {
        return Some(max_rss);
    }
    status_bytes(b"\nVmHWM:")
}

pub fn size() -> Option<u64> {
    status_bytes(b"\nVmRSS:")
}

fn status_bytes(key: &[u8]) -> Option<u64> {
    let read = || Ok(file::number_after(c"/proc/thread-self/status", key, 10));
    let kib = file::unobserved(&Blocked::all()?, Inherit::Nothing, read).ok()??;
    Some(kib.saturating_mul(KIB))
}
