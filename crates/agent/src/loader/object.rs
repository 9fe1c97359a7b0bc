//! One ELF file as it lies in memory.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;

use softstep_arch::page;
use softstep_elf::{self as elf, Header, Note, Segment};

use super::list::{LinkMap, permanent};
use crate::sys::auxiliary;
use crate::sys::memory::Reader;

/// An object that stays loaded for `'a`.
#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub entry: &'a LinkMap,
    is_permanent: bool,
    /// The program headers.
    pub table: &'a [u8],
}

/// # Safety
/// The bytes must be readable for as long as they are used.
unsafe fn bytes<'a>(address: u64, length: usize) -> &'a [u8] {
    // SAFETY: as the caller promises.
    unsafe { core::slice::from_raw_parts(address as *const u8, length) }
}

/// The pages that the loader makes read-only in an object with these program headers.
pub(super) fn read_only_pages(bias: u64, headers: &[u8]) -> Range<usize> {
    // The loader rounds both ends down to a page.
    let page = |address: u64| address.wrapping_add(bias) as usize & !(page::bytes() - 1);
    let segment = elf::segments(headers).find(|it| it.kind == Segment::READ_ONLY_AFTER_RELOCATION);
    segment.map_or(0..0, |it| page(it.address)..page(it.address + it.memory_bytes))
}

pub fn program() -> Option<Object<'static>> {
    // SAFETY: the program's headers are found through the kernel's vector, and stay mapped.
    unsafe { Object::new(permanent().next()?, 0, true, None) }
}

impl Object<'static> {
    /// The object of an entry that is never freed.
    pub fn permanent(entry: &'static LinkMap) -> Option<Self> {
        // SAFETY: every read is checked.
        unsafe { Self::new(entry, entry.listing().start(), true, Some(&Reader::default())) }
    }
}

impl<'a> Object<'a> {
    /// # Safety
    /// Unless there is a `check`, the object's file header and program headers must be mapped at
    /// `header`. With `is_permanent`, the object must never be unloaded.
    pub(super) unsafe fn new(
        entry: &'a LinkMap,
        header: u64,
        is_permanent: bool,
        check: Option<&Reader>,
    ) -> Option<Self> {
        let read = |address, length| {
            let readable =
                address != 0 && check.is_none_or(|reader| reader.can_read(address, length));
            // SAFETY: readable by the caller's promise or by the check.
            readable.then(|| unsafe { bytes(address, length) })
        };
        let table = if entry.is_program() {
            read(auxiliary(libc::AT_PHDR), auxiliary(libc::AT_PHNUM) as usize * elf::SEGMENT_BYTES)?
        } else {
            let parsed = Header::parse(read(header, elf::HEADER_BYTES)?)?;
            let (offset, length) = (parsed.segments_offset, parsed.segments_bytes);
            // Tools that edit a library may move the table to where it is not mapped alongside.
            let in_first_page = offset + length as u64 <= page::MIN_BYTES as u64;
            if !in_first_page && !Reader::default().can_read(header + offset, length) {
                return None;
            }
            read(header + offset, length)?
        };
        let object = Self { entry, is_permanent, table };
        let dynamic = object.segment(Segment::DYNAMIC)?.address.wrapping_add(entry.bias());
        (dynamic == entry.dynamic()).then_some(object)
    }

    /// Whether it was loaded at start-up, and so is never unloaded.
    pub fn is_permanent(&self) -> bool {
        self.is_permanent
    }

    /// The same object for good, if it is permanent.
    pub fn to_permanent(self) -> Option<Object<'static>> {
        // SAFETY: only the lifetime changes, and a permanent object is never unloaded.
        self.is_permanent.then(|| unsafe { core::mem::transmute::<Self, Object<'static>>(self) })
    }

    /// The segment in which both ends of a range lie.
    pub(super) fn segment_with(&self, range: Range<u64>) -> Option<Segment> {
        let ends = [range.start, range.end].map(|address| address.wrapping_sub(self.bias()));
        elf::segments(self.table).find(|it| ends.iter().all(|&end| it.locate(end).is_some()))
    }

    pub fn bias(&self) -> u64 {
        self.entry.bias()
    }

    pub fn segment(&self, kind: u32) -> Option<Segment> {
        elf::segments(self.table).find(|segment| segment.kind == kind)
    }

    /// The addresses that it covers.
    pub fn extent(&self) -> Range<u64> {
        let mut loads = elf::segments(self.table).filter(|segment| segment.kind == Segment::LOAD);
        let Some(first) = loads.next() else { return 0..0 };
        let last = loads.last().unwrap_or(first);
        let end = last.address.wrapping_add(last.memory_bytes);
        first.address.wrapping_add(self.bias())..end.wrapping_add(self.bias())
    }

    /// The bytes from a virtual address of the file to the end of that segment.
    pub fn bytes_from(&self, file_address: u64) -> Option<&'a [u8]> {
        elf::segments(self.table).filter(|segment| segment.readable).find_map(|segment| {
            let length = segment.file_bytes - segment.locate(file_address)?;
            // SAFETY: the loader mapped this segment readable.
            Some(unsafe { bytes(file_address.wrapping_add(self.bias()), length as usize) })
        })
    }

    /// The words of its initialised variables that stay writable.
    pub fn variables(&self) -> impl Iterator<Item = &'a [AtomicUsize]> {
        let (bias, read_only) = (self.bias(), read_only_pages(self.bias(), self.table));
        let segments =
            elf::segments(self.table).filter(|it| it.kind == Segment::LOAD && it.writable);
        segments.map(move |segment| {
            let start = segment.address.wrapping_add(bias) as usize;
            let end = start + segment.file_bytes as usize;
            let start =
                if read_only.contains(&start) { read_only.end } else { start.next_multiple_of(8) };
            // SAFETY: the loader mapped these aligned words, and any bits are valid for them.
            unsafe { core::slice::from_raw_parts(start as *const _, end.saturating_sub(start) / 8) }
        })
    }

    pub fn notes(&self) -> impl Iterator<Item = Note<'a>> {
        let segments = elf::segments(self.table).filter(|segment| segment.kind == Segment::NOTE);
        segments.flat_map(|segment| {
            let bytes = self.bytes_from(segment.address).unwrap_or_default();
            elf::notes(
                bytes.get(..segment.file_bytes as usize).unwrap_or_default(),
                segment.alignment,
            )
        })
    }

    /// The GNU build id; empty if there is none.
    pub fn build_id(&self) -> &'a [u8] {
        let note = self.notes().find(|note| note.is_build_id() && note.data.len() <= 255);
        note.map_or(&[], |note| note.data)
    }

    pub fn is_go(&self) -> bool {
        self.notes().any(|note| note.owner.starts_with(b"Go\0"))
    }

    /// Whether it links to any library.
    pub fn needs_libraries(&self) -> bool {
        let section = self.segment(Segment::DYNAMIC).and_then(|it| self.bytes_from(it.address));
        section.is_none_or(|it| elf::dynamic_entries(it).any(|(tag, _)| tag == elf::NEEDED))
    }

    pub fn is_vdso(&self) -> bool {
        self.entry.is_vdso()
    }
}
