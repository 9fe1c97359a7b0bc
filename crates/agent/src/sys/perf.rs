//! A perf event on a thread's user time. It is not tied to the kernel's tick, and never fires
//! inside a system call. Its mapped page keeps it alive, so it needs no descriptor.

use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use libc::{c_int, siginfo_t};
use softstep_arch::page;
use softstep_launch::kernel::calls::{F_SETOWN_EX, F_SETSIG};
use softstep_launch::kernel::perf::{CLOSE_ON_EXEC, TaskClock};

use super::file::{self, Descriptor, Inherit};
use super::gate::{self, Permit};
use super::signal::{Blocked, TICK_SIGNAL};
use super::{Call, Errno, Result, call, limit, mapping};

/// Each event locks a page. They may use the limit on locked memory divided by this, at most.
const LOCKED_MEMORY_DIVISOR: u64 = 8;
/// A process may have this many events whatever that limit, since the kernel allows each user
/// over a hundred pages for each core on top of it.
const FEWEST_EVENTS: u64 = 16;
const MOST_EVENTS: u64 = 1024;
/// An event's signals differ from those of the program's own descriptors only by this number. It
/// is the highest for which the kernel need not grow the table of descriptors.
const UNUSUAL_DESCRIPTOR: c_int = 63;
/// With a shorter one, a thread would do little but take the event's interrupts.
pub const SHORTEST_PERIOD_NS: u64 = 20_000;
const POLL_IN: c_int = 1;
const POLL_HUP: c_int = 6;
const OWNER_IS_THREAD: c_int = 0;

struct Events {
    /// How many this process has open.
    open: AtomicU32,
    /// How late first ticks have been: microseconds on bare metal, and tens in a virtual machine.
    lateness_ns: AtomicU64,
}

static EVENTS: Events =
    Events { open: AtomicU32::new(0), lateness_ns: AtomicU64::new(SHORTEST_PERIOD_NS) };

/// The address of an event's page, or 0.
pub struct Event(AtomicUsize);

impl Event {
    pub const fn none() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Starts an event, and returns the descriptor number that its signals will name.
    pub fn open(&self, blocked: &Blocked, tid: u32, period_ns: u64) -> Result<c_int> {
        let _permit = Permit::new(Call::PerfOpen.bit() | Call::Unmap.bit())?;
        let pages = limit(libc::RLIMIT_MEMLOCK) / page::bytes() as u64 / LOCKED_MEMORY_DIVISOR;
        if u64::from(EVENTS.open.load(Relaxed)) >= pages.clamp(FEWEST_EVENTS, MOST_EVENTS) {
            return Err(Errno(libc::ENOMEM));
        }
        let (settings, owner) = (TaskClock::new(period_ns), [OWNER_IS_THREAD, tid as c_int]);
        // SAFETY: the kernel reads the settings and the owner; the descriptor is our own.
        let (page, number) = file::unobserved(blocked, Inherit::Nothing, || unsafe {
            check_filter_count();
            let any_cpu_no_group = usize::MAX;
            let event = call!(
                PerfOpen,
                &raw const settings,
                tid,
                any_cpu_no_group,
                any_cpu_no_group,
                CLOSE_ON_EXEC
            );
            let event = Descriptor::own(event?);
            let moved = call!(Duplicate, event.number(), libc::F_DUPFD_CLOEXEC, UNUSUAL_DESCRIPTOR);
            let event = moved.map_or(event, |number| Descriptor::own(number));
            call!(SetOwner, event.number(), F_SETOWN_EX, &raw const owner)?;
            call!(SetSignal, event.number(), F_SETSIG, TICK_SIGNAL)?;
            call!(SetFlags, event.number(), libc::F_SETFL, libc::O_ASYNC)?;
            Ok((mapping::map_shared(&event, page::bytes())?, event.number()))
        })?;
        EVENTS.open.fetch_add(1, Relaxed);
        self.0.store(page, Relaxed);
        Ok(number)
    }

    pub fn is_open(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    pub fn close(&self) {
        if let Some(page) = self.take() {
            // SAFETY: the page is ours, and nothing ever reads it.
            let _ = unsafe { mapping::unmap(page, page::bytes()) };
        }
    }

    /// Gives up the page without unmapping it. A forked child never had it.
    pub fn take(&self) -> Option<usize> {
        let page = Some(self.0.swap(0, Relaxed)).filter(|&page| page != 0)?;
        EVENTS.open.fetch_sub(1, Relaxed);
        Some(page)
    }
}

/// Finds an unknown seccomp filter on top of known ones, which only a count reveals. It opens a file,
/// so call it only inside [`file::unobserved`].
fn check_filter_count() {
    if gate::check_for_filter() && gate::refused() & Call::PerfOpen.bit() == 0 {
        let found = file::number_after(c"/proc/thread-self/status", b"\nSeccomp_filters:", 10);
        if found.is_none_or(|found| found > gate::known_filters().into()) {
            gate::note_unknown_filter();
        }
    }
}

/// Whether an event's first tick, `ran_ns` after it was opened, is for a later overflow than its
/// first. An overflow in kernel time sends no signal, and counting the next would favour user time.
pub fn is_repeat(period_ns: u64, ran_ns: u64) -> bool {
    let (lateness_ns, usual_ns) =
        (ran_ns.saturating_sub(period_ns), EVENTS.lateness_ns.load(Relaxed));
    let is_repeat = lateness_ns > usual_ns + period_ns / 2;
    if !is_repeat {
        EVENTS.lateness_ns.store((7 * usual_ns + lateness_ns) / 8, Relaxed);
    }
    is_repeat
}

/// The descriptor number that a signal names, if it could be from an event.
#[inline]
pub fn descriptor(info: &siginfo_t) -> Option<c_int> {
    #[repr(C)]
    struct PollInfo {
        head: [c_int; 4],
        band: i64,
        descriptor: c_int,
    }
    // SAFETY: this is the layout of `siginfo_t` for input, and any bits are valid for it.
    let details = unsafe { &*core::ptr::from_ref(info).cast::<PollInfo>() };
    (info.si_code == POLL_IN).then_some(details.descriptor)
}

/// Whether a signal is that of an event which has fired for the last time.
#[inline]
pub fn is_last_overflow(info: &siginfo_t) -> bool {
    info.si_code == POLL_HUP
}
