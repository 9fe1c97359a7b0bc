//! The table of threads.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::region;
use crate::sys::perf::Event;
use crate::sys::timer::Timer;
use crate::sys::{self, Errno};
use crate::{link, loader};

/// Each thread costs two of the 65,530 mappings that a process may have by default.
pub const MAX_THREADS: usize = 8192;
/// The memory of this many threads stays resident after they have ended.
const RESIDENT_THREADS: usize = 64;

/// The kernel objects that send a thread its ticks. Any thread may close them.
pub struct ClockHandles {
    pub timer: Timer,
    pub event: Event,
    /// Fires once, to make the thread set its clocks to the rate that is wanted now.
    pub reconfigure_timer: Timer,
    /// Set while the program would see a tick, or while the thread has no state to handle one with.
    pub ticks_disabled: AtomicBool,
}

impl ClockHandles {
    pub fn close(&self) {
        self.event.close();
        self.timer.delete();
        self.reconfigure_timer.delete();
    }

    /// A forked child inherits none of them.
    fn forget(&self) {
        self.event.take();
        self.timer.forget();
        self.reconfigure_timer.forget();
    }
}

/// The part of a thread's state that other threads may touch.
pub struct Slot {
    /// The address of its [`region`], or 0 until it is first claimed.
    region: AtomicUsize,
    pub clocks: ClockHandles,
    /// The id that its samples carry, or 0 until one is needed.
    id: AtomicU64,
    tid: AtomicU32,
    /// Whether the watcher of unseen threads claimed the slot, and so must also free it.
    pub is_from_watcher: AtomicBool,
    /// Whether the thread is dealing with a tick, and so has yet to return from a handler.
    pub is_in_handler: AtomicBool,
}

#[unsafe(link_section = ".bss.threads")]
static SLOTS: [Slot; MAX_THREADS] = [const {
    Slot {
        region: AtomicUsize::new(0),
        clocks: ClockHandles {
            timer: Timer::none(),
            event: Event::none(),
            reconfigure_timer: Timer::none(),
            ticks_disabled: AtomicBool::new(false),
        },
        id: AtomicU64::new(0),
        tid: AtomicU32::new(0),
        is_from_watcher: AtomicBool::new(false),
        is_in_handler: AtomicBool::new(false),
    }
}; MAX_THREADS];

struct Threads {
    /// A bit for each slot.
    in_use: [AtomicU64; MAX_THREADS / 64],
    has_unseen: AtomicBool,
}

static THREADS: Threads = Threads {
    in_use: [const { AtomicU64::new(0) }; MAX_THREADS / 64],
    has_unseen: AtomicBool::new(false),
};

/// Notes that the program has threads, or will have, that start where no wrapper sees it.
pub fn note_unseen_threads() {
    THREADS.has_unseen.store(true, Relaxed);
}

pub fn has_unseen_threads() -> bool {
    THREADS.has_unseen.load(Relaxed)
}

pub fn in_use() -> impl Iterator<Item = &'static Slot> {
    THREADS.in_use.iter().enumerate().flat_map(|(group, bits)| {
        let bits = bits.load(Acquire);
        let count = (u64::BITS - bits.leading_zeros()) as usize;
        (0..count).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| &SLOTS[group * 64 + bit])
    })
}

/// Takes the lowest free slot, and makes sure that it has memory.
pub fn claim() -> sys::Result<&'static Slot> {
    let index = THREADS.in_use.iter().enumerate().find_map(|(group, bits)| {
        let set_lowest_zero = |bits: u64| bits.checked_add(1).map(|next| bits | next);
        let before = bits.fetch_update(Acquire, Relaxed, set_lowest_zero).ok()?;
        Some(group * 64 + before.trailing_ones() as usize)
    });
    let slot = &SLOTS[index.ok_or(Errno(libc::EAGAIN))?];
    if slot.region() == 0 {
        slot.region.store(region::map(slot.index()).inspect_err(|_| slot.free())?, Relaxed);
    }
    Ok(slot)
}

/// Forgets every clock, and every thread but the one that has forked.
///
/// # Safety
/// The caller must be the only thread of a child that has just been forked, and `own` its slot.
pub unsafe fn after_fork(own: Option<&Slot>) {
    for slot in in_use() {
        slot.clocks.forget();
        if !own.is_some_and(|own| core::ptr::eq(own, slot)) {
            slot.free();
        }
    }
    // Only an agent that interposes nothing will miss the child's new threads too.
    THREADS.has_unseen.fetch_and(loader::is_late(), Relaxed);
}

impl Slot {
    /// Its place in the table, which is below [`MAX_THREADS`].
    #[inline]
    pub fn index(&self) -> usize {
        (core::ptr::from_ref(self).addr() - SLOTS.as_ptr().addr()) / size_of::<Self>()
    }

    /// The id that the thread's samples carry.
    #[inline]
    pub fn id(&self) -> u64 {
        if self.id.load(Relaxed) == 0
            && let Some(control) = link::control()
        {
            let _ = self.id.compare_exchange(0, control.new_id(), Relaxed, Relaxed);
        }
        self.id.load(Relaxed)
    }

    /// Goes on with the id that the thread has had in another slot, unless that is 0.
    pub fn resume_id(&self, id: u64) {
        self.id.store(id, Relaxed);
    }

    /// The kernel's id for the thread, or 0 until that is known.
    #[inline]
    pub fn tid(&self) -> u32 {
        self.tid.load(SeqCst)
    }

    /// Whether the calling task is this thread. A `vfork` child has its thread's TLS, but is not.
    pub fn is_caller(&self) -> bool {
        sys::tid().is_none_or(|tid| tid == self.tid())
    }

    #[inline]
    pub fn is_main_thread(&self) -> bool {
        self.tid() == link::pid()
    }

    /// Gives the slot to a thread that is new to the recorder.
    pub fn assign(&self, tid: u32) {
        self.id.store(0, Relaxed);
        self.is_from_watcher.store(false, Relaxed);
        self.is_in_handler.store(false, Relaxed);
        self.tid.store(tid, SeqCst);
    }

    #[inline]
    pub fn region(&self) -> usize {
        self.region.load(Relaxed)
    }

    /// Lets another thread claim the slot.
    ///
    /// # Safety
    /// Nothing may use its memory any more.
    pub unsafe fn release(&self) {
        if self.index() >= RESIDENT_THREADS {
            // SAFETY: as the caller promises.
            unsafe { region::discard(self.region()) };
        }
        self.free();
    }

    fn free(&self) {
        self.assign(0);
        THREADS.in_use[self.index() / 64].fetch_and(!(1 << (self.index() % 64)), Release);
    }
}
