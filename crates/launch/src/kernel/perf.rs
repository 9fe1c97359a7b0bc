//! The perf event that the agent asks for, so that the recorder can try the very same.

/// `PERF_FLAG_FD_CLOEXEC`.
pub const CLOSE_ON_EXEC: u64 = 8;

const SOFTWARE: u32 = 1;
const TASK_CLOCK: u64 = 1;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const EXCLUDE_HYPERVISOR: u64 = 1 << 6;

/// The first version of `struct perf_event_attr`, for a clock on one thread's user time.
#[repr(C)]
pub struct TaskClock {
    kind: u32,
    size: u32,
    counter: u64,
    period_ns: u64,
    sample_and_read_formats: [u64; 2],
    flags: u64,
    unused: [u64; 2],
}

impl TaskClock {
    /// A clock that overflows every `period_ns`.
    pub fn new(period_ns: u64) -> Self {
        Self {
            kind: SOFTWARE,
            size: size_of::<Self>() as u32,
            counter: TASK_CLOCK,
            period_ns,
            sample_and_read_formats: [0; 2],
            flags: EXCLUDE_KERNEL | EXCLUDE_HYPERVISOR,
            unused: [0; 2],
        }
    }
}
