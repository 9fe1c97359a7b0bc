//! Thins the samples of a loop that allocates far more bytes than it could ever touch, such as one that
//! takes and frees a large buffer. Each of its rounds would be a sample, at many times the round's cost.
//!
//! Only that call site is thinned, so a leak beside it is still sampled in full.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sys;

/// A flooding site gets one sample in each such time.
const SPACING_NS: u64 = 100_000;
/// Any site may be this far ahead of that rate, which is 20,000 samples.
const BURST_NS: u64 = 2_000_000_000;
/// A site that has been quiet for so long gives its place to another.
const QUIET_NS: u64 = 10_000_000;

/// Threads update it without order. That can change how much is thinned, but causes no bias.
struct Site {
    key: AtomicU64,
    last_ns: AtomicU64,
    /// The recent mean time from one of its sampled blocks to the next.
    gap_ns: AtomicU64,
    /// When its samples so far would have been taken, one [`SPACING_NS`] apart.
    due_ns: AtomicU64,
}

#[unsafe(link_section = ".bss.tables")]
static SITES: [Site; 128] = [const {
    Site {
        key: AtomicU64::new(0),
        last_ns: AtomicU64::new(0),
        gap_ns: AtomicU64::new(0),
        due_ns: AtomicU64::new(0),
    }
}; _];

/// For a block that has been chosen: of how many such blocks only one is to be kept. A site is known by
/// its depth in the stack and its rough size, which needs no walk.
pub fn thinning(stack_pointer: u64, size: u64, now_ns: u64) -> u64 {
    let key = sys::mix(stack_pointer << 8, size.leading_zeros().into());
    let site = &SITES[key as usize % SITES.len()];
    let since_ns = now_ns.saturating_sub(site.last_ns.load(Relaxed));
    if site.key.load(Relaxed) != key {
        if since_ns < QUIET_NS {
            return 1;
        }
        site.key.store(key, Relaxed);
        site.due_ns.store(0, Relaxed);
    }
    let gap_ns = (7 * site.gap_ns.load(Relaxed) + since_ns.min(8 * SPACING_NS)) / 8;
    let due_ns = site.due_ns.load(Relaxed).max(now_ns) + SPACING_NS;
    site.last_ns.store(now_ns, Relaxed);
    site.gap_ns.store(gap_ns, Relaxed);
    site.due_ns.store(due_ns.min(now_ns + BURST_NS + QUIET_NS), Relaxed);
    if due_ns > now_ns + BURST_NS { (SPACING_NS / gap_ns.max(1)).max(1) } else { 1 }
}

pub fn after_fork() {
    SITES.iter().for_each(|site| site.due_ns.store(0, Relaxed));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_flood_is_thinned_and_only_while_it_lasts() {
        let (mut now_ns, size) = (1 << 40, 1 << 20);
        let mut after = |gap_ns, stack_pointer| {
            now_ns += gap_ns;
            thinning(stack_pointer, size, now_ns)
        };
        assert!((0..19_000).all(|_| after(1000, 0x7000) == 1));
        assert_eq!((0..19_000).map(|_| after(1000, 0x7000)).last(), Some(100));
        assert_eq!(after(0, 0x7010), 1);
        assert_eq!(after(1_000_000, 0x7000), 1);
        assert!((0..100_000).all(|_| after(SPACING_NS, 0x9000) == 1));
    }
}
