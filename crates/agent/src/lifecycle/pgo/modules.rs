//! The instrumented modules of this process.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use softstep_launch::search::{MAX_PATH, join};
use softstep_spool::Record;

use super::sections::Sections;
use super::transfer::{self, Transfer};
use crate::link;
use crate::loader::{self, LinkMap, Listing, Object};
use crate::sys::file::{self, Inherit};
use crate::sys::memory::Reader;
use crate::sys::signal::Blocked;

const MAX_MODULES: usize = 2048;
/// A value, its count, and the next node.
const NODE_BYTES: usize = 24;

const FILLING: u8 = 0;
const LIVE: u8 = 1;
/// Saved for good, and perhaps unloaded.
const RETIRED: u8 = 2;

#[unsafe(link_section = ".bss.tables")]
static SLOTS: [Slot; MAX_MODULES] =
    // SAFETY: zeroes are a valid slot, which is not yet filled.
    unsafe { core::mem::zeroed() };

/// A forked child has the same modules.
struct Table {
    /// How many slots have been handed out.
    used: AtomicUsize,
    /// One more than the index of the slot whose runtime is about to register its exit handler.
    expected: AtomicUsize,
}

static TABLE: Table = Table { used: AtomicUsize::new(0), expected: AtomicUsize::new(0) };

/// One loading of a file.
struct Module {
    load: u64,
    bias: u64,
    sections: Sections,
}

pub struct Slot {
    state: AtomicU8,
    /// Whether it stays mapped until it is retired, as one whose exit handler is ours does.
    is_pinned: AtomicBool,
    module: UnsafeCell<Module>,
}

// SAFETY: a module is written only while its slot is `FILLING`, and read only while it is not. A
// slot is filled again only under the loader's lock, once its library has been unloaded.
unsafe impl Sync for Slot {}

fn filled() -> impl Iterator<Item = &'static Slot> {
    SLOTS.iter().take(TABLE.used.load(Acquire)).filter(|slot| slot.state.load(Acquire) != FILLING)
}

pub fn live() -> impl Iterator<Item = &'static Slot> {
    filled().filter(|slot| slot.state.load(Acquire) == LIVE)
}

/// Takes note of an object if it is instrumented. `vacant` is a slot that may be filled again.
fn enter(
    blocked: &Blocked,
    entry: Listing,
    reader: &Reader,
    vacant: Option<&'static Slot>,
) -> Option<&'static Slot> {
    let mut buffer = [0; MAX_PATH];
    let path = match entry.is_program() {
        true => join(&mut buffer, &[loader::program_path()])?,
        false => entry.copy_path(reader, &mut buffer)?,
    };
    let read = || match Sections::of(path) {
        Err(_) if entry.is_program() => Sections::of(c"/proc/self/exe"),
        result => result,
    };
    let sections = file::unobserved(blocked, Inherit::Nothing, read).ok()?;
    let bias = entry.bias;
    if sections.counters.is_empty() || sections.dynamic.wrapping_add(bias) != entry.dynamic {
        return None;
    }
    let Some(slot) = vacant.or_else(|| SLOTS.get(TABLE.used.fetch_add(1, Relaxed))) else {
        transfer::emit(Record::Unreadable {}, path.to_bytes());
        return None;
    };
    let mut records = Transfer::new(bias)?;
    // SAFETY: the file is the one that is loaded there, so its sections are mapped.
    unsafe { records.send(&sections.records) };
    let (load, inode) = (records.id, sections.inode);
    transfer::emit(
        Record::Instrumented { load, bytes: records.bytes, bias, inode },
        path.to_bytes(),
    );
    // The recorder reads the file too, and it may be deleted as soon as the program has run.
    transfer::await_recorder();

    slot.state.store(FILLING, Release);
    // SAFETY: see `Sync`.
    unsafe { *slot.module.get() = Module { load, bias, sections } };
    slot.is_pinned.store(entry.is_permanent(), Relaxed);
    slot.state.store(LIVE, Release);
    slot.announce_held();
    Some(slot)
}

pub fn discover(blocked: &Blocked, entry: Listing, reader: &Reader) -> Option<&'static Slot> {
    filled().find(|slot| slot.is(entry)).or_else(|| enter(blocked, entry, reader, None))
}

/// Looks for libraries whose runtimes never reached the agent, as under `RTLD_DEEPBIND`.
pub fn discover_unannounced(blocked: &Blocked) {
    let reader = Reader::default();
    for entry in loader::unloadable(&reader) {
        discover(blocked, entry, &reader);
    }
}

/// The runtime in `object` is starting.
pub fn expect_exit_handler(blocked: &Blocked, object: &Object, reader: &Reader) {
    let entry = object.entry.listing();
    let slot = live().find(|slot| slot.is(entry)).or_else(|| {
        let retired = || filled().filter(|slot| slot.state.load(Acquire) == RETIRED);
        let vacant = retired().find(|slot| slot.is(entry));
        enter(blocked, entry, reader, vacant.or_else(|| retired().find(|slot| !slot.is_loaded())))
    });
    match slot.and_then(|slot| SLOTS.element_offset(slot)) {
        Some(index) => TABLE.expected.store(index + 1, Relaxed),
        // A library with the runtime and no instrumented code has nothing to lose.
        None if has_no_counters(blocked, object.entry) => {}
        None => transfer::emit(Record::Unreadable {}, object.entry.path().to_bytes()),
    }
}

fn has_no_counters(blocked: &Blocked, entry: &LinkMap) -> bool {
    let path = if entry.is_program() { c"/proc/self/exe" } else { entry.path() };
    let sections = file::unobserved(blocked, Inherit::Nothing, || Sections::of(path));
    sections.is_ok_and(|sections| sections.dynamic != 0 && sections.counters.is_empty())
}

/// The slot that is waiting for an exit handler, if the one at `address` is in its module.
///
/// # Safety
/// The module that holds `address` must stay loaded meanwhile.
pub unsafe fn take_expectation(address: u64) -> Option<&'static Slot> {
    let slot = SLOTS.get(TABLE.expected.load(Relaxed).checked_sub(1)?)?;
    let reader = Reader::default();
    // SAFETY: as the caller promises.
    if !slot.is(unsafe { loader::object_at(address, &reader) }?.entry.listing()) {
        return None;
    }
    TABLE.expected.store(0, Relaxed);
    slot.is_pinned.store(true, Relaxed);
    Some(slot)
}

/// Unless it `is_final`, a later save takes the place of this one.
pub fn save_all(is_final: bool) {
    // SAFETY: the module has just been found mapped.
    live().filter(|slot| slot.is_mapped()).for_each(|slot| unsafe { slot.save(is_final) });
}

impl Slot {
    fn module(&self) -> &Module {
        // SAFETY: see `Sync`; only filled slots are handed out.
        unsafe { &*self.module.get() }
    }

    fn is(&self, entry: Listing) -> bool {
        let Module { bias, sections, .. } = self.module();
        *bias == entry.bias && sections.dynamic.wrapping_add(*bias) == entry.dynamic
    }

    fn is_loaded(&self) -> bool {
        loader::permanent().any(|entry| self.is(entry.listing()))
            || loader::unloadable(&Reader::default()).any(|entry| self.is(entry))
    }

    pub fn is_mapped(&self) -> bool {
        self.is_pinned.load(Relaxed) || self.is_loaded()
    }

    /// Tells the recorder to expect counts, so that it can say if none come.
    pub fn announce_held(&self) {
        let since = link::spool().map_or(0, |spool| spool.control().new_id());
        transfer::emit(Record::Holding { load: self.module().load, since }, b"");
    }

    /// Forgets what the parent counted.
    ///
    /// # Safety
    /// The module must be mapped, and the caller the only thread.
    pub unsafe fn zero(&self) {
        let Module { bias, sections, .. } = self.module();
        let bytes = |range: &core::ops::Range<u64>| {
            let start = range.start.wrapping_add(*bias) as *mut u8;
            // SAFETY: the section is mapped and writable, and no other thread is using it.
            unsafe { core::slice::from_raw_parts_mut(start, (range.end - range.start) as usize) }
        };
        let blank = if sections.counts_in_bytes { 0xff } else { 0 };
        // Only what has changed is written, so that the other pages stay shared with the parent.
        let reset = |part: &mut [u8], blank: u8| {
            if !transfer::is_all(part, blank) {
                part.fill(blank);
            }
        };
        bytes(&sections.counters).chunks_mut(512).for_each(|part| reset(part, blank));
        if !sections.nodes.is_empty() {
            bytes(&sections.nodes)
                .chunks_exact_mut(NODE_BYTES)
                .for_each(|node| reset(&mut node[8..16], 0));
        }
    }

    /// # Safety
    /// The module must be mapped.
    unsafe fn save(&self, is_final: bool) {
        let Module { load, bias, sections } = self.module();
        let Some(mut counts) = Transfer::new(*bias) else { return };
        for section in [&sections.counters, &sections.list_heads, &sections.nodes] {
            // SAFETY: as the caller promises.
            unsafe { counts.send(section) };
        }
        let Transfer { id: transfer, bytes, .. } = counts;
        transfer::emit(Record::Counted { load: *load, transfer, bytes, is_final }, b"");
    }

    /// If the process is killed before this is done, the keeper does it again.
    ///
    /// # Safety
    /// The module must be mapped.
    pub unsafe fn save_and_retire(&self) {
        // SAFETY: as the caller promises.
        unsafe { self.save(true) };
        self.state.store(RETIRED, Release);
    }
}
