//! What the dynamic loader has loaded, read from its lists without its lock.
//!
//! `dlsym` and `dl_iterate_phdr` lock, allocate and disturb `dlerror`, so the agent uses neither.

mod object;
mod rebinding;
mod symbol;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub use object::Object;
pub use rebinding::rebind_libc;
pub use symbol::{Symbol, is_next_in_libc, next_definition};

use crate::memory::Reader;
use crate::x86_64;

/// A list that is being changed can seem to have no end.
const MAX_OBJECTS: usize = 1 << 14;

/// How many entries at the head of the list were loaded at start-up, and so are never unloaded.
static PERMANENT_COUNT: AtomicUsize = AtomicUsize::new(usize::MAX);

static IS_LATE: AtomicBool = AtomicBool::new(false);

/// The public part of the loader's record of one object.
#[repr(C)]
pub struct LinkMap {
    bias: u64,
    name: *const c_char,
    dynamic: *const [u64; 2],
    next: *const LinkMap,
}

#[repr(C)]
struct DebuggerInterface {
    version: c_int,
    first: *const LinkMap,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
#[derive(Default)]
struct Found {
    flags: u64,
    start: u64,
    end: u64,
    link_map: usize,
    rest: [u64; 8],
}

pub fn auxiliary(key: libc::c_ulong) -> u64 {
    // A key that is missing sets errno.
    let errno = crate::sys::errno();
    // SAFETY: it only reads the vector that the kernel passed.
    let value = unsafe { libc::getauxval(key) };
    crate::sys::set_errno(errno);
    value
}

fn first() -> *const LinkMap {
    let (glibc, musl) = x86_64::debugger_interfaces();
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
        // SAFETY: `take` stops before any entry that could be freed.
        let entry = unsafe { next.as_ref() }?;
        next = entry.next;
        Some(entry)
    });
    entries.take(PERMANENT_COUNT.load(Relaxed))
}

/// Marks the end of start-up: whatever is loaded from now on may be unloaded. An agent that comes
/// after libc may itself have been loaded later, so then only what is sure to stay counts.
pub fn note_start_up() {
    let is_late = !permanent().take_while(|entry| !entry.is_libc()).any(LinkMap::is_agent);
    let loader = auxiliary(libc::AT_BASE);
    let stays =
        |entry: &LinkMap| !is_late || entry.is_libc() || loader != 0 && entry.bias == loader;
    let last = permanent().enumerate().filter(|(_, entry)| stays(entry)).last();
    PERMANENT_COUNT.store(last.map_or(0, |(index, _)| index + 1), Relaxed);
    IS_LATE.store(is_late, Relaxed);
}

/// Whether the agent comes after libc, and so interposes nothing.
pub fn is_late() -> bool {
    IS_LATE.load(Relaxed)
}

impl LinkMap {
    pub fn path(&self) -> &CStr {
        // SAFETY: the loader's name for an object is null or a C string that lives as long.
        if self.name.is_null() { c"" } else { unsafe { CStr::from_ptr(self.name) } }
    }

    /// The path, for an entry that may have been freed.
    pub fn checked_path(&self, reader: &Reader) -> Option<&[u8]> {
        // SAFETY: a freed name holds nonsense at worst, once checked.
        unsafe { reader.string(self.name) }.map(CStr::to_bytes)
    }

    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// The address of its dynamic section.
    pub fn dynamic(&self) -> u64 {
        self.dynamic as u64
    }

    pub fn is_program(&self) -> bool {
        core::ptr::eq(self, first())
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

    /// The vDSO's dynamic section is in its first pages, where no other object can lie.
    pub fn is_vdso(&self) -> bool {
        let start = auxiliary(libc::AT_SYSINFO_EHDR);
        start != 0 && self.dynamic().wrapping_sub(start) < 2 * x86_64::PAGE_BYTES as u64
    }

    /// Where its file header is, if it is a library. gVisor's vDSO is not linked at address 0.
    fn start(&self) -> u64 {
        if self.is_vdso() { auxiliary(libc::AT_SYSINFO_EHDR) } else { self.bias }
    }

    pub fn is_agent(&self) -> bool {
        unsafe extern "C" {
            static _DYNAMIC: [u64; 2];
        }
        self.dynamic == &raw const _DYNAMIC
    }
}

pub fn program() -> Option<Object> {
    // SAFETY: the program's headers are found through the kernel's vector, and stay mapped.
    unsafe { Object::new(permanent().next()?, 0, true, None) }
}

/// The object that holds `address`.
///
/// The result is good for as long as that object stays loaded, which one that has a frame on the
/// calling thread's stack does.
pub fn object_at(address: u64, reader: &Reader) -> Option<Object> {
    static FIND: Symbol = Symbol::next("_dl_find_object");
    let (entry, start) = match FIND.address() {
        Some(find) => {
            let mut found = Found::default();
            // SAFETY: that symbol has this signature, and is made for signal handlers.
            let status = unsafe {
                let find: unsafe extern "C" fn(*const c_void, *mut Found) -> c_int =
                    core::mem::transmute(find);
                find(address as *const c_void, &raw mut found)
            };
            (status == 0).then_some((found.link_map as *const LinkMap, Some(found.start)))?
        }
        None => (nearest_below(address, reader)?, None),
    };
    let is_permanent = permanent().any(|known| core::ptr::eq(known, entry));
    // SAFETY: the entry is the loader's, and was found live a moment ago.
    let entry = unsafe { &*entry };
    let header =
        start.filter(|_| !is_permanent || entry.bias == 0).unwrap_or_else(|| entry.start());
    let is_certain = is_permanent || start.is_some();
    // SAFETY: an object's header is mapped at its start; where that is in doubt it is checked.
    let object =
        unsafe { Object::new(entry, header, is_permanent, (!is_certain).then_some(reader)) }?;
    object.extent().contains(&address).then_some(object)
}

/// For loaders that have no `_dl_find_object`: the entry with the greatest load address that is
/// not above `address`.
fn nearest_below(address: u64, reader: &Reader) -> Option<*const LinkMap> {
    let entries = permanent().chain(unloadable(reader));
    let below = entries.filter(|entry| entry.start() <= address);
    below.max_by_key(|entry| entry.start()).map(core::ptr::from_ref)
}

/// The objects that were loaded after start-up. Each may be unloaded at any moment.
pub fn unloadable(reader: &Reader) -> impl Iterator<Item = &'static LinkMap> {
    let mut next = permanent().last().map_or(core::ptr::null(), |last| last.next);
    let entries = core::iter::from_fn(move || {
        // SAFETY: an entry that `dlclose` has just freed holds nonsense at worst, once checked.
        let entry =
            reader.can_read(next as u64, size_of::<LinkMap>()).then(|| unsafe { &*next })?;
        next = entry.next;
        Some(entry)
    });
    entries.take(MAX_OBJECTS)
}
