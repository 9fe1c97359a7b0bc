//! Counters as they lie in a process's memory: raw formats 8 to 10.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::bytes::{Bytes, words};
use crate::counts::{CALL_TARGETS, Identity, Shape, add};
use crate::{Counts, Error, Instrumented};

/// A value, its count, and the next node.
const NODE_BYTES: u64 = 24;
/// The runtime keeps no more at one site.
const MAX_VALUES: usize = 255;

/// Parts of one module in one process. What is not here is zero.
pub struct Memory<'a> {
    /// What the loader added to the file's virtual addresses.
    pub bias: u64,
    /// Bytes, each run with its virtual address in the file.
    pub pieces: &'a [(u64, Vec<u8>)],
}

impl Memory<'_> {
    fn section(&self, range: &Range<u64>) -> Section {
        let mut section = Section { start: range.start, bytes: vec![0; range.clone().count()] };
        for (address, piece) in self.pieces {
            if let Some(place) = section.span(*address, piece.len() as u64) {
                section.bytes[place].copy_from_slice(piece);
            }
        }
        section
    }
}

struct Section {
    start: u64,
    bytes: Vec<u8>,
}

impl Section {
    fn span(&self, address: u64, length: u64) -> Option<Range<usize>> {
        let start = address.checked_sub(self.start)?;
        let end = start.checked_add(length).filter(|&end| end <= self.bytes.len() as u64)?;
        Some(start as usize..end as usize)
    }

    fn get(&self, address: u64, length: u64) -> Option<&[u8]> {
        Some(&self.bytes[self.span(address, length)?])
    }
}

/// One function's entry in `__llvm_prf_data`, with addresses as in the file.
struct Record {
    name_hash: u64,
    hash: u64,
    counters: u64,
    entry: Option<u64>,
    list_heads: Option<u64>,
    shape: Shape,
    has_vtable_sites: bool,
}

impl Record {
    fn parse(bytes: &[u8], address: u64, version: u32, bias: u64) -> Option<Self> {
        let mut bytes = Bytes(bytes);
        let (name_hash, hash) = (bytes.u64()?, bytes.u64()?);
        let counters = address.wrapping_add(bytes.u64()?);
        bytes.take(if version >= 9 { 8 } else { 0 })?;
        let mut pointer =
            || Some(Some(bytes.u64()?).filter(|&at| at != 0).map(|at| at.wrapping_sub(bias)));
        let (entry, list_heads) = (pointer()?, pointer()?);
        let shape = Shape {
            counters: bytes.u32()? as usize,
            sites: [bytes.u16()?.into(), bytes.u16()?.into()],
        };
        let has_vtable_sites = version >= 10 && bytes.u16()? != 0;
        Some(Self { name_hash, hash, counters, entry, list_heads, shape, has_vtable_sites })
    }
}

/// Where one file's counters are, and which functions of one [`Counts`] they belong to.
pub struct Layout {
    counters: Range<u64>,
    list_heads: Range<u64>,
    nodes: Range<u64>,
    counter_bytes: u64,
    records: Vec<(usize, Record)>,
    /// The hash of each function's name, by its address.
    targets: FxHashMap<u64, u64>,
    /// What the build gathers beside counts and values, and that is not saved.
    pub left_out: Vec<&'static str>,
}

impl Counts {
    /// Takes in a file's functions, with no counts yet. `memory` holds its relocated records.
    pub fn learn(&mut self, file: &Instrumented, memory: &Memory) -> Result<Layout, Error> {
        let counter_bytes = if file.kind.counts_in_bytes() { 1 } else { 8 };
        let records = read_records(file, memory, counter_bytes);
        let records = records.ok_or(Error::Damaged("table of functions"))?;
        self.admit(file.kind)?;
        self.has_short_hashes |= has_short_hashes(file, &records);

        let mut targets = FxHashMap::default();
        for (entry, hash) in records.iter().filter_map(|it| Some((it.entry?, it.name_hash))) {
            // Where the linker has folded functions into one, LLVM picks the lowest hash.
            targets.entry(entry).and_modify(|least| *least = hash.min(*least)).or_insert(hash);
        }
        let is_on_heap = |it: &Record| it.shape.sites != [0, 0] && it.list_heads.is_none();
        let left_out = [
            (file.has_bitmaps, "MC/DC coverage (-fcoverage-mcdc)"),
            (records.iter().any(|it| it.has_vtable_sites), "the types behind virtual calls"),
            (records.iter().any(is_on_heap), "value profiles kept on the heap (-vp-static-alloc)"),
        ];
        let records = records.into_iter().filter_map(|record| {
            let name = file.names[&record.name_hash].clone();
            Some((self.place(Identity { name, hash: record.hash }, record.shape)?, record))
        });
        Ok(Layout {
            counters: file.counters.clone(),
            list_heads: file.list_heads.clone(),
            nodes: file.nodes.clone(),
            counter_bytes,
            records: records.collect(),
            targets,
            left_out: left_out.into_iter().filter_map(|(is, what)| is.then_some(what)).collect(),
        })
    }

    /// Adds one process's counters, by a layout that these same counts have learnt.
    pub fn add(&mut self, layout: &Layout, memory: &Memory) {
        let [counters, list_heads, nodes] =
            [&layout.counters, &layout.list_heads, &layout.nodes].map(|it| memory.section(it));
        let node = |pointer: u64| {
            let mut node = Bytes(nodes.get(pointer.wrapping_sub(memory.bias), NODE_BYTES)?);
            Some([node.u64()?, node.u64()?, node.u64()?])
        };
        for (index, record) in &layout.records {
            let function = &mut self.functions[*index];
            let length = record.shape.counters as u64 * layout.counter_bytes;
            let bytes = counters.get(record.counters, length).unwrap_or_default();
            let totals = function.counters.iter_mut();
            match layout.counter_bytes {
                1 => totals.zip(bytes).for_each(|(total, &byte)| add(total, (byte == 0).into())),
                _ => totals.zip(words(bytes)).for_each(|(total, count)| add(total, count)),
            }

            let length = record.shape.sites.iter().sum::<usize>() as u64 * 8;
            let heads = record.list_heads.and_then(|address| list_heads.get(address, length));
            let mut heads = words(heads.unwrap_or_default());
            for (kind, sites) in function.sites.iter_mut().enumerate() {
                for (site, head) in sites.iter_mut().zip(&mut heads) {
                    let list = std::iter::successors(node(head), |&[_, _, next]| node(next));
                    // A count of 0 is a node from before a fork.
                    for [value, count, _] in list.take(MAX_VALUES).filter(|node| node[1] != 0) {
                        let target = || layout.targets.get(&value.wrapping_sub(memory.bias));
                        let value =
                            if kind == CALL_TARGETS { *target().unwrap_or(&0) } else { value };
                        site.add(value, count);
                    }
                }
            }
        }
    }
}

/// The raw format did not change with the hashes, so this goes by the compiler's signature, or
/// failing that by several long hashes that all lack the top bits.
fn has_short_hashes(file: &Instrumented, records: &[Record]) -> bool {
    let reaching = |bit: u32| records.iter().filter(|record| record.hash >> bit != 0).count();
    let is_possible = file.kind.is_front_end() && file.version >= 10 && reaching(60) == 0;
    is_possible && file.clang.map_or(reaching(54) >= 4, |major| major >= 22)
}

/// All records, if each has a name and its counters lie in their section.
fn read_records(file: &Instrumented, memory: &Memory, counter_bytes: u64) -> Option<Vec<Record>> {
    let stride = if file.version >= 9 { 64 } else { 48 };
    let section = memory.section(&file.records);
    if !section.bytes.len().is_multiple_of(stride) {
        return None;
    }
    let places = section.bytes.chunks_exact(stride).zip(file.records.clone().step_by(stride));
    let records = places.map(|(bytes, address)| {
        let record = Record::parse(bytes, address, file.version, memory.bias)?;
        let end = record.counters.checked_add(record.shape.counters as u64 * counter_bytes)?;
        let is_inside = file.counters.start <= record.counters && end <= file.counters.end;
        (is_inside && file.names.contains_key(&record.name_hash)).then_some(record)
    });
    records.collect()
}
