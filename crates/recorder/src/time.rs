//! The clocks that the recorder reads.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use softstep_launch::kernel::gvisor;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

pub fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// The agents' clock.
pub fn monotonic_ns() -> u64 {
    nanoseconds(clock_gettime(ClockId::Monotonic))
}

fn claimed_tick_ns() -> u64 {
    nanoseconds(clock_getres(ClockId::MonotonicCoarse))
}

pub fn is_gvisor() -> bool {
    gvisor::is_gvisor(claimed_tick_ns())
}

/// The time between the kernel's ticks.
pub fn tick_ns() -> u64 {
    if is_gvisor() { gvisor::TICK_NS } else { claimed_tick_ns() }
}

/// Does `work`, and gives the CPU time that it took. A pause that is a multiple of the elapsed
/// time instead would grow long whenever the recorder had lost its CPU.
pub fn cost_ns(work: impl FnOnce()) -> u64 {
    let cpu_ns = || nanoseconds(clock_gettime(ClockId::ThreadCPUTime));
    let start_ns = cpu_ns();
    work();
    cpu_ns() - start_ns
}

/// Time zero of a recording.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    pub monotonic_ns: u64,
    pub unix_ns: u64,
}

impl Origin {
    pub fn now() -> Self {
        Self {
            monotonic_ns: monotonic_ns(),
            unix_ns: nanoseconds(clock_gettime(ClockId::Realtime)),
        }
    }

    /// The recording's time for an agent's.
    pub fn since(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.saturating_sub(self.monotonic_ns)
    }

    pub fn elapsed_ns(&self) -> u64 {
        self.since(monotonic_ns())
    }

    pub fn system_time(&self, time_ns: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.unix_ns.saturating_add(time_ns))
    }

    /// A time of the recording on the clock by which `/proc` says when a process started.
    pub fn since_boot(&self, time_ns: u64) -> u64 {
        let suspended_ns =
            nanoseconds(clock_gettime(ClockId::Boottime)).saturating_sub(monotonic_ns());
        self.monotonic_ns.saturating_add(time_ns).saturating_add(suspended_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_without_a_cpu_is_no_cost() {
        let cost_ns = cost_ns(|| std::thread::sleep(Duration::from_millis(200)));
        assert!((1..100 * MILLISECOND).contains(&cost_ns), "{cost_ns}");
    }
}
