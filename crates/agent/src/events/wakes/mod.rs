//! Tells the wall observer who wakes the threads that it has seen asleep.
//!
//! The observer publishes what each such thread sleeps on. A call that is about to use one of those
//! channels writes a sample, from which the observer learns the waker and the exact time.

mod wrappers;

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use softstep_spool::{Channel, End, Hit, Measure, SampleHeader, State, Wake};

use crate::capture::{Origin, Sampler, Thread};
use crate::sys::signal::Blocked;
use crate::{arch, link, sys};

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Wraps the C library's functions that wake threads. The agent exports none of their names, so a
/// process that is not recorded in wall mode calls them directly.
///
/// # Safety
/// The program must have one thread.
pub unsafe fn start() {
    HAS_STARTED.store(true, Relaxed);
    // Without the wrappers the observer guesses, and says so.
    // SAFETY: as the caller promises.
    let _ = unsafe { wrappers::install() };
}

/// For the program's own `futex` system call.
#[inline]
pub fn before_futex(address: usize, operation: usize) {
    const WAKING: [i32; 5] = [
        libc::FUTEX_WAKE,
        libc::FUTEX_WAKE_BITSET,
        libc::FUTEX_WAKE_OP,
        libc::FUTEX_REQUEUE,
        libc::FUTEX_CMP_REQUEUE,
    ];
    if HAS_STARTED.load(Relaxed) && WAKING.contains(&(operation as i32 & libc::FUTEX_CMD_MASK)) {
        before_waking(address as u64, 1);
    }
}

/// For a call that may wake a futex in these bytes.
#[inline(never)]
fn before_waking(address: u64, bytes: u64) {
    let page_bytes = softstep_arch::page::MIN_BYTES as u64;
    before_using(Channel::futex(link::author(0).image, address), bytes, address);
    before_using(Channel::shared_futex(address, page_bytes), bytes, address);
}

#[inline(always)]
fn before_using(first: Channel, places: u64, address: u64) {
    if let Some(watches) = link::watches() {
        watches.claim(first, places, |hit| report(hit, address));
    }
}

#[cold]
#[inline(never)]
fn report(hit: Hit, address: u64) {
    let errno = sys::errno();
    // A `vfork` child closes its own descriptors, under its parent's thread.
    if let Some((spool, thread)) = link::spool().zip(Thread::current())
        && thread.slot.is_caller()
    {
        let measure = Measure::Wake(Wake { key: hit.key, address: address + hit.offset });
        let time_ns = sys::time::now_ns();
        let may_walk = hit.wants_stack && !thread.private_stack.is_in_use();
        if let Some(blocked) = may_walk.then(Blocked::all).flatten() {
            let origin =
                Origin { registers: arch::own_registers(), context: None, leaf: None, time_ns };
            // SAFETY: the state is the calling thread's, which is not on its private stack, and this
            // frame is live until the end.
            unsafe {
                Sampler::run(thread, &blocked, measure, |it| {
                    _ = it.capture(spool, &origin, measure, 0)
                })
            };
        } else {
            let header = SampleHeader {
                thread: thread.slot.id(),
                measure,
                value: 0,
                state: State::Running,
                labels: 0,
                object: 0,
                refused: false,
                end: End::Root,
            };
            spool.write_bare_sample(link::author(time_ns), header);
        }
    }
    sys::set_errno(errno);
}
