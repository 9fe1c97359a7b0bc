//! Tells the walker which module an address is in.
//!
//! After `dlclose` another library can come back at the same address with the same loader entry,
//! so a module is known by a key made from its contents, and one that can be unloaded is
//! identified afresh in every walk.

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softstep_elf::{self as elf, Segment};
use softstep_unwind::Module;

use crate::link;
use crate::loader::{self, Object};
use crate::sys::hash;
use crate::sys::memory::Reader;

const RECENT_COUNT: usize = 16;

#[derive(Clone, Copy)]
struct Known {
    module: Module,
    /// Only an object that is never unloaded can be kept.
    permanent: Option<Object<'static>>,
    fingerprint: u64,
    is_searched: bool,
}

/// The modules that one thread has walked through lately.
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

    /// The module at an address, and whether it has been [searched](Self::mark_as_searched).
    ///
    /// # Safety
    /// As for [`loader::object_at`].
    #[inline]
    pub(super) unsafe fn module(&self, address: u64, reader: &Reader) -> Option<(Module, bool)> {
        let permanent =
            self.find(|known| known.permanent.is_some() && known.module.contains(address));
        // SAFETY: as the caller promises.
        let known = permanent.or_else(|| unsafe { self.identify(address, reader) })?;
        Some((known.module, known.is_searched))
    }

    /// Makes each be identified, and so announced, again.
    pub fn forget(&self) {
        self.known.iter().for_each(|place| place.set(None));
        self.next.set(0);
    }

    /// Notes that a module need not be searched for a runtime again.
    pub(super) fn mark_as_searched(&self, module: &Module) {
        for place in &self.known {
            if let Some(known) = place.get().filter(|known| known.module == *module) {
                place.set(Some(Known { is_searched: true, ..known }));
            }
        }
    }

    /// # Safety
    /// As for [`loader::object_at`].
    #[inline(never)]
    unsafe fn identify(&self, address: u64, reader: &Reader) -> Option<Known> {
        // SAFETY: as the caller promises.
        let object = unsafe { loader::object_at(address, reader) }?;
        let fingerprint = hash(&[object.entry.path().to_bytes(), object.table, object.build_id()]);
        let is_same =
            |known: &Known| known.fingerprint == fingerprint && known.module.bias == object.bias();
        if let Some(known) = self.find(is_same) {
            return Some(known);
        }
        let extent = object.extent();
        let (key, is_announced) = link::announce_module(&object);
        let index = object.segment(Segment::EH_FRAME_HDR);
        let module = Module {
            key,
            start: extent.start,
            end: extent.end,
            bias: object.bias(),
            eh_frame_hdr: index.map_or(0, |segment| segment.address),
            unindexed_eh_frame: if index.is_none() { unindexed_eh_frame(&object, key) } else { 0 },
        };
        let known =
            Known { module, permanent: object.to_permanent(), fingerprint, is_searched: false };
        if is_announced {
            self.known[self.next.get()].set(Some(known));
            self.next.set((self.next.get() + 1) % RECENT_COUNT);
        }
        Some(known)
    }

    /// # Safety
    /// As for [`loader::object_at`].
    pub(super) unsafe fn object<'a>(
        &self,
        module: &Module,
        reader: &'a Reader,
    ) -> Option<Object<'a>> {
        let known = self.find(|known| known.permanent.is_some() && known.module == *module);
        // SAFETY: as the caller promises.
        known
            .and_then(|known| known.permanent)
            .or_else(|| unsafe { loader::object_at(module.start, reader) })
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
