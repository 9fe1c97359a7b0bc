//! Which file each part of a process's code is from.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::sync::Arc;

use super::objects::{Object, Source};
use crate::mapped_file::MappedFile;
use crate::procfs::{self, Mapping};

/// An object, and what was added to its virtual addresses.
pub type LoadedObject = (Arc<Object>, u64);

/// A mapping of code from a file.
#[derive(Clone)]
pub struct Region {
    pub mapping: Mapping,
    /// When it was made, since 1970, unless it has been seen in the process since.
    mapped_ns: Option<u64>,
    pub loaded: OnceCell<Option<LoadedObject>>,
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

    /// The last one that ends at or before an address.
    pub fn before(&self, address: u64) -> Option<&Region> {
        self.0[..self.0.partition_point(|region| region.mapping.addresses.end <= address)].last()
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
        if let Some(file) =
            (MappedFile { mapped_ns: self.mapped_ns, ..MappedFile::of(pid, mapping) }).open()
        {
            return Object::read(Source::File(file), None, mapping);
        }
        let is_head = |found: &Mapping| {
            (found.inode, found.offset) == (mapping.inode, 0)
                && found.addresses.start <= mapping.addresses.start
        };
        let head = procfs::mappings(pid).into_iter().rfind(is_head)?;
        Object::read(Source::Memory, Some((memory()?, head.addresses.start)), &head)
    }
}
