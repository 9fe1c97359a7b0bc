//! The loader's list of objects.

use core::ffi::{CStr, c_char, c_int};
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use softstep_arch::page;
use softstep_elf::{Dynamic, Fields};

use crate::arch;
use crate::sys::auxiliary;
use crate::sys::memory::{Reader, Unchecked};

/// A list that is being changed can seem to have no end.
const MAX_OBJECTS: usize = 1 << 14;

struct StartUp {
    /// How many entries at the head of the list are permanent.
    permanent_count: AtomicUsize,
    is_late: AtomicBool,
}

static START_UP: StartUp =
    StartUp { permanent_count: AtomicUsize::new(usize::MAX), is_late: AtomicBool::new(false) };

/// The public part of the loader's entry for one object. A reference to one means that the object
/// stays loaded for as long as the reference lives.
#[repr(C)]
pub struct LinkMap {
    bias: u64,
    name: *const c_char,
    dynamic: u64,
    next: *const LinkMap,
}

/// A copy of an entry. Its object may have been unloaded since.
#[derive(Clone, Copy)]
pub struct Listing {
    pub(super) entry: *const LinkMap,
    pub bias: u64,
    name: u64,
    /// The address of its dynamic section.
    pub dynamic: u64,
}

#[repr(C)]
struct DebuggerInterface {
    version: c_int,
    first: *const LinkMap,
}

fn first() -> *const LinkMap {
    let (glibc, musl) = arch::debugger_interfaces();
    // SAFETY: each pointer is null or the loader's own variable, set before any constructor runs.
    unsafe {
        let interface = if glibc.is_null() { musl.as_ref().copied() } else { Some(glibc) };
        let interface = interface.and_then(|at| at.cast::<DebuggerInterface>().as_ref());
        interface.map_or(core::ptr::null(), |interface| interface.first)
    }
}

/// The objects that were loaded at start-up, in search order.
pub fn permanent() -> impl Iterator<Item = &'static LinkMap> + Clone {
    let mut next = first();
    let entries = core::iter::from_fn(move || {
        // SAFETY: `take` stops before any entry that could be freed. Until the count is known, the
        // agent's constructor has not run, and the loader's list holds still.
        let entry = unsafe { next.as_ref() }?;
        next = entry.next;
        Some(entry)
    });
    entries.take(START_UP.permanent_count.load(Relaxed))
}

/// The objects that were loaded after start-up. An entry that `dlclose` has just freed gives a copy
/// that holds nonsense.
pub fn unloadable(reader: &Reader) -> impl Iterator<Item = Listing> {
    let mut next = permanent().last().map_or(0, |last| last.next as u64);
    let entries = core::iter::from_fn(move || {
        let entry = next;
        let field = |offset: usize| reader.at(entry, offset as u64);
        next = field(offset_of!(LinkMap, next))?;
        Some(Listing {
            entry: entry as *const LinkMap,
            bias: field(offset_of!(LinkMap, bias))?,
            name: field(offset_of!(LinkMap, name))?,
            dynamic: field(offset_of!(LinkMap, dynamic))?,
        })
    });
    entries.take(MAX_OBJECTS)
}

/// The first definition of a symbol in an object, other than the agent, that was loaded after start-up.
pub fn symbol_in_unloadable(name: &str) -> Option<usize> {
    let reader = Reader::default();
    let mut others = unloadable(&reader).filter(|listing| !listing.is_agent());
    let address = others.find_map(|it| Dynamic::new(&reader, it.bias, it.dynamic).symbol(name))?;
    Some(address as usize)
}

/// Marks the end of start-up: whatever is loaded from now on may be unloaded. An agent that comes
/// after libc may itself have been loaded later, so then only what is sure to stay counts.
pub(super) fn count_permanent() {
    let is_late = !permanent().take_while(|entry| !entry.is_libc()).any(LinkMap::is_agent);
    let loader = auxiliary(libc::AT_BASE);
    let stays =
        |entry: &LinkMap| !is_late || entry.is_libc() || loader != 0 && entry.bias == loader;
    let last = permanent().enumerate().filter(|(_, entry)| stays(entry)).last();
    START_UP.permanent_count.store(last.map_or(0, |(index, _)| index + 1), Relaxed);
    START_UP.is_late.store(is_late, Relaxed);
}

/// Whether the agent comes after libc, and so interposes nothing.
pub fn is_late() -> bool {
    START_UP.is_late.load(Relaxed)
}

impl Listing {
    pub fn is_program(&self) -> bool {
        self.entry == first()
    }

    pub fn is_permanent(&self) -> bool {
        permanent().any(|entry| core::ptr::eq(entry, self.entry))
    }

    /// The vDSO's dynamic section is in its first pages, where no other object can lie.
    fn is_vdso(&self) -> bool {
        let start = auxiliary(libc::AT_SYSINFO_EHDR);
        start != 0 && self.dynamic.wrapping_sub(start) < 2 * page::MIN_BYTES as u64
    }

    fn is_agent(&self) -> bool {
        unsafe extern "C" {
            static _DYNAMIC: [u64; 2];
        }
        self.dynamic == &raw const _DYNAMIC as u64
    }

    /// Where its file header is, if it is a library. gVisor's vDSO is not linked at address 0.
    pub(super) fn start(&self) -> u64 {
        if self.is_vdso() { auxiliary(libc::AT_SYSINFO_EHDR) } else { self.bias }
    }

    /// Copies its path, if that can be read and fits.
    pub fn copy_path<'a>(&self, reader: &Reader, buffer: &'a mut [u8]) -> Option<&'a CStr> {
        let bytes = reader.bytes(self.name, buffer.len() as u64);
        let length = buffer.iter_mut().zip(bytes).position(|(place, byte)| {
            *place = byte;
            byte == 0
        })?;
        CStr::from_bytes_with_nul(&buffer[..=length]).ok()
    }
}

impl LinkMap {
    pub fn listing(&self) -> Listing {
        Listing { entry: self, bias: self.bias, name: self.name as u64, dynamic: self.dynamic }
    }

    pub fn path(&self) -> &CStr {
        // SAFETY: the loader's name for an object is null or a C string that lives as long.
        if self.name.is_null() { c"" } else { unsafe { CStr::from_ptr(self.name) } }
    }

    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// The address of its dynamic section.
    pub fn dynamic(&self) -> u64 {
        self.dynamic
    }

    pub(super) fn symbols(&self) -> Dynamic<'_, Unchecked> {
        // SAFETY: the object is loaded, and a look-up follows only tables that the loader trusts too.
        Dynamic::new(unsafe { Unchecked::new() }, self.bias, self.dynamic)
    }

    /// The address of the default version of a symbol that this object defines.
    #[inline(never)]
    pub fn symbol(&self, name: &str) -> Option<usize> {
        self.symbols().symbol(name).map(|address| address as usize)
    }

    pub fn is_program(&self) -> bool {
        self.listing().is_program()
    }

    pub fn is_vdso(&self) -> bool {
        self.listing().is_vdso()
    }

    pub fn is_agent(&self) -> bool {
        self.listing().is_agent()
    }

    pub fn is_libc(&self) -> bool {
        !self.is_program()
            && self.symbol("getauxval").is_some()
            && self.symbol("__libc_start_main").is_some()
    }

    /// Whether it is libc, or the libpthread of an old glibc.
    pub fn is_part_of_libc(&self) -> bool {
        self.is_libc() || self.symbol("__pthread_initialize_minimal").is_some()
    }
}
