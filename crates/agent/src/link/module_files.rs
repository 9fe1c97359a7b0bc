//! Makes sure that the recorder gets the file of a module, even one that is deleted at once.
//!
//! The recorder is woken to open it, and the process does not exit before that is done. A library
//! that may have no path any more is mapped a second time, whole, for the recorder to read.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use softstep_arch::page;
use softstep_elf::{self as elf, Segment};
use softstep_spool::{Control, Record};

use super::image::loaded_ns;
use super::mapping::control;
use super::notify::{Urgency, notify};
use super::writer::emit;
use crate::loader::Object;
use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::signal::Blocked;
use crate::sys::{self, call, mapping};

/// How long an exit waits for a recorder that is stopped, dead or starved.
const TIMEOUT_NS: u64 = 250_000_000;
/// A library that was written this shortly before the program began may have been made for it.
const FRESH_SECONDS: u64 = 60;
/// A mapping takes at most a limit on address space divided by this.
const ADDRESS_SPACE_DIVISOR: u64 = 64;

/// A forked child inherits the mappings, and goes on waiting for the same request.
struct Handovers {
    /// This process's latest request to the recorder; 0 once that has been served.
    request: AtomicU32,
    mappings: [FileMapping; 16],
}

static HANDOVERS: Handovers =
    Handovers { request: AtomicU32::new(0), mappings: [const { FileMapping::vacant() }; 16] };

struct FileMapping {
    /// 0 if the place is vacant.
    address: AtomicUsize,
    bytes: AtomicUsize,
    /// The request that it is for; 0 while it is being made or taken down.
    request: AtomicU32,
}

impl FileMapping {
    const fn vacant() -> Self {
        Self {
            address: AtomicUsize::new(0),
            bytes: AtomicUsize::new(0),
            request: AtomicU32::new(0),
        }
    }
}

/// Runs `announce`, which says whether the module's record was stored, for a module that may be
/// about to go. The calling thread must be running its code, so that it stays loaded.
pub(super) fn hand_over(
    object: &Object,
    key: u64,
    path: &CStr,
    announce: impl FnOnce() -> bool,
) -> bool {
    let Some(control) = control() else { return announce() };
    // The program itself is to be had through `/proc`.
    let mapping = (!object.entry.is_program() && may_lose_its_path(path)).then(|| map_file(object));
    let mapping = mapping.flatten();
    if let Some(mapping) = mapping {
        emit(Record::ModuleFile { key, address: mapping.address.load(Relaxed) as u64 });
    }
    let is_stored = announce();
    let request = control.opening.asked.fetch_add(1, SeqCst).wrapping_add(1).max(1);
    mapping.inspect(|mapping| mapping.request.store(request, SeqCst));
    HANDOVERS.request.fetch_max(request, SeqCst);
    notify(Urgency::Now);
    is_stored
}

/// Whether the path leads nowhere, or through a descriptor, or to a file that is so new that it
/// may be temporary or may have replaced the one that was loaded.
fn may_lose_its_path(path: &CStr) -> bool {
    let Ok(found) = file::status(path) else { return true };
    let age_ns = sys::time::now_ns().saturating_sub(loaded_ns());
    let now_ns = sys::time::read(libc::CLOCK_REALTIME).unwrap_or(0);
    let began_seconds = now_ns.saturating_sub(age_ns) / 1_000_000_000;
    [&b"/proc/"[..], b"/dev/fd/"].iter().any(|start| path.to_bytes().starts_with(start))
        || (found.st_ctime as u64).saturating_add(FRESH_SECONDS) >= began_seconds
}

/// Maps the object's file with no descriptor: its first page is duplicated, and the copy grown.
fn map_file(object: &Object) -> Option<&'static FileMapping> {
    let loads = || elf::segments(object.table).filter(|segment| segment.kind == Segment::LOAD);
    let first = loads().next().filter(|first| first.offset == 0 && !first.writable)?;
    // Nothing loaded gives the file's length. Its sections' table is at the end, or near it.
    let table = u64::from_le_bytes(*object.bytes_from(first.address)?.get(40..)?.first_chunk()?);
    let end = loads().map(|it| it.offset.saturating_add(it.file_bytes)).fold(table, u64::max);
    let bytes = end.checked_mul(2)?.checked_add(1 << 20)?;
    let page = first.address.wrapping_add(object.bias()) as usize;
    if bytes > sys::limit(libc::RLIMIT_AS) / ADDRESS_SPACE_DIVISOR || !is_as_in_its_file(page) {
        return None;
    }
    let bytes = bytes as usize;
    // SAFETY: the page is read-only and is the file's own, so the kernel puts the same bytes back
    // at its next use. Only the duplicate is moved, grown or unmapped.
    unsafe {
        // This fails for a locked page, which the duplication would unlock.
        call!(Discard, page, page::bytes(), libc::MADV_DONTNEED).ok()?;
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
        let copy = call!(Remap, page, page::bytes(), page::bytes(), flags, 0).ok()?;
        let grown = call!(Remap, copy, page::bytes(), bytes, libc::MREMAP_MAYMOVE);
        let address = grown.inspect_err(|_| _ = mapping::unmap(copy, page::bytes())).ok()?;
        let take =
            |it: &&FileMapping| it.address.compare_exchange(0, address, SeqCst, SeqCst).is_ok();
        let place = HANDOVERS.mappings.iter().find(take);
        match place {
            Some(place) => place.bytes.store(bytes, SeqCst),
            None => _ = mapping::unmap(address, bytes),
        }
        place
    }
}

/// Whether a page that has just been read is still the file's. A debugger or a hook may have
/// written to it, which gives the process a private copy.
fn is_as_in_its_file(page: usize) -> bool {
    const PRESENT_AND_OF_A_FILE: u64 = 1 << 63 | 1 << 61;
    let read = || {
        let map = Descriptor::open_to_read(libc::AT_FDCWD, c"/proc/self/pagemap")?;
        let mut entry = [0; 8];
        file::read_at(map.number(), (page / page::bytes() * 8) as u64, &mut entry);
        Ok(u64::from_ne_bytes(entry))
    };
    let entry =
        Blocked::all().and_then(|blocked| file::unobserved(&blocked, Inherit::Nothing, read).ok());
    entry.is_some_and(|entry| entry & PRESENT_AND_OF_A_FILE == PRESENT_AND_OF_A_FILE)
}

/// Unmaps what the recorder is done with.
#[inline]
pub fn unmap_finished(control: &Control) {
    #[cold]
    fn unmap_served(control: &Control, latest: u32) {
        if control.opening.has_served(latest) {
            let _ = HANDOVERS.request.compare_exchange(latest, 0, SeqCst, SeqCst);
        }
        unmap_where(|request| control.opening.has_served(request));
    }
    if let latest @ 1.. = HANDOVERS.request.load(Relaxed) {
        unmap_served(control, latest);
    }
}

/// For when the recorder has gone.
pub(super) fn forget_requests() {
    HANDOVERS.request.store(0, SeqCst);
    unmap_where(|_| true);
}

fn unmap_where(is_over: impl Fn(u32) -> bool) {
    for mapping in &HANDOVERS.mappings {
        let request = mapping.request.load(SeqCst);
        if request != 0
            && is_over(request)
            && mapping.request.compare_exchange(request, 0, SeqCst, SeqCst).is_ok()
        {
            let bytes = mapping.bytes.load(SeqCst);
            // SAFETY: the mapping is the agent's, and only this thread has taken it down.
            let _ = unsafe { mapping::unmap(mapping.address.swap(0, SeqCst), bytes) };
        }
    }
}

/// Before an exit, waits until the recorder has opened this process's files. It nearly always has.
pub fn await_recorder() {
    if let (Some(control), request @ 1..) = (control(), HANDOVERS.request.load(SeqCst)) {
        await_request(control, request);
    }
}

/// The same for a child that has just been reaped. One that was killed could not wait itself, and
/// its parent may delete its file next.
pub fn await_recorder_for_child() {
    control().inspect(|control| await_request(control, control.opening.asked.load(SeqCst)));
}

fn await_request(control: &Control, request: u32) {
    let (opening, began_ns) = (&control.opening, sys::time::now_ns());
    loop {
        let served = opening.served.load(SeqCst);
        if opening.has_served(request)
            || control.is_over()
            || opening.given_up.load(Relaxed) == served.wrapping_add(1)
            || !sys::time::sleep_on(&opening.served, served, TIMEOUT_NS / 10)
        {
            return;
        }
        if sys::time::now_ns() > began_ns + TIMEOUT_NS {
            return opening.given_up.store(served.wrapping_add(1), Relaxed);
        }
    }
}
