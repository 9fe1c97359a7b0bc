//! Which function holds each address, and which were inlined into it there.

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset};

use super::lines::Position;
use super::wanted::Wanted;
use super::{Dwarf, Slice, Unit};

/// Functions inlined deeper than this are charged to their caller.
const MAX_INLINE_DEPTH: usize = 256;

/// A function's code, inlined or not.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub entry: UnitOffset,
    pub called_from: Position,
    depth: isize,
}

/// For each wanted address, its function and then those inlined there, outermost first.
pub(super) fn chains<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>, wanted: &Wanted) -> Vec<Vec<Call>> {
    let mut chains = vec![Vec::new(); wanted.len()];
    // What precedes damage in a unit is still good.
    let _ = scan(dwarf, unit, wanted, &mut chains);
    chains
}

fn scan<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    wanted: &Wanted,
    chains: &mut [Vec<Call>],
) -> gimli::Result<()> {
    let mut entries = unit.entries_raw(None)?;
    let mut entry = DebuggingInformationEntry::null();
    // The depth of the enclosing function that holds a wanted address, if there is one.
    let mut inside: Option<isize> = None;
    while !entries.is_empty() && !wanted.deadline.passed() {
        let (depth, mut again) = (entries.next_depth(), entries.clone());
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        entries.skip_attributes(abbreviation.attributes())?;
        inside = inside.filter(|&function_depth| depth > function_depth);
        let inlined = match abbreviation.tag() {
            gimli::DW_TAG_subprogram => false,
            gimli::DW_TAG_inlined_subroutine if inside.is_some() => true,
            _ => continue,
        };
        let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
        if !names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges) {
            continue;
        }

        again.read_entry(&mut entry)?;
        let call = Call { entry: entry.offset(), called_from: call_site(&entry), depth };
        let Ok(mut ranges) = dwarf.die_ranges(unit, &entry) else {
            continue;
        };
        while let Ok(Some(range)) = ranges.next() {
            for chain in &mut chains[wanted.within(range)] {
                if !inlined {
                    inside.get_or_insert(depth);
                    *chain = vec![call];
                } else if chain.len() < MAX_INLINE_DEPTH
                    && chain.last().is_some_and(|outer| outer.depth < depth)
                {
                    chain.push(call);
                }
            }
        }
    }
    Ok(())
}

fn call_site(entry: &DebuggingInformationEntry<Slice>) -> Position {
    let number = |name| match entry.attr_value(name) {
        Some(AttributeValue::FileIndex(index)) => index,
        value => value.and_then(|value| value.udata_value()).unwrap_or(0),
    };
    Position {
        file: number(gimli::DW_AT_call_file),
        line: number(gimli::DW_AT_call_line) as u32,
        discriminator: number(gimli::DW_AT_GNU_discriminator) as u32,
    }
}
