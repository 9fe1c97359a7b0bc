//! The text format of gperftools' heap profiler: a line of totals, a line for each stack, and the maps.
//!
//! ```text
//! heap profile: LIVE BLOCKS: LIVE BYTES [ALL BLOCKS: ALL BYTES] @ heapprofile
//! LIVE BLOCKS: LIVE BYTES [ALL BLOCKS: ALL BYTES] @ 0xLEAF 0xCALLER ...
//! ```

use std::collections::BTreeMap;
use std::io::{self, Write};

use softstep_profile::Profile;
use softstep_profile::file::Stored;
use softstep_profile::file::event::{Measure, Unit};
use softstep_profile::model::HeapMeasure;

use super::read::AddressSpace;
use super::write::Placement;
use crate::Error;
use crate::import::{Context, Import, Owner};

const START: &str = "heap profile:";
const MAPS: &str = "MAPPED_LIBRARIES:";
/// The columns' measures under pprof's names, with the default first.
const MEASURES: [(usize, &str, Unit); 4] = [
    (1, "inuse_space", Unit::Bytes),
    (0, "inuse_objects", Unit::Count),
    (3, "alloc_space", Unit::Bytes),
    (2, "alloc_objects", Unit::Count),
];

/// Writes a profile's heap as if it were one process's. The figures are estimates of the whole, so
/// readers scale nothing.
pub fn write_heap(mut profile: Profile, out: &mut dyn Write) -> io::Result<()> {
    profile.show_heap(Some(HeapMeasure::Allocated));
    let mut rows = BTreeMap::<_, [f64; 4]>::new();
    for block in profile.blocks() {
        let [live, all] =
            [HeapMeasure::Live, HeapMeasure::Allocated].map(|it| profile.weigh(&block, it) as f64);
        let size = block.sample.size.max(1) as f64;
        let row = rows.entry(block.sample.stack).or_default();
        row.iter_mut()
            .zip([live / size, live, all / size, all])
            .for_each(|(sum, value)| *sum += value);
    }
    let figures = |row: [f64; 4]| {
        let [live_count, live, count, all] = row.map(|value| value.round() as u64);
        format!("{live_count:6}: {live:8} [{count:6}: {all:8}] @")
    };
    let totals = [0, 1, 2, 3].map(|column| rows.values().map(|row| row[column].round()).sum());
    writeln!(out, "{START} {} heapprofile", figures(totals))?;
    let placement = Placement::of(&profile);
    for (stack, row) in rows {
        write!(out, "{}", figures(row))?;
        let mut addresses = placement.addresses(stack);
        // Here the leaf is a return address too.
        addresses[0] = addresses[0].wrapping_add(1);
        addresses.iter().try_for_each(|address| write!(out, " {address:#010x}"))?;
        writeln!(out)?;
    }
    writeln!(out, "\n{MAPS}")?;
    placement.write_maps(out)
}

/// Whether `bytes` start like a file in this format.
pub fn recognises_heap(bytes: &[u8]) -> bool {
    bytes.starts_with(START.as_bytes())
}

/// A line's four figures, and what follows its `@`.
fn parse(line: &str) -> Option<([u64; 4], &str)> {
    let (figures, rest) = line.split_once('@')?;
    let numbers = figures.split([':', '[', ']']).map(str::trim).filter(|part| !part.is_empty());
    let numbers: Option<Vec<u64>> = numbers.map(|number| number.parse().ok()).collect();
    Some((numbers?.try_into().ok()?, rest.trim()))
}

/// The figures of the whole, from those of blocks that were sampled at this mean interval.
fn scaled([live_count, live, count, all]: [u64; 4], interval: f64) -> [u64; 4] {
    let scale = |count: u64, bytes: u64| {
        let chance = -(-(bytes as f64) / count.max(1) as f64 / interval).exp_m1();
        [count, bytes]
            .map(|value| if bytes == 0 { value } else { (value as f64 / chance).round() as u64 })
    };
    let ([live_count, live], [count, all]) = (scale(live_count, live), scale(count, all));
    [live_count, live, count, all]
}

/// Reads a file, exact or sampled. Its frames are left for the binaries to name.
pub fn read_heap(bytes: &[u8]) -> Result<Stored, Error> {
    let text = String::from_utf8_lossy(bytes);
    let (records, maps) = text.split_once(MAPS).unwrap_or((&text, ""));
    let mut lines =
        records.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let header = lines.next().and_then(|line| parse(line.strip_prefix(START)?));
    let (_, kind) = header.ok_or(Error::NotAProfile)?;
    let interval = kind.split_once('/').and_then(|(_, bytes)| bytes.parse::<u64>().ok());
    // Go's runtime states twice its interval.
    let interval =
        interval.map(|bytes| bytes as f64 / if kind.starts_with("heap/") { 2.0 } else { 1.0 });

    let [first, others @ ..] = MEASURES.map(|(_, name, unit)| Measure::new(name, unit));
    let mut import = Import::new(first, 0);
    let mut ids = vec![Some(0)];
    ids.extend(others.map(|measure| import.add_measure(measure, "")));
    let (mut space, thread) =
        (AddressSpace::parse(maps.as_bytes()), import.thread(Owner::default()));
    let mut skipped = 0;
    for line in lines {
        let address = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let record = parse(line).and_then(|(figures, rest)| {
            Some((figures, rest.split_whitespace().rev().map(address).collect::<Option<Vec<_>>>()?))
        });
        let Some((figures, addresses)) = record else {
            skipped += 1;
            continue;
        };
        let figures = interval.filter(|&it| it > 1.0).map_or(figures, |it| scaled(figures, it));
        let locations = Vec::from_iter(
            addresses.iter().map(|it| space.location(it.wrapping_sub(1), &mut import)),
        );
        let stack = import.stack(&locations)?.unwrap_or_else(|| import.unknown_stack());
        for (&id, (column, ..)) in ids.iter().zip(MEASURES) {
            if let Some(measure) = id {
                import.sample(
                    stack,
                    figures[column],
                    Context { measure, ..Context::running(thread) },
                )?;
            }
        }
    }
    if skipped > 0 {
        import.warn(format!("{skipped} line(s) are no record of a heap profile, and were skipped"));
    }
    if maps.trim().is_empty() {
        import.warn("the file has no list of binaries, so frames have no names".into());
    }
    Ok(import.finish(0))
}
