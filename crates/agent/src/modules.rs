//! Tells the walker which module an address is in, and the recorder about each module once.
//!
//! After `dlclose` another library can come back at the same address with the same loader entry,
//! so a module is known by a key made from its contents, and one that can be unloaded is
//! identified afresh in every walk.

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softstep_elf::{self as elf, Segment};
use softstep_launch::search::{MAX_PATH, join};
use softstep_spool::{Record, is_transient};
use softstep_unwind::Module;

use crate::loader::{self, Object};
use crate::memory::Reader;
use crate::{module_files, process, sys};

const RECENT_COUNT: usize = 16;
const ANNOUNCED_COUNT: usize = 512;
const ANNOUNCED_PROBES: usize = 16;

/// Keys whose records are in the spool. A forked child rightly inherits them. One that finds no
/// place here is merely announced again.
#[unsafe(link_section = ".bss.tables")]
static ANNOUNCED: [AtomicU64; ANNOUNCED_COUNT] = [const { AtomicU64::new(0) }; ANNOUNCED_COUNT];

#[derive(Clone, Copy)]
struct Known {
    module: Module,
    object: Object,
    fingerprint: u64,
}

/// The modules that one thread has met lately.
#[derive(Default)]
pub struct RecentModules {
    known: [Cell<Option<Known>>; RECENT_COUNT],
    next: Cell<usize>,
}

impl RecentModules {
    #[inline]
    fn find(&self, matches: impl Fn(&Known) -> bool) -> Option<Known> {
        self.known.iter().map_while(Cell::get).find(matches)
    }

    #[inline]
    pub fn module(&self, address: u64, reader: &Reader) -> Option<Module> {
        let permanent =
            self.find(|known| known.object.is_permanent && known.module.contains(address));
        permanent.map(|known| known.module).or_else(|| self.identify(address, reader))
    }

    #[inline(never)]
    fn identify(&self, address: u64, reader: &Reader) -> Option<Module> {
        let object = loader::object_at(address, reader)?;
        let fingerprint = hash(&[object.entry.path().to_bytes(), object.table, object.build_id()]);
        let is_same =
            |known: &Known| known.fingerprint == fingerprint && known.module.bias == object.bias();
        if let Some(known) = self.find(is_same) {
            return Some(known.module);
        }
        let extent = object.extent();
        let (key, is_announced) = announce(&object);
        crate::runtimes::meet(&object, key);
        let index = object.segment(Segment::EH_FRAME_HDR);
        let module = Module {
            key,
            start: extent.start,
            end: extent.end,
            bias: object.bias(),
            eh_frame_hdr: index.map_or(0, |segment| segment.address),
            unindexed_eh_frame: if index.is_none() { unindexed_eh_frame(&object, key) } else { 0 },
        };
        if is_announced {
            self.known[self.next.get()].set(Some(Known { module, object, fingerprint }));
            self.next.set((self.next.get() + 1) % RECENT_COUNT);
        }
        Some(module)
    }

    /// The object behind a module that this walk was given.
    pub fn object(&self, module: &Module, reader: &Reader) -> Option<Object> {
        let known = self.find(|known| known.object.is_permanent && known.module == *module);
        known.map(|known| known.object).or_else(|| loader::object_at(module.start, reader))
    }
}

/// The last search is remembered, since it takes long and each thread would repeat it.
#[cold]
fn unindexed_eh_frame(object: &Object, key: u64) -> u64 {
    /// The high half of the key, and the address.
    static LAST: AtomicU64 = AtomicU64::new(0);
    let last = LAST.load(Relaxed);
    if last >> 32 == key >> 32 {
        return u64::from(last as u32);
    }
    let search = || {
        let segment = elf::segment_with_tables(object.table)?;
        u32::try_from(
            segment.address + elf::find_eh_frame(object.bytes_from(segment.address)?)? as u64,
        )
        .ok()
    };
    let address = search().map_or(0, u64::from);
    LAST.store(key >> 32 << 32 | address, Relaxed);
    address
}

/// Works out a module's key, and says whether the recorder has been told of it.
#[cold]
fn announce(object: &Object) -> (u64, bool) {
    let name = match object.entry {
        entry if entry.is_program() => process::program_path(),
        _ if object.is_vdso() => b"[vdso]",
        entry => entry.path().to_bytes(),
    };
    let (mut folder, mut whole) = ([0; MAX_PATH], [0; MAX_PATH]);
    let path = match name {
        [b'/' | b'[', ..] => [b"", b"", name],
        _ => [sys::file::current_folder(&mut folder).unwrap_or(b"."), b"/", name],
    };
    let build_id = object.build_id();
    // With no build id, only the file's time tells a rebuilt file from the one before.
    let modified = build_id.is_empty().then(|| sys::file::status(join(&mut whole, &path)?).ok());
    let modified = modified.flatten().map_or(0, |file| file.st_mtime << 30 ^ file.st_mtime_nsec);
    let key = hash(&[name, object.table, build_id, &modified.to_le_bytes()]).max(1);

    let places =
        (0..ANNOUNCED_PROBES).map(|step| &ANNOUNCED[(key as usize + step) % ANNOUNCED_COUNT]);
    if places.clone().any(|place| place.load(Relaxed) == key) {
        return (key, true);
    }
    let record = Record::Module {
        key,
        start: object.extent().start,
        loaded_by_ns: if object.is_permanent { process::loaded_ns() } else { sys::time::now_ns() },
        build_id_bytes: build_id.len() as u8,
        is_agent: object.entry.is_agent(),
    };
    let emit = || process::emit_with(record, [build_id].into_iter().chain(path));
    let is_urgent = !object.entry.is_agent()
        && is_transient(path.into_iter().find(|part| !part.is_empty()).unwrap_or_default())
        && process::control().is_some_and(|control| !control.opening.is_held(key));
    let is_stored = match is_urgent.then(|| join(&mut whole, &path)).flatten() {
        Some(path) => module_files::hand_over(object, key, path, emit),
        None => emit(),
    };
    if is_stored {
        places.into_iter().any(|place| place.compare_exchange(0, key, Relaxed, Relaxed).is_ok());
    }
    (key, is_stored)
}

/// Folds a word into a hash.
#[inline]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// A quick hash with well-mixed bits. Nobody gains by making it collide.
pub fn hash(parts: &[&[u8]]) -> u64 {
    parts.iter().fold(1, |hash, part| {
        let (words, rest) = part.as_chunks::<8>();
        let tail = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let words = words.iter().map(|&word| u64::from_le_bytes(word));
        words.chain([tail, part.len() as u64]).fold(hash, mix)
    })
}
