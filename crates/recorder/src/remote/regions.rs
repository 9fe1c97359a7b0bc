//! Which file each part of a process's code is from.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;

use super::objects::{Object, Source};
use crate::procfs::{self, Mapping};
use crate::time::SECOND;

/// An object, and what was added to its virtual addresses.
pub type Loaded = (Arc<Object>, u64);

/// A mapping of code from a file.
#[derive(Clone)]
pub struct Region {
    pub mapping: Mapping,
    /// When it was made, since 1970, unless it has been seen in the process since.
    mapped_ns: Option<u64>,
    pub loaded: OnceCell<Option<Loaded>>,
    /// The last walk that found it still there.
    pub checked_in: Cell<u64>,
}

/// In order of address.
#[derive(Clone, Default)]
pub struct Regions(Vec<Region>);

impl Regions {
    pub fn read(pid: u32) -> Self {
        let mut regions = Self::default();
        let code = procfs::mappings(pid).into_iter().filter(|mapping| mapping.is_executable);
        code.for_each(|mapping| regions.map(mapping, None));
        regions
    }

    /// A new mapping takes the place of whatever it covers.
    pub fn map(&mut self, mapping: Mapping, mapped_ns: Option<u64>) {
        let new = mapping.addresses.clone();
        let from = self.0.partition_point(|old| old.mapping.addresses.end <= new.start);
        let to = self.0.partition_point(|old| old.mapping.addresses.start < new.end).max(from);
        let covered = &self.0[from..to];
        let below = covered.first().filter(|old| old.mapping.addresses.start < new.start);
        let below = below.cloned().map(|mut old| {
            old.mapping.addresses.end = new.start;
            old
        });
        let above = covered.last().filter(|old| old.mapping.addresses.end > new.end);
        let above = above.cloned().map(|mut old| {
            old.mapping.offset += new.end - old.mapping.addresses.start;
            old.mapping.addresses.start = new.end;
            old
        });
        let (loaded, checked_in) = Default::default();
        let region = (mapping.inode != 0 || mapping.is_vdso()).then_some(Region {
            mapping,
            mapped_ns,
            loaded,
            checked_in,
        });
        self.0.splice(from..to, [below, region, above].into_iter().flatten());
    }

    pub fn at(&self, address: u64) -> Option<&Region> {
        let index = self.0.partition_point(|region| region.mapping.addresses.end <= address);
        self.0.get(index).filter(|region| region.mapping.addresses.contains(&address))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Region> {
        self.0.iter()
    }
}

impl Region {
    /// Reads the headers of its object. `memory` gives the process's, if that can be read.
    pub fn read_object<'a>(
        &self,
        pid: u32,
        memory: impl FnOnce() -> Option<&'a File>,
    ) -> Option<Object> {
        let mapping = &self.mapping;
        if mapping.is_vdso() {
            return Object::read(Source::Vdso, None, mapping);
        }
        if let Some(file) = self.open(pid) {
            return Object::read(Source::File(file), None, mapping);
        }
        let is_head = |found: &Mapping| {
            (found.inode, found.offset) == (mapping.inode, 0)
                && found.addresses.start <= mapping.addresses.start
        };
        let head = procfs::mappings(pid).into_iter().rfind(is_head)?;
        Object::read(Source::Memory, Some((memory()?, head.addresses.start)), &head)
    }

    /// The very file, in whichever root it lies. Once a mapping has gone its inode can be given
    /// to another file, but that one is younger.
    fn open(&self, pid: u32) -> Option<File> {
        let Mapping { path, inode, addresses, .. } = &self.mapping;
        let process = PathBuf::from(format!("/proc/{pid}"));
        let open = |path: &Path, newest_ns: Option<u64>| {
            let file = softstep_symbols::open_regular_file(path, OFlags::empty()).ok()?;
            let found = file.metadata().ok()?;
            let changed_ns =
                i128::from(found.ctime()) * SECOND as i128 + found.ctime_nsec() as i128;
            (found.ino() == *inode && newest_ns.is_none_or(|ns| changed_ns <= ns.into()))
                .then_some(file)
        };
        let in_its_root = process.join("root").join(path.strip_prefix("/").ok()?);
        let by_address = format!("map_files/{:x}-{:x}", addresses.start, addresses.end);
        open(&in_its_root, self.mapped_ns)
            .or_else(|| open(path, self.mapped_ns))
            .or_else(|| open(&process.join("exe"), None))
            .or_else(|| open(&process.join(by_address), None))
    }
}
