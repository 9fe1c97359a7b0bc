//! Each thread's snapshot: its Ruby stack, and whether it has the GVL. The runtime's reader gets
//! it from here at a tick, and from outside while the thread sleeps.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};

use softstep_runtimes::ruby::{Entry, Header, MAX_ENTRIES, UNKNOWN};
use softstep_unwind::Memory;

use super::api::Value;
use crate::slots::{self, MAX_THREADS, Slot};
use crate::sys::{self, mapping};

/// The collector waits for a reader this often, this long.
const READER_PATIENCE: u32 = 10_000;
const READER_PAUSE_NS: u64 = 100_000;

const RECENT_FRAMES: usize = 512;

/// Other threads touch only the atomics.
#[repr(C)]
pub struct StackSnapshot {
    pub header: Header,
    pub entries: [AtomicU64; MAX_ENTRIES],
    /// Not 0 while its thread may be following pointers into Ruby's heap.
    readers: AtomicU32,
    /// Stands for the place at which the entries were read.
    pub place: Cell<u64>,
    /// The id by which the recorder knows its thread.
    pub thread_id: AtomicU64,
    pub released_ns: AtomicU64,
    /// The context of the fiber that its thread last switched to, and which turn of the hook saw that.
    pub last_fiber: Cell<(u64, u64)>,
    /// By depth: an entry, and that mixed with its frame's key, so that a torn pair matches nothing.
    recent: [[AtomicU64; 2]; RECENT_FRAMES],
}

#[repr(C)]
struct Listing {
    tid: AtomicU64,
    snapshot: AtomicPtr<StackSnapshot>,
}

/// By the index of a thread's slot. A snapshot is kept for the slot's next thread.
#[repr(C)]
pub struct Snapshots {
    /// No later slot has ever had a snapshot.
    end: AtomicU64,
    snapshots: [Listing; MAX_THREADS],
    /// The Ruby thread that last ran there.
    pub owners: [AtomicU64; MAX_THREADS],
}

/// The observer finds it by its name, which is [`softstep_runtimes::ruby::DIRECTORY_SYMBOL`].
#[cfg_attr(not(test), unsafe(export_name = "softstep_ruby_snapshots"))]
static DIRECTORY: AtomicPtr<Snapshots> = AtomicPtr::new(core::ptr::null_mut());

impl Snapshots {
    pub fn publish(&'static self) {
        DIRECTORY.store(core::ptr::from_ref(self).cast_mut(), Release);
    }

    fn get(&self, index: usize) -> Option<&'static StackSnapshot> {
        // SAFETY: it is null, or a snapshot that is never unmapped.
        unsafe { self.snapshots[index].snapshot.load(Acquire).as_ref() }
    }

    /// The snapshot of the calling thread, which has this slot.
    pub fn of(&self, slot: &Slot) -> Option<&'static StackSnapshot> {
        let snapshot = self.get(slot.index()).or_else(|| self.map(slot.index()))?;
        let (known_tid, tid) = (&self.snapshots[slot.index()].tid, slot.tid().into());
        if known_tid.load(Relaxed) != tid {
            snapshot.set_lock(UNKNOWN);
            snapshot.header.count.store(0, Relaxed);
            snapshot.readers.store(0, Relaxed);
            snapshot.last_fiber.set((0, 0));
            known_tid.store(tid, Release);
        }
        Some(snapshot)
    }

    /// All zeroes is a valid one.
    #[cold]
    fn map(&self, index: usize) -> Option<&'static StackSnapshot> {
        let snapshot = mapping::map_private(size_of::<StackSnapshot>()).ok()? as *mut StackSnapshot;
        self.snapshots[index].snapshot.store(snapshot, Release);
        self.end.fetch_max(index as u64 + 1, Release);
        self.get(index)
    }

    pub fn of_ruby_thread(&self, owner: Value) -> Option<&'static StackSnapshot> {
        self.get(
            slots::in_use()
                .map(Slot::index)
                .find(|&index| self.owners[index].load(Relaxed) == owner)?,
        )
    }

    /// Compaction moves objects and protects pages, so the collector first lets every reader that
    /// has not seen it finish.
    pub fn await_readers(&self) {
        fence(SeqCst);
        for snapshot in slots::in_use().map(Slot::index).filter_map(|index| self.get(index)) {
            for _ in 0..READER_PATIENCE {
                let readers @ 1.. = snapshot.readers.load(SeqCst) else { break };
                sys::time::sleep_on(&snapshot.readers, readers, READER_PAUSE_NS);
            }
        }
    }
}

impl StackSnapshot {
    pub fn lock(&self) -> u64 {
        self.header.lock.load(Relaxed)
    }

    pub fn set_lock(&self, state: u64) {
        self.header.lock.store(state, Release);
    }

    /// Most frames are as they were the last time, and reading one misses the cache often.
    #[inline]
    pub fn recall(
        &self,
        depth: usize,
        key: u64,
        read: impl FnOnce() -> Option<Entry>,
    ) -> Option<Entry> {
        let [entry, check] = &self.recent[depth % RECENT_FRAMES];
        let known = entry.load(Relaxed);
        if known != 0 && known ^ check.load(Relaxed) == key {
            return Some(Entry(known));
        }
        read().inspect(|found| {
            entry.store(found.0, Relaxed);
            check.store(found.0 ^ key, Relaxed);
        })
    }

    /// A collection that `read` does not find under way moves nothing until it returns. So where
    /// a fault or a panic could end an attempt, `read` must be an attempt of its own.
    pub fn reading<T>(&self, read: impl FnOnce() -> T) -> T {
        self.readers.fetch_add(1, SeqCst);
        let result = read();
        self.readers.fetch_sub(1, Release);
        result
    }
}

/// The header and the entries, from address 0 on.
impl Memory for StackSnapshot {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let Header { lock, wanted_ns, count, innermost, waker, fiber, fiber_root, labelled } =
            &self.header;
        let header = [lock, wanted_ns, count, innermost, waker, fiber, fiber_root, labelled];
        let index = address as usize / 8;
        let word = header.get(index).copied().or_else(|| self.entries.get(index - header.len()));
        word.map(|word| word.load(Relaxed))
    }
}
