//! Finds the object that holds an address.

use core::ffi::{c_int, c_void};

use super::list::{LinkMap, Listing, permanent, unloadable};
use super::next::Symbol;
use super::object::Object;
use crate::sys::memory::Reader;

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

/// The object that holds `address`.
///
/// # Safety
/// That object must stay loaded while the result is used, as one does that has a frame on the calling
/// thread's stack. Or else the caller must be inside an attempt, which a fault merely ends.
pub unsafe fn object_at(address: u64, reader: &Reader) -> Option<Object<'_>> {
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
        None => (nearest_below(address, reader)?.entry, None),
    };
    // SAFETY: the entry was in the loader's list a moment ago, and the caller promises the rest.
    let entry = unsafe { &*entry };
    let listing = entry.listing();
    let is_permanent = listing.is_permanent();
    let header =
        start.filter(|_| !is_permanent || listing.bias == 0).unwrap_or_else(|| listing.start());
    let is_certain = is_permanent || start.is_some();
    // SAFETY: an object's header is mapped at its start; where that is in doubt it is checked.
    let object =
        unsafe { Object::new(entry, header, is_permanent, (!is_certain).then_some(reader)) }?;
    object.extent().contains(&address).then_some(object)
}

/// The object that holds `address`, if that is permanent.
pub fn permanent_object_at(address: u64) -> Option<Object<'static>> {
    let start = |entry: &&LinkMap| entry.listing().start();
    let entry = permanent().filter(|entry| start(entry) <= address).max_by_key(start)?;
    Object::permanent(entry).filter(|object| object.extent().contains(&address))
}

/// For loaders that have no `_dl_find_object`: the entry with the greatest load address that is
/// not above `address`.
fn nearest_below(address: u64, reader: &Reader) -> Option<Listing> {
    let listings = permanent().map(LinkMap::listing).chain(unloadable(reader));
    listings.filter(|listing| listing.start() <= address).max_by_key(Listing::start)
}
