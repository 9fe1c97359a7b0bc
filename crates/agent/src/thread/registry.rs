//! The table of threads, and the memory that each is lent. Memory is kept for the next thread, so
//! a program that starts and ends threads all the time maps nothing.
//!
//! ```text
//! | guard | alternate stack | private stack | Thread | StackBuffer |
//! ```

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use softstep_spool::StackBuffer;

use super::Thread;
use crate::clock::Handles;
use crate::process;
use crate::sys::{self, call, mapping};
use crate::x86_64::PAGE_BYTES;

/// Each thread costs two of the 65,530 mappings that a process may have by default.
pub const MAX_THREADS: usize = 8192;
/// The memory of this many threads stays resident after they have ended.
const WARM_THREADS: usize = 64;
/// Threads' memory may take up this part of a limited address space, at most.
const ADDRESS_SPACE_SHARE: u64 = 32;

/// Roomy, because a handler with `SA_ONSTACK` that was installed without libc runs here.
pub const ALTERNATE_STACK_BYTES: usize = 256 << 10;
pub const PRIVATE_STACK_BYTES: usize = 64 << 10;
pub const ALTERNATE_STACK_OFFSET: usize = PAGE_BYTES;
/// The top of the private stack shares a page with the thread's state.
pub const THREAD_OFFSET: usize =
    ALTERNATE_STACK_OFFSET + ALTERNATE_STACK_BYTES + PRIVATE_STACK_BYTES - PAGE_BYTES / 2;
pub const BUFFER_OFFSET: usize = THREAD_OFFSET + size_of::<Thread>();
const REGION_BYTES: usize = (BUFFER_OFFSET + size_of::<StackBuffer>()).next_multiple_of(PAGE_BYTES);

/// The part of a thread's state that other threads may touch.
pub struct Slot {
    region: AtomicUsize,
    pub clocks: Handles,
    /// The id that its samples carry, or 0 until one is needed.
    id: AtomicU64,
    /// The kernel's id for it, or 0 until that is known.
    pub tid: AtomicU32,
    /// Whether the watcher found it, and so must also find its end.
    pub is_watched: AtomicBool,
    /// Whether it is dealing with a tick, and so has yet to return from a handler.
    pub is_in_handler: AtomicBool,
}

impl Slot {
    pub fn id(&self) -> u64 {
        if self.id.load(Relaxed) == 0
            && let Some(spool) = process::spool()
        {
            let _ = self.id.compare_exchange(0, spool.control().new_id(), Relaxed, Relaxed);
        }
        self.id.load(Relaxed)
    }

    pub fn reset(&self, tid: u32) {
        self.id.store(0, Relaxed);
        self.is_watched.store(false, Relaxed);
        self.is_in_handler.store(false, Relaxed);
        self.tid.store(tid, SeqCst);
    }

    pub fn region(&self) -> usize {
        self.region.load(Relaxed)
    }
}

#[unsafe(link_section = ".bss.threads")]
static SLOTS: [Slot; MAX_THREADS] = [const {
    Slot {
        region: AtomicUsize::new(0),
        clocks: Handles::none(),
        id: AtomicU64::new(0),
        tid: AtomicU32::new(0),
        is_watched: AtomicBool::new(false),
        is_in_handler: AtomicBool::new(false),
    }
}; MAX_THREADS];
static IN_USE: [AtomicU64; MAX_THREADS / 64] = [const { AtomicU64::new(0) }; MAX_THREADS / 64];

pub fn slot(index: usize) -> &'static Slot {
    &SLOTS[index]
}

/// The indices of the slots that are in use.
pub fn in_use() -> impl Iterator<Item = usize> {
    IN_USE.iter().enumerate().flat_map(|(group, bits)| {
        let bits = bits.load(Acquire);
        let count = (u64::BITS - bits.leading_zeros()) as usize;
        (0..count).filter(move |bit| bits >> bit & 1 == 1).map(move |bit| group * 64 + bit)
    })
}

/// Takes the lowest free slot, and returns its index and the address of its memory.
pub fn claim() -> Option<(usize, usize)> {
    let index = IN_USE.iter().enumerate().find_map(|(group, bits)| {
        let set_lowest_zero = |bits: u64| bits.checked_add(1).map(|next| bits | next);
        let before = bits.fetch_update(Acquire, Relaxed, set_lowest_zero).ok()?;
        Some(group * 64 + before.trailing_ones() as usize)
    })?;
    let region = match SLOTS[index].region.load(Relaxed) {
        0 => map_region(index),
        region => Some(region),
    };
    if region.is_none() {
        forget(index);
    }
    Some((index, region?))
}

fn map_region(index: usize) -> Option<usize> {
    if (index * REGION_BYTES) as u64 > sys::limit(libc::RLIMIT_AS) / ADDRESS_SPACE_SHARE {
        return None;
    }
    let region = mapping::map_private(REGION_BYTES).ok()?;
    // SAFETY: the mapping is new and ours. It is unlocked in case the program locks all that is
    // mapped, and has a guard so that a handler which overflows the alternate stack faults.
    unsafe {
        if process::has_locked_memory() || !sys::filters::look() {
            let _ = call!(Unlock, region, REGION_BYTES);
        }
        let _ = call!(Guard, region, PAGE_BYTES, libc::PROT_NONE);
    }
    SLOTS[index].region.store(region, Relaxed);
    Some(region)
}

/// Frees a slot.
///
/// # Safety
/// Nothing may use its memory any more.
pub unsafe fn release(index: usize) {
    if index >= WARM_THREADS {
        let region = SLOTS[index].region.load(Relaxed);
        // SAFETY: as the caller promises.
        let _ = unsafe { call!(Discard, region, REGION_BYTES, libc::MADV_DONTNEED) };
    }
    forget(index);
}

/// Frees the slot of a thread that this process does not have.
pub fn forget(index: usize) {
    SLOTS[index].reset(0);
    IN_USE[index / 64].fetch_and(!(1 << (index % 64)), Release);
}
