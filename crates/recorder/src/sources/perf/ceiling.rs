//! Holds a process's samples to the CPU time that the kernel has charged it. A perf event counts on
//! while a hypervisor has taken the CPU away, and that clock does not.

use std::sync::LazyLock;

use crate::time::{SECOND, tick_ns};

/// How old the kernel's figure for a running thread can be: a tick, unless some CPUs have none.
static LAG_NS: LazyLock<u64> = LazyLock::new(|| {
    let tickless = std::fs::read("/sys/devices/system/cpu/nohz_full").unwrap_or_default();
    match tickless.iter().any(u8::is_ascii_digit) {
        true => SECOND,
        false => tick_ns(),
    }
});

#[derive(Default)]
pub struct Ceiling {
    allowed_ns: u64,
}

impl Ceiling {
    /// Whether one more sample fits beside those taken. The clock is read only when in doubt.
    pub fn admits(
        &mut self,
        sampled_ns: u64,
        threads: usize,
        used_ns: impl FnOnce() -> Option<u64>,
    ) -> bool {
        if sampled_ns >= self.allowed_ns {
            let lag_ns = *LAG_NS * threads as u64;
            self.allowed_ns = used_ns().map_or(u64::MAX, |used_ns| used_ns + lag_ns);
        }
        sampled_ns < self.allowed_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MILLISECOND;

    /// What is kept of a sample in each millisecond for 100 seconds.
    fn kept_ns(used_ns: impl Fn(u64) -> Option<u64>) -> u64 {
        let mut ceiling = Ceiling::default();
        (1..=100_000).fold(0, |sampled_ns, ms| {
            let is_kept = ceiling.admits(sampled_ns, 1, || used_ns(ms * MILLISECOND));
            sampled_ns + u64::from(is_kept) * MILLISECOND
        })
    }

    #[test]
    fn samples_in_stolen_time_are_left_out() {
        let kept_ns = kept_ns(|now_ns| Some(now_ns / 5 * 4));
        assert!(
            (80 * SECOND..=80 * SECOND + *LAG_NS + MILLISECOND).contains(&kept_ns),
            "{kept_ns}"
        );
    }

    #[test]
    fn none_is_lost_to_a_figure_that_is_old_or_gone() {
        assert_eq!(kept_ns(|now_ns| Some(now_ns - now_ns % *LAG_NS)), 100 * SECOND);
        assert_eq!(kept_ns(|_| None), 100 * SECOND);
    }
}
