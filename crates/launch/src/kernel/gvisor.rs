//! gVisor, a kernel in user space whose clocks differ from Linux's.

/// The step by which its CPU clocks advance.
pub const TICK_NS: u64 = 10_000_000;

/// Whether a kernel that claims this resolution for its coarse clock is gVisor. Linux gives the
/// length of its tick.
pub fn is_gvisor(claimed_tick_ns: u64) -> bool {
    claimed_tick_ns == 1
}
