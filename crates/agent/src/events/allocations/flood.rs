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
/// A sample stands for at most one part in so many of its flood until then. That holds the standard
/// error of the flood's total under 1.6%, however brief and fast the flood is.
const MIN_PARTS: u64 = 2048;

/// Threads update it without order. That can change how much is thinned, but causes no bias.
#[derive(Default)]
struct Site {
    key: AtomicU64,
    last_ns: AtomicU64,
    /// The recent mean time from one of its sampled blocks to the next.
    gap_ns: AtomicU64,
    /// When its samples so far would have been taken, one [`SPACING_NS`] apart.
    due_ns: AtomicU64,
    /// How many of its blocks have been chosen since `due_ns` was last in the past.
    chosen: AtomicU64,
}

impl Site {
    fn thinning(&self, key: u64, now_ns: u64) -> u64 {
        let since_ns = now_ns.saturating_sub(self.last_ns.load(Relaxed));
        let mut lead_ns = self.due_ns.load(Relaxed).saturating_sub(now_ns);
        if self.key.load(Relaxed) != key {
            // Only a site that is ahead keeps its place, or a slow leak could shut a flood out.
            if lead_ns > 0 && since_ns < QUIET_NS {
                return 1;
            }
            self.key.store(key, Relaxed);
            lead_ns = 0;
        }
        let gap_ns = (7 * self.gap_ns.load(Relaxed) + since_ns.min(8 * SPACING_NS)) / 8;
        let chosen = if lead_ns > 0 { self.chosen.load(Relaxed) + 1 } else { 1 };
        lead_ns += SPACING_NS;
        self.last_ns.store(now_ns, Relaxed);
        self.gap_ns.store(gap_ns, Relaxed);
        self.due_ns.store(now_ns + lead_ns.min(BURST_NS + QUIET_NS), Relaxed);
        self.chosen.store(chosen, Relaxed);
        if lead_ns <= BURST_NS {
            return 1;
        }
        (SPACING_NS / gap_ns.max(1)).min(chosen / MIN_PARTS).max(1)
    }
}

#[unsafe(link_section = ".bss.tables")]
static SITES: [Site; 128] = [const {
    Site {
        key: AtomicU64::new(0),
        last_ns: AtomicU64::new(0),
        gap_ns: AtomicU64::new(0),
        due_ns: AtomicU64::new(0),
        chosen: AtomicU64::new(0),
    }
}; _];

/// For a block that has been chosen: of how many such blocks only one is to be kept. A site is known by
/// its depth in the stack and its rough size, which needs no walk.
pub fn thinning(stack_pointer: u64, size: u64, now_ns: u64) -> u64 {
    let key = sys::mix(stack_pointer << 8, size.leading_zeros().into());
    SITES[key as usize % SITES.len()].thinning(key, now_ns)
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
        assert_eq!((0..300_000).map(|_| after(1000, 0x7000)).last(), Some(100));
        assert_eq!(after(0, 0x7010), 1);
        assert_eq!(after(1_000_000, 0x7000), 1);
        assert!((0..100_000).all(|_| after(SPACING_NS, 0x9000) == 1));
    }

    /// A block that is kept once in `n` times adds `n - 1` to the variance of the count.
    #[test]
    fn a_flood_of_any_speed_and_length_has_a_small_error_and_few_samples() {
        for gap_ns in [0, 20, 300, 5000] {
            let (site, mut now_ns) = (Site::default(), 1 << 40);
            // A flood's count must not carry over to the next.
            for length in [3_000_000, 30_000, 200_000] {
                let (mut variance, mut samples) = (0.0, 0.0);
                now_ns += 2 * BURST_NS;
                for _ in 0..length {
                    now_ns += gap_ns;
                    let thinning = site.thinning(1, now_ns) as f64;
                    variance += thinning - 1.0;
                    samples += 1.0 / thinning;
                }
                let error = variance.sqrt() / length as f64;
                assert!(error < 0.016, "{length} blocks, {gap_ns} ns apart: {error}");
                let most = 35_000 + length * gap_ns / SPACING_NS;
                assert!(samples < most as f64, "{length} blocks, {gap_ns} ns apart: {samples}");
            }
        }
    }

    #[test]
    fn a_flood_takes_the_place_of_a_slow_site_and_leaves_that_unthinned() {
        let (site, leak, flood) = (Site::default(), 1, 2);
        let mut latest = 0;
        for round in 0..300_000 {
            let now_ns = (1 << 40) + round * 1000;
            if round % 500 == 0 {
                assert_eq!(site.thinning(leak, now_ns), 1);
            }
            latest = site.thinning(flood, now_ns);
        }
        assert_eq!(latest, 100);
    }
}
