//! How the scheduler treats the calling thread.

use std::io;

use rustix::thread::{CpuSet, sched_setaffinity};

use super::check;

/// Shorter than the kernel's usual time slice, and long enough for a brief job to end within it.
pub const SHORT_SLICE_NS: u64 = 200_000;
/// The least that the kernel takes. It wins the CPU most often.
pub const SHORTEST_SLICE_NS: u64 = 100_000;

/// The kernel's `struct sched_attr`, in its first version.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime_ns: u64,
    deadline_ns: u64,
    period_ns: u64,
}

fn set(attributes: Attributes) -> io::Result<()> {
    let attributes = Attributes { size: size_of::<Attributes>() as u32, ..attributes };
    // SAFETY: the kernel only reads the structure, which is as long as it says.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) }).map(drop)
}

/// Asks to get the CPU at once on waking. That is certain with the real-time class, which needs a
/// privilege. Without it, Linux 6.12 and later favour a short slice, and earlier ones any sleeper.
pub fn run_promptly(slice_ns: u64) -> io::Result<()> {
    set(Attributes { policy: libc::SCHED_FIFO as u32, priority: 1, ..Attributes::default() })
        .or_else(|_| {
            let nice = rustix::process::getpriority_process(None)?;
            set(Attributes { nice, runtime_ns: slice_ns, ..Attributes::default() })
        })
}

/// Binds the calling thread to one CPU, and says whether its cpuset allows that one.
pub fn move_to(cpu: usize) -> bool {
    let mut only = CpuSet::new();
    cpu < CpuSet::MAX_CPU && {
        only.set(cpu);
        sched_setaffinity(None, &only).is_ok()
    }
}

/// How often the calling thread has left its CPU.
pub fn own_switches() -> i64 {
    // SAFETY: zeroes are a valid `rusage`, which the kernel fills.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage
    };
    usage.ru_nvcsw + usage.ru_nivcsw
}
