//! Reads the format, with words of either size. Its frames are left for the binaries to name.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Event, Measure, Mode, Place};

use super::Layout;
use crate::Error;
use crate::import::{Context, Import, Owner};

const HEADER_WORDS: usize = 5;

fn words(bytes: &[u8], size: usize) -> impl Iterator<Item = u64> {
    bytes
        .chunks_exact(size)
        .map(|word| word.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The size of a word, and the period in microseconds.
fn header(bytes: &[u8]) -> Option<(usize, u64)> {
    [8, 4].into_iter().find_map(|size| {
        match Vec::from_iter(words(bytes, size).take(HEADER_WORDS))[..] {
            [0, 3, 0, period_us @ (1..), 0] => Some((size, period_us)),
            _ => None,
        }
    })
}

/// Whether `bytes` start like a file in this format.
pub fn recognises(bytes: &[u8]) -> bool {
    header(bytes).is_some()
}

/// Reads a file. What comes before damage is kept, with a warning.
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    let (size, period_us) = header(bytes).ok_or(Error::NotAProfile)?;
    let period_ns = period_us.checked_mul(1000).ok_or(Error::TooHeavy)?;
    let mut import = Import::new(Measure::time(Mode::Cpu, period_ns), 0);
    let mut records = Vec::new();
    let mut rest = &bytes[HEADER_WORDS * size..];
    let maps = loop {
        let Some((count, addresses)) = next_record(&mut rest, size) else {
            import.warn("the file is cut short or damaged: it has no list of binaries, so frames have no names".into());
            break &[][..];
        };
        if count == 0 && words(addresses, size).eq([0]) {
            break rest;
        }
        records.push((count, addresses));
    };
    if maps.contains(&0) {
        import.warn("more samples follow the end of the profile and were left out; with gperftools, a forked child that calls exit() does that".into());
    }

    let mut space = AddressSpace::parse(maps);
    let thread = import.thread(Owner::default());
    for (count, addresses) in records {
        let callers = words(addresses, size)
            .enumerate()
            .map(|(depth, address)| address.wrapping_sub((depth > 0).into()));
        let mut locations =
            Vec::from_iter(callers.map(|address| space.location(address, &mut import)));
        locations.reverse();
        if let Some(stack) = import.stack(&locations)? {
            let weight_ns = count.checked_mul(period_ns).ok_or(Error::TooHeavy)?;
            import.sample(stack, weight_ns, Context::running(thread))?;
        }
    }
    Ok(import.finish(0))
}

fn next_record<'a>(rest: &mut &'a [u8], size: usize) -> Option<(u64, &'a [u8])> {
    let mut head = words(rest.split_off(..2 * size)?, size);
    let (count, depth) = (head.next()?, head.next().filter(|&depth| depth > 0)?);
    Some((count, rest.split_off(..usize::try_from(depth).ok()?.checked_mul(size)?)?))
}

struct Mapping {
    end: u64,
    offset: u64,
    path: String,
}

#[derive(Default)]
pub(super) struct AddressSpace {
    /// By start.
    mappings: BTreeMap<u64, Mapping>,
    modules: FxHashMap<String, (u64, Layout)>,
    locations: FxHashMap<u64, u64>,
}

impl AddressSpace {
    pub fn parse(maps: &[u8]) -> Self {
        let parse = |line: &str| {
            let mut fields = line.trim().splitn(6, ' ');
            let ((start, end), access, offset) =
                (fields.next()?.split_once('-')?, fields.next()?, fields.next()?);
            let path = fields
                .nth(2)
                .map(str::trim)
                .filter(|path| access.contains('x') && !path.is_empty())?;
            let number = |text| u64::from_str_radix(text, 16).ok();
            Some((
                number(start)?,
                Mapping { end: number(end)?, offset: number(offset)?, path: path.into() },
            ))
        };
        Self {
            mappings: String::from_utf8_lossy(maps).lines().filter_map(parse).collect(),
            ..Self::default()
        }
    }

    pub fn location(&mut self, address: u64, import: &mut Import) -> u64 {
        if let Some(&id) = self.locations.get(&address) {
            return id;
        }
        let (id, place) = (self.locations.len() as u64, self.place(address, import));
        import.recording.push(Event::Location { id, place });
        self.locations.insert(address, id);
        id
    }

    fn place(&mut self, address: u64, import: &mut Import) -> Place {
        let found = self
            .mappings
            .range(..=address)
            .next_back()
            .filter(|(_, mapping)| address < mapping.end);
        let Some((start, mapping)) = found else {
            return Place::Generated { image: u64::MAX, address };
        };
        let (module, layout) = (self.modules.entry(mapping.path.clone()))
            .or_insert_with_key(|path| (import.module(path, &[]), Layout::of(path)));
        let offset = (address - start).wrapping_add(mapping.offset);
        let load =
            layout.loads.iter().find(|load| offset.wrapping_sub(load.offset) < load.file_bytes);
        Place::Native {
            module: *module,
            address: load
                .map_or(offset, |load| offset.wrapping_sub(load.offset).wrapping_add(load.address)),
        }
    }
}
