//! A unit's line table.

use std::collections::HashMap;
use std::path::PathBuf;

use super::wanted::Wanted;
use super::{Dwarf, Unit};

/// A place in the source. `file` is an index into the unit's line table.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    pub file: u64,
    pub line: u32,
    pub discriminator: u32,
}

/// The position of each wanted address, which is that of its innermost inlined function.
pub(super) fn positions(unit: &Unit, wanted: &Wanted) -> Vec<Option<Position>> {
    let mut positions = vec![None; wanted.len()];
    let Some(program) = unit.line_program.clone() else {
        return positions;
    };
    let mut rows = program.rows();
    let mut previous: Option<(u64, Position)> = None;
    let mut discarded = false;
    while let Ok(Some((_, row))) = rows.next_row() {
        match previous {
            None => discarded = row.address() == 0,
            Some((begin, position)) if !discarded => {
                positions[wanted.within(gimli::Range { begin, end: row.address() })]
                    .fill(Some(position));
            }
            Some(_) => {}
        }
        let position = Position {
            file: row.file_index(),
            line: row.line().map_or(0, |line| line.get() as u32),
            discriminator: row.discriminator() as u32,
        };
        previous = (!row.end_sequence()).then_some((row.address(), position));
    }
    positions
}

/// The paths of a unit's source files, each worked out once.
pub(super) struct FileNames<'u, 'a> {
    dwarf: &'u Dwarf<'a>,
    unit: &'u Unit<'a>,
    known: HashMap<u64, Option<String>>,
}

impl<'u, 'a> FileNames<'u, 'a> {
    pub fn new(dwarf: &'u Dwarf<'a>, unit: &'u Unit<'a>) -> Self {
        Self { dwarf, unit, known: HashMap::new() }
    }

    pub fn get(&mut self, index: u64) -> Option<String> {
        self.known.entry(index).or_insert_with(|| file_name(self.dwarf, self.unit, index)).clone()
    }
}

pub(super) fn file_name<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory 0 is the unit's own, which may be relative and must not be joined to itself.
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let directory = directory.and_then(|directory| dwarf.attr_string(unit, directory).ok());
    let name = dwarf.attr_string(unit, file.path_name()).ok()?;
    let parts = [unit.comp_dir, directory, Some(name)].into_iter().flatten();
    let path: PathBuf = parts.map(super::text).collect();
    Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
}
