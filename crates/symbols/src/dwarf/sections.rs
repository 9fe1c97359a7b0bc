//! Reading the DWARF sections that naming needs, and no others.

use std::convert::Infallible;
use std::thread;

use gimli::{DwarfPackage, DwoId, LittleEndian, SectionId};

use super::{Dwarf, Slice};
use crate::elf::Elf;

/// The largest comes first.
const NEEDED: [SectionId; 11] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub(super) struct Sections(Vec<(SectionId, Vec<u8>)>);

impl Sections {
    pub fn read(elf: &Elf) -> Self {
        let read = |id: &SectionId| (*id, elf.read_named(id.name()));
        let [largest, others @ ..] = &NEEDED;
        let read_others = || others.iter().map(read).collect::<Vec<_>>();
        // Decompression is most of the cost of a short recording, so it gets a second core.
        thread::scope(|scope| {
            let helper = thread::Builder::new().spawn_scoped(scope, read_others);
            let largest = read(largest);
            let helped = helper.ok().and_then(|helper| helper.join().ok());
            let mut sections = helped.unwrap_or_else(read_others);
            sections.push(largest);
            Self(sections)
        })
    }

    /// The sections of a `.dwo` or `.dwp` file.
    pub fn read_split(elf: &Elf) -> Self {
        Self(NEEDED.iter().filter_map(|id| Some((*id, elf.read_named(id.dwo_name()?)))).collect())
    }

    pub fn dwarf(&self) -> Dwarf<'_> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(self.get(id)));
        dwarf
    }

    /// One unit of a `.dwp` package.
    pub fn packed_unit<'a>(&'a self, id: DwoId, parent: &Dwarf<'a>) -> Option<Dwarf<'a>> {
        // The index gives each unit a share of sections that were left unread.
        let load = |id| Ok::<_, gimli::Error>(self.get(id));
        let package = DwarfPackage::load(load, Slice::new(&[], LittleEndian)).ok()?;
        let shares = package.cu_index.sections(package.cu_index.find(id.0)?).ok()?;
        let needed = shares.filter(|share| NEEDED.contains(&share.section.section_id()));
        let shares: Vec<_> = needed.collect();
        let mut dwarf = Dwarf::load(|id| {
            let whole = self.get(id).slice();
            let part = match shares.iter().find(|share| share.section.section_id() == id) {
                Some(share) => whole
                    .get(share.offset as usize..)
                    .and_then(|rest| rest.get(..share.size as usize)),
                None => Some(whole),
            };
            part.map(|part| Slice::new(part, LittleEndian)).ok_or(())
        })
        .ok()?;
        dwarf.make_dwo(parent);
        Some(dwarf)
    }

    fn get(&self, id: SectionId) -> Slice<'_> {
        let section = self.0.iter().find(|(known, _)| *known == id);
        Slice::new(section.map_or(&[], |(_, bytes)| bytes), LittleEndian)
    }
}
