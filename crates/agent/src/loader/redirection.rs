//! Redirects every object's calls of a function, those of objects that are loaded later too.
//!
//! The defining object's symbol table is made to name the replacement, so the loader binds to that from
//! now on. Then each word that it has bound already is changed.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, Release};

use softstep_elf::{self as elf, Dynamic, Segment};

use super::find::object_at;
use super::imports::Import;
use super::list::{LinkMap, is_late};
use super::next::next;
use super::object::{Object, read_only_pages};
use crate::sys::memory::{Reader, Unchecked};
use crate::sys::{self, Errno, mapping};

/// One function, and what is to be called in its place.
#[derive(Clone, Copy)]
pub struct Redirection {
    pub name: &'static str,
    /// The object that defines it.
    pub owner: &'static LinkMap,
    pub original: usize,
    pub replacement: usize,
    /// Whether that object's own calls still go to the original.
    pub spares_owner: bool,
}

/// It takes the loader's locks. A copy of a function's address that the program has made already
/// cannot be found, and at start-up there is none.
///
/// # Safety
/// Each replacement must keep the contract of its original. No other thread may be redirecting.
pub unsafe fn redirect_everywhere(
    redirections: impl Iterator<Item = Redirection> + Clone,
) -> sys::Result<()> {
    for (index, Redirection { owner, .. }) in redirections.clone().enumerate() {
        let is_owners = |it: &Redirection| core::ptr::eq(it.owner, owner);
        if redirections.clone().position(|it| is_owners(&it)) == Some(index) {
            // SAFETY: as the caller promises.
            unsafe { redefine(owner, redirections.clone().filter(is_owners)) }?;
        }
    }
    if is_late() {
        // `dladdr` waits for every `dlopen` that has begun. One that begins later binds to the
        // replacements, so none of its pages is touched while the loader is at work on them.
        let mut found = [0usize; 4];
        // SAFETY: libc's own function, which writes four words.
        unsafe { next!(dladdr: fn(usize, *mut [usize; 4]) -> c_int)(0, &raw mut found) };
    }
    let mut result = Ok(());
    each_object(&mut |bias, headers| {
        // SAFETY: as the caller promises, and the object stays loaded during this call.
        result = result.and_then(|()| unsafe { rebind(bias, headers, redirections.clone()) });
    });
    result
}

/// Changes the symbol table of the object that defines these functions.
///
/// # Safety
/// As for [`redirect_everywhere`], and the object must stay loaded meanwhile.
pub unsafe fn redefine(
    owner: &'static LinkMap,
    redirections: impl Iterator<Item = Redirection> + Clone,
) -> sys::Result<()> {
    let reader = Reader::default();
    // SAFETY: as the caller promises.
    let object =
        Object::permanent(owner).or_else(|| unsafe { object_at(owner.dynamic(), &reader) });
    let object = object.ok_or(Errno(libc::EACCES))?;
    for it in redirections.clone().filter(|it| it.spares_owner) {
        // A call that is bound lazily would find the replacement.
        if let Some(import) =
            Object::permanent(owner).and_then(|owner| Import::find(&owner, it.name))
        {
            // SAFETY: that is the function which the object imports.
            unsafe { import.redirect(it.original) }?;
        }
    }
    // Older versions of a symbol are changed too, where they are the same function.
    let values = redirections.flat_map(move |it| {
        let versions = owner.symbols().definitions(it.name);
        let same = versions.filter(move |version| version.address as usize == it.original);
        same.map(move |version| (version.value_place as usize, it.replacement))
    });
    let places = values.clone().map(|(place, _)| place);
    let Some((first, last)) = places.clone().min().zip(places.max()) else { return Ok(()) };
    let write = || {
        for (place, replacement) in values {
            // SAFETY: it is an aligned word of the table, which is writable for now.
            let value = unsafe { AtomicUsize::from_ptr(place as *mut usize) };
            value.store(replacement.wrapping_sub(owner.bias() as usize), Release);
        }
    };
    let range = first..last + size_of::<usize>();
    let segment = object.segment_with(first as u64..last as u64).ok_or(Errno(libc::EACCES))?;
    // SAFETY: the pages get back the protection of their segment.
    unsafe {
        match segment {
            Segment { writable: true, .. } => write(),
            Segment { executable: true, .. } => mapping::while_code_is_writable(range, write)?,
            _ => mapping::while_writable(range, write)?,
        }
    }
    Ok(())
}

/// Calls `visit` with each object's bias and program headers. None is unloaded meanwhile.
fn each_object(mut visit: &mut dyn FnMut(u64, &[u8])) {
    type Visit<'a> = &'a mut dyn FnMut(u64, &[u8]);
    unsafe extern "C" fn call(object: &libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        let bytes = usize::from(object.dlpi_phnum) * elf::SEGMENT_BYTES;
        // SAFETY: the loader vouches for the headers, and the argument is the one passed below.
        unsafe {
            let headers = core::slice::from_raw_parts(object.dlpi_phdr.cast(), bytes);
            (*visit.cast::<Visit>())(object.dlpi_addr, headers);
        }
        0
    }
    let iterate = next!(dl_iterate_phdr: fn(usize, *mut c_void) -> c_int);
    // SAFETY: libc's own function, with a callback of the type that it takes.
    unsafe { iterate(call as *const () as usize, (&raw mut visit).cast()) };
}

/// Changes each word of one object that the loader has filled with an original's address. Those are
/// its imports, and variables such as `void (*release)(void *) = free`.
///
/// # Safety
/// As for [`redirect_everywhere`], and the object must stay loaded.
unsafe fn rebind(
    bias: u64,
    headers: &[u8],
    redirections: impl Iterator<Item = Redirection> + Clone,
) -> sys::Result<()> {
    let segments = || elf::segments(headers);
    let Some(section) = segments().find(|it| it.kind == Segment::DYNAMIC) else { return Ok(()) };
    let dynamic = section.address.wrapping_add(bias);
    // SAFETY: the object is loaded, and only tables that the loader trusts too are followed.
    let symbols = Dynamic::new(unsafe { Unchecked::new() }, bias, dynamic);
    // glibc's loader allocates in places where fewer registers may change than in a call.
    if bias != 0 && bias == sys::auxiliary(libc::AT_BASE) && symbols.symbol("getauxval").is_none() {
        return Ok(());
    }
    let redirections =
        redirections.filter(|it| !(it.spares_owner && it.owner.dynamic() == dynamic));
    let originals = redirections.clone().map(|it| it.original);
    let Some((lowest, highest)) = originals.clone().min().zip(originals.max()) else {
        return Ok(());
    };
    let writable = segments().filter(|it| it.kind == Segment::LOAD && it.writable);
    let start = |segment: &Segment| segment.address.wrapping_add(bias);
    let Some(first_writable) = writable.clone().map(|it| start(&it)).min() else { return Ok(()) };

    let changes = || {
        let places =
            symbols.bound_words().filter(|&place| place >= first_writable && place % 8 == 0);
        places.filter_map(|place| {
            // SAFETY: the loader has written this aligned word, so it is mapped.
            let word = unsafe { AtomicUsize::from_ptr(place as *mut usize) };
            let value = Some(word.load(Relaxed)).filter(|it| (lowest..=highest).contains(it))?;
            let is_data =
                writable.clone().any(|it| place.wrapping_sub(start(&it)) < it.memory_bytes);
            Some((word, redirections.clone().find(|it| is_data && it.original == value)?))
        })
    };
    if changes().next().is_none() {
        return Ok(());
    }
    let write = || {
        for (word, it) in changes() {
            let _ = word.compare_exchange(it.original, it.replacement, Release, Relaxed);
        }
    };
    match read_only_pages(bias, headers) {
        pages if pages.is_empty() => write(),
        // SAFETY: the loader has made just those pages read-only, and is done with them.
        pages => unsafe { mapping::while_writable(pages, write) }?,
    }
    Ok(())
}
