//! Each thread's note: its Ruby stack, and its standing with the GVL. The observer reads it.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, fence};

use softstep_runtimes::ruby::{Entry, Heading, MAX_ENTRIES, Root, UNKNOWN};

use super::Vm;
use super::api::Value;
use crate::slots::{self, MAX_THREADS, Slot};
use crate::sys::{self, mapping};

/// The collector waits for a reader this often, this long.
const READER_PATIENCE: u32 = 10_000;
const READER_PAUSE_NS: u64 = 100_000;

const RECENT_FRAMES: usize = 512;

/// Other threads touch only the atomics.
#[repr(C)]
pub struct Note {
    pub heading: Heading,
    pub entries: [AtomicU64; MAX_ENTRIES],
    /// Not 0 while its thread may be following pointers into Ruby's heap.
    readers: AtomicU32,
    pub root: Cell<Root>,
    /// Stands for the place at which the entries were read.
    pub place: Cell<u64>,
    /// The id by which the recorder knows its thread.
    pub thread_id: AtomicU64,
    pub released_ns: AtomicU64,
    /// By depth: an entry, and that mixed with its frame's key, so that a torn pair matches nothing.
    recent: [[AtomicU64; 2]; RECENT_FRAMES],
}

#[repr(C)]
struct Listing {
    tid: AtomicU64,
    note: AtomicPtr<Note>,
}

/// By the index of a thread's slot. A note is kept for the slot's next thread.
#[repr(C)]
pub struct Notes {
    /// No later slot has ever had a note.
    end: AtomicU64,
    notes: [Listing; MAX_THREADS],
    /// The Ruby thread that last ran there.
    pub owners: [AtomicU64; MAX_THREADS],
}

/// Where the observer finds them.
#[cfg_attr(not(test), unsafe(export_name = "softstep_ruby_notes"))]
static DIRECTORY: AtomicPtr<Notes> = AtomicPtr::new(core::ptr::null_mut());

impl Notes {
    pub fn publish(&'static self) {
        DIRECTORY.store(core::ptr::from_ref(self).cast_mut(), Release);
    }

    fn get(&self, index: usize) -> Option<&'static Note> {
        // SAFETY: it is null, or a note that is never unmapped.
        unsafe { self.notes[index].note.load(Acquire).as_ref() }
    }

    pub fn of_ruby_thread(&self, owner: Value) -> Option<&'static Note> {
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
        for note in slots::in_use().map(Slot::index).filter_map(|index| self.get(index)) {
            for _ in 0..READER_PATIENCE {
                let readers @ 1.. = note.readers.load(SeqCst) else { break };
                sys::time::sleep_on(&note.readers, readers, READER_PAUSE_NS);
            }
        }
    }
}

impl Note {
    /// The calling thread's.
    pub fn of(vm: &Vm, slot: &Slot) -> Option<&'static Self> {
        let note = vm.notes.get(slot.index()).or_else(|| Self::map(vm, slot.index()))?;
        let (known_tid, tid) = (&vm.notes.notes[slot.index()].tid, slot.tid().into());
        if known_tid.load(Relaxed) != tid {
            note.set_lock(UNKNOWN);
            note.heading.count.store(0, Relaxed);
            note.readers.store(0, Relaxed);
            note.root.set(Root::default());
            known_tid.store(tid, Release);
        }
        Some(note)
    }

    #[cold]
    fn map(vm: &Vm, index: usize) -> Option<&'static Self> {
        let note = mapping::map_private(size_of::<Self>()).ok()? as *mut Self;
        // SAFETY: the memory is new, and zeroes are valid for every other field.
        unsafe {
            (&raw mut (*note).root).write(Cell::default());
            (*note).heading.interpreter = vm.code.map(AtomicU64::new);
        }
        vm.notes.notes[index].note.store(note, Release);
        vm.notes.end.fetch_max(index as u64 + 1, Release);
        vm.notes.get(index)
    }

    pub fn lock(&self) -> u64 {
        self.heading.lock.load(Relaxed)
    }

    pub fn set_lock(&self, standing: u64) {
        self.heading.lock.store(standing, Release);
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> + Clone {
        let entries = self.entries.iter().take(self.heading.count.load(Relaxed) as usize);
        entries.map(|entry| Entry(entry.load(Relaxed)))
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

    /// A collection that `read` does not find under way moves nothing until it returns.
    pub fn reading(&self, read: impl FnOnce()) {
        self.readers.fetch_add(1, SeqCst);
        read();
        self.readers.fetch_sub(1, Release);
    }
}
