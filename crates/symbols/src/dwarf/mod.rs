//! Files, lines and inlined callers from DWARF.
//!
//! All of a binary's addresses are known at once, so only the units that hold one are read, each
//! in a single pass, and no index is built. That also yields what a per-address library leaves
//! out: discriminators, lines of declaration, and the scopes of C++ functions.

mod calls;
mod functions;
mod lines;
mod sections;
mod wanted;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{EndianSlice, LittleEndian};

use self::functions::{Functions, Units};
use self::lines::{FileNames, Position};
use self::sections::Sections;
use self::wanted::{Deadline, Wanted};
use crate::debug_files::Search;
use crate::elf::Elf;
use crate::frame::Frame;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
type Unit<'a> = gimli::Unit<Slice<'a>>;

/// The frames of each of the sorted addresses, innermost first, as far as `elf` describes them.
/// A frame that has a line but no function has an empty name.
pub(crate) fn look_up(
    elf: &Elf,
    path: Option<&Path>,
    search: &Search,
    addresses: &[u64],
) -> Vec<Vec<Frame>> {
    let sections = Sections::read(elf);
    let supplementary = search.supplementary(elf, path).map(|elf| Sections::read(&elf));
    let mut dwarf = sections.dwarf();
    if let Some(supplementary) = &supplementary {
        dwarf.set_sup(supplementary.dwarf());
    }
    let package = LazyCell::new(|| search.split_package().map(|elf| Sections::read_split(&elf)));

    let deadline = Deadline::start();
    let units = Units::new(&dwarf);
    let mut functions = Functions::new(&units, &deadline);
    let mut frames = vec![Vec::new(); addresses.len()];
    for (index, held) in units_holding(&units, &Wanted::new(addresses, &deadline)) {
        let Some(unit) = units.get(index) else {
            continue;
        };
        let held_addresses: Vec<u64> = held.iter().map(|&index| addresses[index]).collect();
        let wanted = Wanted::new(&held_addresses, &deadline);
        let mut files = FileNames::new(&dwarf, unit);
        let positions = lines::positions(unit, &wanted);
        let split = unit.dwo_id.and_then(|id| {
            let loose;
            let split = match package.as_ref().and_then(|package| package.packed_unit(id, &dwarf)) {
                Some(packed) => packed,
                None => {
                    loose = Sections::read_split(&search.split_unit(&dwo_path(&dwarf, unit)?)?);
                    let mut split = loose.dwarf();
                    split.make_dwo(&dwarf);
                    split
                }
            };
            let units = Units::new(&split);
            let index = units.adopt(unit)?;
            Some(frames_in_unit(
                &mut Functions::new(&units, &deadline),
                index,
                &wanted,
                &positions,
                &mut files,
            ))
        });
        let found = split.unwrap_or_else(|| {
            frames_in_unit(&mut functions, index, &wanted, &positions, &mut files)
        });
        for (index, found) in held.into_iter().zip(found) {
            if frames[index].is_empty() {
                frames[index] = found;
            }
        }
    }
    frames
}

/// The units that hold any wanted address, each with the indices of those that it holds.
fn units_holding(units: &Units, wanted: &Wanted) -> Vec<(usize, Vec<usize>)> {
    let mut listed: HashMap<usize, Vec<usize>> = HashMap::new();
    let mut headers = units.dwarf.debug_aranges.headers();
    while let Ok(Some(header)) = headers.next() {
        let mut entries = header.entries();
        while let Ok(Some(entry)) = entries.next() {
            let held = listed.entry(header.debug_info_offset().0).or_default();
            wanted.collect(entry.range(), held);
        }
    }

    let mut holding = Vec::new();
    let mut unclaimed = vec![true; wanted.len()];
    let mut claim = |unit, mut held: Vec<usize>| {
        held.retain(|&index| std::mem::take(&mut unclaimed[index]));
        held.sort_unstable();
        let count = held.len();
        if count > 0 {
            holding.push((unit, held));
        }
        count
    };
    let mut left = wanted.len();
    let mut unlisted = Vec::new();
    for (index, offset) in units.offsets().enumerate() {
        match listed.remove(&offset) {
            Some(held) => left -= claim(index, held),
            None => unlisted.push(index),
        }
    }
    // Clang writes no `.debug_aranges`, so its units must be opened to learn their ranges.
    for index in unlisted {
        if left == 0 || wanted.deadline.passed() {
            break;
        }
        let mut held = Vec::new();
        if let Some(Ok(mut ranges)) = units.open(index).map(|unit| units.dwarf.unit_ranges(&unit)) {
            while let Ok(Some(range)) = ranges.next() {
                wanted.collect(range, &mut held);
            }
        }
        left -= claim(index, held);
    }
    holding
}

fn frames_in_unit(
    functions: &mut Functions,
    index: usize,
    wanted: &Wanted,
    positions: &[Option<Position>],
    files: &mut FileNames,
) -> Vec<Vec<Frame>> {
    let units = functions.units;
    let Some(unit) = units.get(index) else {
        return Vec::new();
    };
    let chains = calls::chains(units.dwarf, unit, wanted);
    let place = |frame: Frame, at: Option<Position>, files: &mut FileNames| match at {
        Some(at) if at.line != 0 => Frame {
            file: files.get(at.file),
            line: at.line,
            discriminator: at.discriminator,
            ..frame
        },
        _ => frame,
    };
    let mut all_frames = Vec::new();
    for (chain, &(mut at)) in chains.iter().zip(positions) {
        let mut frames = Vec::new();
        for call in chain.iter().rev() {
            frames.push(place(functions.describe(index, call.entry), at, files));
            at = Some(call.called_from);
        }
        if chain.is_empty() && at.is_some() {
            frames.push(place(Frame::default(), at, files));
        }
        all_frames.push(frames);
    }
    all_frames
}

fn dwo_path(dwarf: &Dwarf, skeleton: &Unit) -> Option<PathBuf> {
    let unit_name = skeleton.dwo_name().ok()??;
    let name = dwarf.attr_string(skeleton, unit_name).ok()?.slice();
    let folder = skeleton.comp_dir.map_or(&[][..], |folder| folder.slice());
    Some(Path::new(OsStr::from_bytes(folder)).join(OsStr::from_bytes(name)))
}

/// A DWARF string, cut if it is longer than any real one: every frame carries a copy.
fn text(string: Slice) -> String {
    String::from_utf8_lossy(&string.slice()[..string.len().min(64 << 10)]).into_owned()
}
