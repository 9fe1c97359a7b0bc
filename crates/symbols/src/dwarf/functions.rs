//! A function's name and declaration, which may be spread over entries in several units.

use std::cell::OnceCell;
use std::collections::HashMap;

use gimli::{AttributeValue, UnitHeader, UnitOffset};

use super::lines::file_name;
use super::wanted::Deadline;
use super::{Dwarf, Slice, Unit, text};
use crate::demangle::{demangle, without_suffixes};
use crate::frame::Frame;

/// How many references or enclosing scopes are followed. Damaged files have cycles.
const MAX_LINKS: usize = 32;

type Slot<'a> = (UnitHeader<Slice<'a>>, OnceCell<Option<Box<Unit<'a>>>>);

/// The units of one file and then of its supplementary file, each parsed when first needed.
pub(super) struct Units<'u, 'a> {
    pub dwarf: &'u Dwarf<'a>,
    slots: Vec<Slot<'a>>,
    first_supplementary: usize,
}

impl<'u, 'a> Units<'u, 'a> {
    pub fn new(dwarf: &'u Dwarf<'a>) -> Self {
        let slots_of = |dwarf: &Dwarf<'a>| {
            let mut headers = dwarf.units();
            std::iter::from_fn(move || Some((headers.next().ok()??, OnceCell::new())))
        };
        let mut slots: Vec<_> = slots_of(dwarf).collect();
        let first_supplementary = slots.len();
        slots.extend(dwarf.sup().into_iter().flat_map(slots_of));
        Self { dwarf, slots, first_supplementary }
    }

    /// Where the file's own units start in `.debug_info`.
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        self.slots[..self.first_supplementary].iter().map(|(header, _)| header.offset().0)
    }

    /// Parses a unit without keeping it.
    pub fn open(&self, index: usize) -> Option<Unit<'a>> {
        self.file_of(index).unit(self.slots[index].0).ok()
    }

    pub fn get(&self, index: usize) -> Option<&Unit<'a>> {
        self.slots[index].1.get_or_init(|| self.open(index).map(Box::new)).as_deref()
    }

    /// Finds the split unit that completes `skeleton`, and gives it the skeleton's base offsets.
    pub fn adopt(&self, skeleton: &Unit<'a>) -> Option<usize> {
        let (index, mut unit) = (0..self.first_supplementary)
            .filter_map(|index| Some((index, self.open(index)?)))
            .find(|(_, unit)| unit.dwo_id == skeleton.dwo_id)?;
        unit.copy_relocated_attributes(skeleton);
        self.slots[index].1.set(Some(Box::new(unit))).ok()?;
        Some(index)
    }

    fn file_of(&self, index: usize) -> &'u Dwarf<'a> {
        self.dwarf.sup().filter(|_| index >= self.first_supplementary).unwrap_or(self.dwarf)
    }

    /// The entry that an attribute in unit `from` refers to.
    fn follow(&self, from: usize, reference: AttributeValue<Slice>) -> Option<(usize, UnitOffset)> {
        let (supplementary, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some((from, offset)),
            AttributeValue::DebugInfoRef(offset) => (from >= self.first_supplementary, offset),
            AttributeValue::DebugInfoRefSup(offset) => (true, offset),
            _ => return None,
        };
        let (own, other) = self.slots.split_at(self.first_supplementary);
        let (base, slots) = if supplementary { (own.len(), other) } else { (0, own) };
        let index =
            slots.partition_point(|(header, _)| header.offset().0 <= offset.0).checked_sub(1)?;
        Some((base + index, offset.to_unit_offset(&slots[index].0)?))
    }
}

/// An entry that others are named within: a namespace, a type or a function.
struct Scope {
    entry: UnitOffset,
    parent: Option<UnitOffset>,
}

/// Describes functions, each once.
pub(super) struct Functions<'s, 'u, 'a> {
    pub units: &'s Units<'u, 'a>,
    deadline: &'s Deadline,
    described: HashMap<(usize, UnitOffset), Frame>,
    scopes: HashMap<usize, Vec<Scope>>,
}

/// What an entry and those it refers to say, the nearest taking precedence.
#[derive(Default)]
struct Declaration {
    name: Option<String>,
    linkage_name: Option<String>,
    file: Option<String>,
    line: Option<u64>,
    tag: Option<gimli::DwTag>,
    /// The last entry reached, which lies in the scope that the function was declared in.
    home: Option<(usize, UnitOffset)>,
}

impl<'s, 'u, 'a> Functions<'s, 'u, 'a> {
    pub fn new(units: &'s Units<'u, 'a>, deadline: &'s Deadline) -> Self {
        Self { units, deadline, described: HashMap::new(), scopes: HashMap::new() }
    }

    /// The function of an entry, with no line. Its name is empty if it has none.
    pub fn describe(&mut self, unit: usize, entry: UnitOffset) -> Frame {
        if let Some(frame) = self.described.get(&(unit, entry)) {
            return frame.clone();
        }
        let declaration = self.declaration(unit, entry);
        let linkage_name = declaration.linkage_name.as_deref().map(without_suffixes);
        // In C a linkage name is an assembler alias, such as glibc's `__GI_` ones.
        let (name, linkage_name) = match linkage_name.and_then(demangle) {
            Some(name) => (name, linkage_name.map(str::to_owned)),
            None => (self.qualified(&declaration).unwrap_or_default(), None),
        };
        let first_line = declaration.line.unwrap_or(0) as u32;
        let (file, declared_in) = (declaration.file.clone(), declaration.file);
        let frame = Frame { name, linkage_name, declared_in, file, first_line, ..Frame::default() };
        self.described.insert((unit, entry), frame.clone());
        frame
    }

    fn declaration(&self, unit: usize, entry: UnitOffset) -> Declaration {
        let mut found = Declaration::default();
        let mut next = Some((unit, entry));
        for _ in 0..MAX_LINKS {
            let Some((index, offset)) = next.filter(|_| !self.deadline.passed()) else {
                break;
            };
            let Some(unit) = self.units.get(index) else {
                break;
            };
            let Ok(entry) = unit.entry(offset) else { break };
            let dwarf = self.units.file_of(index);
            let string = |name| dwarf.attr_string(unit, entry.attr_value(name)?).ok().map(text);
            found = Declaration {
                name: found.name.or_else(|| string(gimli::DW_AT_name)),
                linkage_name: found
                    .linkage_name
                    .or_else(|| string(gimli::DW_AT_linkage_name))
                    .or_else(|| string(gimli::DW_AT_MIPS_linkage_name)),
                file: found.file.or_else(|| match entry.attr_value(gimli::DW_AT_decl_file)? {
                    AttributeValue::FileIndex(file) => file_name(dwarf, unit, file),
                    _ => None,
                }),
                line: found.line.or_else(|| entry.attr(gimli::DW_AT_decl_line)?.udata_value()),
                tag: Some(entry.tag()),
                home: next,
            };
            next = entry
                .attr_value(gimli::DW_AT_abstract_origin)
                .or_else(|| entry.attr_value(gimli::DW_AT_specification))
                .and_then(|reference| self.units.follow(index, reference));
        }
        found
    }

    /// The name with its scopes. GCC gives no linkage name to functions local to a file.
    fn qualified(&mut self, function: &Declaration) -> Option<String> {
        let mut parts = vec![function.name.clone().or_else(|| function.linkage_name.clone())?];
        let mut home = function.home;
        while let Some((unit, entry)) = home.filter(|_| parts.len() < MAX_LINKS)
            && let Some(parent) = self.parent(unit, entry)
        {
            let scope = self.declaration(unit, parent);
            if let Some(whole) = scope.linkage_name.as_deref().and_then(demangle) {
                parts.push(whole);
                break;
            }
            parts.push(scope.name.unwrap_or_else(|| match scope.tag {
                Some(gimli::DW_TAG_namespace) => "(anonymous namespace)".to_owned(),
                _ if parts.last().is_some_and(|name| name.starts_with("operator()")) => {
                    "{lambda}".to_owned()
                }
                _ => "{unnamed type}".to_owned(),
            }));
            home = scope.home;
        }
        parts.reverse();
        Some(parts.join("::"))
    }

    fn parent(&mut self, unit: usize, entry: UnitOffset) -> Option<UnitOffset> {
        let scopes = self.scopes.entry(unit).or_insert_with(|| {
            let mut scopes = Vec::new();
            if let Some(unit) = self.units.get(unit) {
                // What precedes damage in a unit is still good.
                let _ = scan_scopes(unit, self.deadline, &mut scopes);
            }
            scopes
        });
        scopes[scopes.binary_search_by_key(&entry, |scope| scope.entry).ok()?].parent
    }
}

fn scan_scopes(unit: &Unit, deadline: &Deadline, scopes: &mut Vec<Scope>) -> gimli::Result<()> {
    let mut entries = unit.entries_raw(None)?;
    let mut open: Vec<(isize, UnitOffset)> = Vec::new();
    while !entries.is_empty() && !deadline.passed() {
        let (depth, entry) = (entries.next_depth(), entries.next_offset());
        let Some(abbreviation) = entries.read_abbreviation()? else {
            continue;
        };
        entries.skip_attributes(abbreviation.attributes())?;
        while open.pop_if(|(open_depth, _)| *open_depth >= depth).is_some() {}
        if matches!(
            abbreviation.tag(),
            gimli::DW_TAG_namespace
                | gimli::DW_TAG_class_type
                | gimli::DW_TAG_structure_type
                | gimli::DW_TAG_union_type
                | gimli::DW_TAG_subprogram
        ) {
            scopes.push(Scope { entry, parent: open.last().map(|&(_, parent)| parent) });
            open.push((depth, entry));
        }
    }
    Ok(())
}
