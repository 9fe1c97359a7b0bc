//! Clocks that can be read.

use core::sync::atomic::AtomicU32;

use libc::{c_int, clockid_t, timespec};
use softstep_launch::kernel::calls::TIME_STAMP_COUNTER;

use super::once::CachedWord;
use super::{Errno, call, gate, vdso};

const NANOSECONDS: u64 = 1_000_000_000;

/// What has been found out about the kernel's clocks.
struct Kernel {
    vdso_clock: CachedWord,
    is_gvisor: CachedWord,
}

static KERNEL: Kernel = Kernel { vdso_clock: CachedWord::new(), is_gvisor: CachedWord::new() };

fn nanoseconds(time: timespec) -> u64 {
    (time.tv_sec as u64).wrapping_mul(NANOSECONDS).wrapping_add(time.tv_nsec as u64)
}

pub fn to_timespec(nanoseconds: u64) -> timespec {
    timespec {
        tv_sec: (nanoseconds / NANOSECONDS) as i64,
        tv_nsec: (nanoseconds % NANOSECONDS) as i64,
    }
}

/// `CLOCK_MONOTONIC`, with no system call. It asks the vDSO, since libc's can be replaced by a
/// library that fakes the time.
#[inline]
pub fn now_ns() -> u64 {
    let find = || vdso::symbol(softstep_arch::elf::VDSO_CLOCK_GETTIME).unwrap_or(0);
    let address @ 1.. = KERNEL.vdso_clock.get_or(find) else {
        return read(libc::CLOCK_MONOTONIC).unwrap_or(0);
    };
    let has_counter = gate::refused() & TIME_STAMP_COUNTER == 0;
    let clock = if has_counter { libc::CLOCK_MONOTONIC } else { libc::CLOCK_MONOTONIC_COARSE };
    let mut time = to_timespec(0);
    // SAFETY: that symbol has this signature, and writes one `timespec`.
    unsafe {
        let read: unsafe extern "C" fn(clockid_t, *mut timespec) -> c_int =
            core::mem::transmute(address);
        read(clock, &raw mut time);
    }
    nanoseconds(time)
}

/// Any clock, by a system call.
pub fn read(clock: clockid_t) -> Option<u64> {
    let mut time = to_timespec(0);
    // SAFETY: the kernel writes one `timespec`.
    unsafe { call!(Clock, clock, &raw mut time) }.ok()?;
    Some(nanoseconds(time))
}

pub fn process_cpu_ns() -> Option<u64> {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// What a thread's CPU clock counts, by the kernel's numbers.
#[derive(Clone, Copy)]
pub enum CpuClock {
    /// User and kernel time, in whole kernel ticks.
    AllTicks = 0,
    /// User time, in whole kernel ticks.
    UserTicks = 1,
    Precise = 2,
}

impl CpuClock {
    /// The id of this clock for one of the process's threads.
    pub fn of_thread(self, tid: u32) -> clockid_t {
        const PER_THREAD: clockid_t = 4;
        !(tid as clockid_t) << 3 | PER_THREAD | self as clockid_t
    }
}

pub fn thread_cpu_ns(tid: u32) -> Option<u64> {
    read(CpuClock::Precise.of_thread(tid))
}

/// Whether the kernel is gVisor, whose CPU timers can fire inside a system call.
#[inline]
pub fn is_gvisor() -> bool {
    let ask = || claimed_tick_ns().is_some_and(softstep_launch::kernel::gvisor::is_gvisor).into();
    KERNEL.is_gvisor.get_or(ask) == 1
}

/// The same, but false until the question has been asked, so that it makes no system call.
#[inline]
pub fn is_known_to_be_gvisor() -> bool {
    KERNEL.is_gvisor.get() == Some(1)
}

/// The resolution that the kernel claims for its tick.
fn claimed_tick_ns() -> Option<u64> {
    let mut time = to_timespec(0);
    // SAFETY: the kernel writes one `timespec`.
    unsafe { call!(Resolution, libc::CLOCK_MONOTONIC_COARSE, &raw mut time) }.ok()?;
    Some(nanoseconds(time))
}

fn usage_ns(time: libc::timeval) -> u64 {
    time.tv_sec as u64 * NANOSECONDS + time.tv_usec as u64 * 1000
}

pub fn kernel_ns(usage: &libc::rusage) -> u64 {
    usage_ns(usage.ru_stime)
}

pub fn cpu_ns(usage: &libc::rusage) -> u64 {
    usage_ns(usage.ru_utime) + kernel_ns(usage)
}

pub(super) fn usage(who: c_int) -> Option<libc::rusage> {
    // SAFETY: zeroes are a valid `rusage`, which the kernel fills.
    unsafe {
        let mut usage: libc::rusage = core::mem::zeroed();
        call!(Usage, who, &raw mut usage).ok().map(|_| usage)
    }
}

/// The CPU time of the children that the process has waited for.
pub fn children_cpu_ns() -> Option<u64> {
    usage(libc::RUSAGE_CHILDREN).as_ref().map(cpu_ns)
}

/// How often the calling thread has left its CPU.
pub fn switches() -> Option<u64> {
    usage(libc::RUSAGE_THREAD).map(|usage| (usage.ru_nvcsw + usage.ru_nivcsw) as u64)
}

/// How often the calling thread has gone to sleep.
pub fn sleeps() -> Option<u64> {
    usage(libc::RUSAGE_THREAD).map(|usage| usage.ru_nvcsw as u64)
}

/// Sleeps while `word` holds `value`, for this long at most. False if sleeping is not allowed.
pub fn sleep_on(word: &AtomicU32, value: u32, timeout_ns: u64) -> bool {
    let timeout = to_timespec(timeout_ns);
    // SAFETY: the kernel reads the word and the time.
    let slept = unsafe { call!(Futex, word.as_ptr(), libc::FUTEX_WAIT, value, &raw const timeout) };
    matches!(slept, Ok(_) | Err(Errno(libc::EAGAIN | libc::EINTR | libc::ETIMEDOUT)))
}

/// Changes `word`, and wakes one thread that [sleeps on it](sleep_on).
pub fn increment_and_wake(word: &AtomicU32) {
    word.fetch_add(1, core::sync::atomic::Ordering::SeqCst);
    // SAFETY: the kernel only looks at the address.
    let _ = unsafe { call!(Futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
}
