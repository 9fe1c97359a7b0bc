//! The ELF files in another process. One that cannot be opened any more is read from its memory.

use std::fs::File;
use std::hash::BuildHasher;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};
use softstep_elf::{self as elf, EhFrameHeader, Header, Segment};
use softstep_unwind::DebugFrame;

use crate::procfs::Mapping;
use crate::sys;

/// The file header, the program headers and, as a rule, the build id.
const HEAD_BYTES: usize = 2048;
/// Code is copied in windows that start this far apart and overlap, so that a function fits in one.
const WINDOW_STEP: u64 = 64 << 10;
const WINDOW_BYTES: u64 = 4 * WINDOW_STEP;
const MAX_TABLE_BYTES: u64 = 256 << 20;
const MAX_SEGMENT_BYTES: u64 = 1 << 30;
const MAX_FILE_BYTES: u64 = 16 << 30;

fn read(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

fn page_start(address: u64) -> u64 {
    address - address % softstep_arch::page::bytes() as u64
}

/// Where an object's bytes are.
pub enum Source {
    File(File),
    /// The recorder has the same one.
    Vdso,
    /// In each process that has loaded it.
    Memory,
}

/// A process's memory, and the address of an object's first byte there.
pub type Loading<'a> = Option<(&'a File, u64)>;

type SectionNames = &'static [&'static str];

/// The two parts of a [`DebugFrame`].
type IndexedSection = (Vec<u8>, Vec<[u64; 2]>);

/// What is the same about a file wherever it is loaded. Its parts are copied when first needed.
pub struct Object {
    pub key: u64,
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    pub eh_frame_hdr: u64,
    /// The virtual address of its dynamic section, or 0.
    pub dynamic: u64,
    /// Its lowest virtual address.
    pub first: u64,
    source: Source,
    head: Vec<u8>,
    segments: Vec<u8>,
    eh_frame: OnceLock<u64>,
    /// By the names that were asked for.
    variables: Mutex<FxHashMap<SectionNames, Option<Arc<[u8]>>>>,
    /// By the index of their program header.
    whole_segments: Vec<OnceLock<Vec<u8>>>,
    debug_frame: OnceLock<Option<IndexedSection>>,
    /// From `.eh_frame_hdr` and from `.eh_frame`.
    tables: [OnceLock<Vec<u8>>; 2],
    windows: Vec<OnceLock<(u64, Vec<u8>)>>,
}

impl Source {
    /// Reads by an offset in the file, which in memory is this far from the first byte.
    fn read(&self, at: Loading, offset: u64, distance: u64, length: usize) -> Option<Vec<u8>> {
        match self {
            Self::File(file) => read(file, offset, length),
            Self::Vdso => Some(sys::memory::vdso().get(offset as usize..)?.get(..length)?.into()),
            Self::Memory => {
                at.and_then(|(memory, start)| read(memory, start.checked_add(distance)?, length))
            }
        }
    }
}

impl Object {
    /// Reads the headers of the object that this is a mapping of.
    pub fn read(source: Source, at: Loading, mapping: &Mapping) -> Option<Self> {
        let found = if let Source::File(file) = &source { file.metadata().ok() } else { None };
        let head_bytes = found.as_ref().map_or(HEAD_BYTES, |it| HEAD_BYTES.min(it.len() as usize));
        let head = source.read(at, 0, 0, head_bytes)?;
        let Header { segments_offset, segments_bytes } = Header::parse(&head)?;
        let segments = source.read(at, segments_offset, segments_offset, segments_bytes)?;
        let of_kind = |kind| elf::segments(&segments).filter(move |segment| segment.kind == kind);
        let address_of = |kind| of_kind(kind).next().map_or(0, |segment| segment.address);
        let first = page_start(of_kind(Segment::LOAD).next()?.address);
        let last = of_kind(Segment::LOAD).last()?;
        let bytes = last.address.checked_add(last.memory_bytes)?.checked_sub(first)?;
        let bytes = Some(bytes).filter(|&bytes| bytes < MAX_FILE_BYTES)?;
        let build_id = of_kind(Segment::NOTE).find_map(|segment| {
            let (distance, length) = (segment.address.wrapping_sub(first), segment.file_bytes);
            let notes = source.read(at, segment.offset, distance, length.min(4096) as usize)?;
            let note = elf::notes(&notes, segment.alignment).find(|note| note.is_build_id())?;
            Some(note.data.to_vec())
        });

        let mut path = mapping.path.clone();
        if mapping.is_deleted && found.is_none() && build_id.is_none() {
            // Nothing could tell the file that has taken its place from it.
            path.as_mut_os_string().push(" (deleted)");
        }
        let written = found.map(|found| (found.mtime(), found.mtime_nsec()));
        Some(Self {
            key: FxBuildHasher.hash_one((&path, mapping.inode, &head, &build_id, written)).max(1),
            path,
            build_id: build_id.unwrap_or_default(),
            eh_frame_hdr: address_of(Segment::EH_FRAME_HDR),
            dynamic: address_of(Segment::DYNAMIC),
            first,
            source,
            head,
            eh_frame: OnceLock::new(),
            variables: Mutex::default(),
            whole_segments: elf::segments(&segments).map(|_| OnceLock::new()).collect(),
            debug_frame: OnceLock::new(),
            tables: Default::default(),
            windows: (0..=bytes / WINDOW_STEP).map(|_| OnceLock::new()).collect(),
            segments,
        })
    }

    /// The file that ran, if it could be opened.
    pub fn file(&self) -> Option<File> {
        if let Source::File(file) = &self.source { file.try_clone().ok() } else { None }
    }

    pub fn is_only_in_memory(&self) -> bool {
        matches!(self.source, Source::Memory)
    }

    /// What was added to its virtual addresses, given a mapping of its code.
    pub fn bias(&self, mapping: &Mapping) -> Option<u64> {
        let loads = elf::segments(&self.segments).filter(|segment| segment.kind == Segment::LOAD);
        let holders = loads.filter(|segment| {
            let end = segment.offset.saturating_add(segment.file_bytes);
            (page_start(segment.offset)..end).contains(&mapping.offset)
        });
        // Segments may share a page of the file.
        let segment = holders.max_by_key(|segment| segment.executable)?;
        let address = segment.address.wrapping_sub(segment.offset).wrapping_add(mapping.offset);
        Some(mapping.addresses.start.wrapping_sub(address))
    }

    /// Whether a virtual address is in its writable data.
    pub fn has_variable_at(&self, address: u64) -> bool {
        let mut loads =
            elf::segments(&self.segments).filter(|it| it.kind == Segment::LOAD && it.writable);
        loads.any(|segment| address.wrapping_sub(segment.address) < segment.memory_bytes)
    }

    /// The virtual addresses of its last writable segment, which has all that changes once it is loaded.
    pub fn last_variables(&self) -> Option<std::ops::Range<u64>> {
        let last = elf::segments(&self.segments)
            .filter(|it| it.kind == Segment::LOAD && it.writable)
            .last()?;
        Some(last.address..last.address.checked_add(last.memory_bytes)?)
    }

    /// After `dlclose`, another file can come to the same address.
    pub fn is_still_at(&self, memory: &File, start: u64) -> bool {
        read(memory, start, self.head.len()).is_some_and(|head| head == self.head)
    }

    /// Copies from a virtual address on, as far as its segment goes.
    fn copy(&self, at: Loading, address: u64, most: u64) -> Option<Vec<u8>> {
        let located = |segment: Segment| Some((segment, segment.locate(address)?));
        let (segment, inside) = elf::segments(&self.segments).find_map(located)?;
        let length = (segment.file_bytes - inside).min(most) as usize;
        let distance = address.wrapping_sub(self.first);
        self.source.read(at, segment.offset.checked_add(inside)?, distance, length)
    }

    /// The virtual address of its `.eh_frame`, or 0.
    pub fn eh_frame(&self, at: Loading) -> u64 {
        let find = || {
            if self.eh_frame_hdr == 0 {
                let Some(segment) = elf::segment_with_tables(&self.segments) else {
                    return Some(0);
                };
                let found = elf::find_eh_frame(&self.copy(at, segment.address, u64::MAX)?);
                return Some(found.map_or(0, |offset| segment.address + offset as u64));
            }
            let bytes = self.copy(at, self.eh_frame_hdr, EhFrameHeader::BYTES as u64)?;
            Some(EhFrameHeader::parse(self.eh_frame_hdr, &bytes).map_or(0, |it| it.eh_frame))
        };
        get_or_try(&self.eh_frame, find).copied().unwrap_or(0)
    }

    /// The first of these sections that it has, with its pointers as virtual addresses of the file.
    pub fn variables(&self, sections: SectionNames) -> Option<Arc<[u8]>> {
        let read = || softstep_symbols::relocated_section(self.file()?, sections).map(Arc::from);
        let mut known = self.variables.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(sections).or_insert_with(read).clone()
    }

    /// Its bytes from a virtual address to the very end of that segment.
    pub fn rest_of_segment(&self, at: Loading, address: u64) -> Option<&[u8]> {
        let mut segments = elf::segments(&self.segments).zip(&self.whole_segments);
        let (segment, place) = segments.find(|(segment, _)| segment.locate(address).is_some())?;
        let bytes = get_or_try(place, || self.copy(at, segment.address, MAX_SEGMENT_BYTES))?;
        bytes.get((address - segment.address) as usize..)
    }

    pub fn debug_frame(&self) -> Option<DebugFrame<'_>> {
        let copy = || {
            let Source::File(file) = &self.source else { return None };
            let read_at = |offset, buffer: &mut [u8]| file.read_exact_at(buffer, offset).is_ok();
            let section = elf::find_section(DebugFrame::NAME, read_at)?;
            let length =
                Some(section.end - section.start).filter(|&it| it <= DebugFrame::MAX_BYTES);
            let bytes = read(file, section.start, length? as usize)?;
            let mut room = vec![[0; 2]; DebugFrame::index_length(bytes.len())];
            let index = DebugFrame::new(&bytes, &mut room).index.to_vec();
            Some((bytes, index))
        };
        let (bytes, index) = self.debug_frame.get_or_init(copy).as_ref()?;
        Some(DebugFrame { bytes, index })
    }

    /// Its bytes from a virtual address on.
    pub fn bytes_from(&self, at: Loading, address: u64) -> Option<&[u8]> {
        let starts = [self.eh_frame_hdr, self.eh_frame(at)];
        if let Some(index) = starts.iter().position(|&start| start == address) {
            let next = Some(starts[1]).filter(|&next| next > address).unwrap_or(u64::MAX);
            let copy = || self.copy(at, address, (next - address).min(MAX_TABLE_BYTES));
            return get_or_try(&self.tables[index], copy).map(Vec::as_slice);
        }
        let segment = elf::segments(&self.segments).find(|it| it.locate(address).is_some())?;
        let index = address.checked_sub(self.first)? / WINDOW_STEP;
        let start = (self.first + index * WINDOW_STEP).max(segment.address);
        let copy = || Some((start, self.copy(at, start, WINDOW_BYTES)?));
        let (start, bytes) = get_or_try(self.windows.get(index as usize)?, copy)?;
        bytes.get(address.checked_sub(*start)? as usize..)
    }
}

/// A failure is not remembered: that process may have died, and the next may serve.
fn get_or_try<T>(place: &OnceLock<T>, make: impl FnOnce() -> Option<T>) -> Option<&T> {
    place.get().or_else(|| make().map(|made| place.get_or_init(|| made)))
}
