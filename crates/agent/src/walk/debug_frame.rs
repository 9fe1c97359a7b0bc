//! Copies of modules' `.debug_frame`, which the loader does not map.
//!
//! A module's file is read once, when a walk first meets code that its `.eh_frame` lacks.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use softstep_elf::{self as elf, Segment};
use softstep_launch::search::{MAX_PATH, join};
use softstep_unwind::DebugFrame;

use crate::loader::{self, Object};
use crate::sys::file::{self, Descriptor, Inherit};
use crate::sys::mapping;
use crate::sys::signal::Blocked;

/// Code of further modules that `.eh_frame` lacks is left to guesses.
const MAX_MODULES: usize = 128;

struct Entry {
    /// The module's key, or 0 while the entry is free.
    key: AtomicU64,
    /// Null until the section has been read, and for good if there is none.
    copy: AtomicPtr<DebugFrame<'static>>,
}

#[unsafe(link_section = ".bss.tables")]
static ENTRIES: [Entry; MAX_MODULES] =
    [const { Entry { key: AtomicU64::new(0), copy: AtomicPtr::new(core::ptr::null_mut()) } };
        MAX_MODULES];

/// The section of the module that has this key. `source` is called only if it has yet to be read.
pub fn of<'a>(
    key: u64,
    source: impl Fn() -> Option<(&'a Blocked, Object<'a>)>,
) -> Option<DebugFrame<'static>> {
    for entry in &ENTRIES {
        if entry.key.load(Relaxed) == 0 {
            let (blocked, object) = source()?;
            if entry.key.compare_exchange(0, key, Relaxed, Relaxed).is_ok() {
                entry.copy.store(load(blocked, &object)?, Release);
            }
        }
        if entry.key.load(Relaxed) == key {
            // SAFETY: it is null, or points to a finished copy that is never unmapped.
            return unsafe { entry.copy.load(Acquire).as_ref() }.copied();
        }
    }
    None
}

#[cold]
#[inline(never)]
fn load(blocked: &Blocked, object: &Object) -> Option<*mut DebugFrame<'static>> {
    // Go's own table serves its code, and the vDSO has no file.
    if object.is_go() || object.is_vdso() {
        return None;
    }
    let path = match object.entry {
        entry if entry.is_program() => loader::program_path(),
        entry => entry.path().to_bytes(),
    };
    let mut buffer = [0; MAX_PATH];
    let path: &CStr = join(&mut buffer, &[path])?;
    let read = || Descriptor::open_to_read(libc::AT_FDCWD, path).map(|file| copy(&file, object));
    let (address, bytes) = file::unobserved(blocked, Inherit::Nothing, read).ok()??;
    let (head, length) = (address as *mut DebugFrame, DebugFrame::index_length(bytes));
    // SAFETY: `copy` mapped aligned room for these three parts, which nobody else has seen.
    unsafe {
        let room = core::slice::from_raw_parts_mut(head.add(1).cast(), length);
        let section = (address + section_offset(bytes)) as *const u8;
        head.write(DebugFrame::new(core::slice::from_raw_parts(section, bytes), room));
    }
    Some(head)
}

/// A copy's memory holds its description, its index, and then the section.
fn section_offset(bytes: usize) -> usize {
    size_of::<DebugFrame>() + size_of::<[u64; 2]>() * DebugFrame::index_length(bytes)
}

/// Reads the section into new memory, and gives the address of that and the section's length.
fn copy(file: &Descriptor, object: &Object) -> Option<(usize, usize)> {
    let read = |offset, buffer: &mut [u8]| {
        let wanted = buffer.len();
        file::read_at(file.number(), offset, buffer).len() == wanted
    };
    let section = elf::find_section(DebugFrame::NAME, read)?;
    let bytes =
        Some(section.end - section.start).filter(|&it| it <= DebugFrame::MAX_BYTES)? as usize;
    if !is_file_of(object, read) {
        return None;
    }
    let room = section_offset(bytes) + bytes;
    let address = mapping::map_private(room).ok()?;
    // SAFETY: the memory is new, and the section's part of it is this long.
    let place = unsafe {
        core::slice::from_raw_parts_mut((address + section_offset(bytes)) as *mut u8, bytes)
    };
    if !read(section.start, place) {
        // SAFETY: nobody else has seen the memory.
        let _ = unsafe { mapping::unmap(address, room) };
        return None;
    }
    Some((address, bytes))
}

/// The path may lead to another file by now. That one has other segments, or another build id.
fn is_file_of(object: &Object, read: impl Fn(u64, &mut [u8]) -> bool) -> bool {
    const CHUNK_BYTES: usize = 256;
    let holds = |start: u64, expected: &[u8]| {
        expected.chunks(CHUNK_BYTES).zip((start..).step_by(CHUNK_BYTES)).all(|(chunk, offset)| {
            let found = &mut [0; CHUNK_BYTES][..chunk.len()];
            read(offset, found) && found == chunk
        })
    };
    let mut header = [0; elf::HEADER_BYTES];
    let parsed = read(0, &mut header).then(|| elf::Header::parse(&header)).flatten();
    let has_same_notes = |segment: Segment| {
        let notes = object.bytes_from(segment.address).unwrap_or_default();
        holds(segment.offset, notes.get(..segment.file_bytes as usize).unwrap_or_default())
    };
    parsed.is_some_and(|header| holds(header.segments_offset, object.table))
        && elf::segments(object.table).filter(|it| it.kind == Segment::NOTE).all(has_same_notes)
}
