//! What has been sampled under the process's scopes, for a program that asks how far it has got.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::filter;
use super::table::covers_process;

/// Callers take differences, so a forked child counts on from its parent's totals.
struct Totals {
    time_ns: AtomicU64,
    #[cfg(feature = "gperftools")]
    count: core::sync::atomic::AtomicI32,
}

static TOTALS: Totals = Totals {
    time_ns: AtomicU64::new(0),
    #[cfg(feature = "gperftools")]
    count: core::sync::atomic::AtomicI32::new(0),
};

/// Counts a sample of time for the process's scopes, and says whether the filter accepts it.
#[inline]
pub fn count_sample(weight_ns: u64) -> bool {
    if !covers_process() {
        return true;
    }
    let is_accepted = filter::accepts_sample();
    if is_accepted {
        TOTALS.time_ns.fetch_add(weight_ns, Relaxed);
        #[cfg(feature = "gperftools")]
        TOTALS.count.fetch_add(1, Relaxed);
    }
    is_accepted
}

pub fn sampled_ns() -> u64 {
    TOTALS.time_ns.load(Relaxed)
}

/// The live count of those samples, which gperftools lets a program read in place.
#[cfg(feature = "gperftools")]
pub fn sample_counter() -> &'static core::sync::atomic::AtomicI32 {
    &TOTALS.count
}
