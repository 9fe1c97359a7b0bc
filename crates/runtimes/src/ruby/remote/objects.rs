//! Strings, arrays, symbols and the names of classes.

use core::ops::Range;

use softstep_arch::page;
use softstep_unwind::Memory;

use super::Machine;
use crate::read::Fields;
use crate::ruby::layout::{ARRAY, CLASS, INCLUDED_MODULE, STRING, TYPE_MASK, internal_kind};

/// A longer name is cut.
const MAX_STRING_BYTES: u64 = 1024;
/// The table of symbols is an array of arrays, each with the name and the symbol of so many ids.
const IDS_IN_CHUNK: u64 = 512;
/// An id below this is an operator's, and is its own index. The others have four bits of flags.
const FIRST_FLAGGED_ID: u64 = 1024;
const MAX_CLASS_VARIABLES: u64 = 1024;
const MAX_ANCESTORS: usize = 256;

/// Whether a word is aligned, and is none of the small constants.
pub fn is_pointer(word: u64) -> bool {
    word.is_multiple_of(8) && word >= page::MIN_BYTES as u64
}

pub fn flags_of(memory: &impl Memory, object: u64) -> Option<u64> {
    memory.word(Some(object).filter(|&it| is_pointer(it))?)
}

pub fn type_of(memory: &impl Memory, object: u64) -> Option<u64> {
    Some(flags_of(memory, object)? & TYPE_MASK)
}

pub fn kind_of(memory: &impl Memory, object: u64) -> Option<u64> {
    internal_kind(flags_of(memory, object)?)
}

pub fn bytes(memory: &impl Memory, text: Range<u64>) -> impl Iterator<Item = u8> {
    memory.bytes(text.start, text.end - text.start)
}

impl Machine {
    /// Where the bytes of a string are, or `None` for any other object.
    pub(super) fn string(&self, memory: &impl Memory, object: u64) -> Option<Range<u64>> {
        const NOT_EMBEDDED: u64 = 1 << 13;
        let flags = flags_of(memory, object).filter(|flags| flags & TYPE_MASK == STRING)?;
        let (start, length) = match flags & NOT_EMBEDDED {
            0 if self.version < [3, 2] => (object + 16, flags >> 14 & 0x1f),
            0 => (object + 24, memory.at(object, 16)?),
            _ => (memory.at(object, 24)?, memory.at(object, 16)?),
        };
        Some(start..start.checked_add(length.min(MAX_STRING_BYTES))?)
    }

    pub(super) fn element(&self, memory: &impl Memory, array: u64, index: u64) -> Option<u64> {
        const EMBEDDED: u64 = 1 << 13;
        let flags = flags_of(memory, array).filter(|flags| flags & TYPE_MASK == ARRAY)?;
        let (start, length) = match flags & EMBEDDED {
            0 => (memory.at(array, 32)?, memory.at(array, 16)?),
            _ => (array + 16, flags >> 15 & if self.version < [3, 2] { 3 } else { 0x7f }),
        };
        memory.at(start, Some(index).filter(|&index| index < length)? * 8)
    }

    fn name_in(&self, memory: &impl Memory, table: u64, id: u64) -> Option<Range<u64>> {
        let index = if id < FIRST_FLAGGED_ID { id } else { id >> 4 };
        let chunk = self.element(memory, table, index / IDS_IN_CHUNK)?;
        self.string(memory, self.element(memory, chunk, index % IDS_IN_CHUNK * 2)?)
    }

    /// An operator of one character has that character as its id.
    pub(super) fn is_table_of_symbols(&self, memory: &impl Memory, object: u64) -> bool {
        b"!+".iter().all(|&operator| {
            let name = self.name_in(memory, object, operator.into());
            name.is_some_and(|name| bytes(memory, name).eq([operator]))
        })
    }

    pub(super) fn name_of_id(&self, memory: &impl Memory, id: u64) -> Option<Range<u64>> {
        self.name_in(memory, memory.word(self.symbols?)?, id)
    }

    /// One of the variables in which, up to 3.2, a class keeps facts about itself.
    fn hidden_variable(&self, memory: &impl Memory, class: u64, name: &str) -> Option<u64> {
        let is_it =
            |id| self.name_of_id(memory, id).is_some_and(|it| bytes(memory, it).eq(name.bytes()));
        if self.version < [3, 2] {
            // A hash table's entries are each a hash, a key and a value.
            let table = memory.at(memory.at(class, 24)?, 8)?;
            let (count, first) = (memory.at(table, 40)?, memory.at(table, 48)?);
            let mut entries =
                (0..count.min(MAX_CLASS_VARIABLES)).map(|index| first.wrapping_add(24 * index));
            let is_wanted = |&at: &u64| {
                memory.word(at) != Some(u64::MAX) && memory.at(at, 8).is_some_and(is_it)
            };
            return memory.at(entries.find(is_wanted)?, 16);
        }
        // Each shape adds one variable to its parent's.
        let shapes = self.shapes(memory)?;
        let at = |id: u64| shapes.wrapping_add(32 * id);
        let parent = |&shape: &u64| {
            memory.u32_at(shape, 28).filter(|_| shape != shapes).map(|id| at(id.into()))
        };
        let lineage = core::iter::successors(Some(at(memory.word(class)? >> 32)), parent);
        let mut lineage = lineage.take(MAX_CLASS_VARIABLES as usize);
        let shape = lineage.find(|&shape| memory.at(shape, 8).is_some_and(is_it))?;
        memory.at(memory.at(class, 32)?, 8 * u64::from(memory.u32_at(shape, 16)?.checked_sub(1)?))
    }

    /// In 3.2 the machine points to its list of shapes, and next to the first of them, which has no name.
    fn shapes(&self, memory: &impl Memory) -> Option<u64> {
        const MACHINE_BYTES: u64 = 2048;
        (0..MACHINE_BYTES).step_by(8).find_map(|offset| {
            let list = memory.at(self.address, offset).filter(|&it| is_pointer(it))?;
            let is_apart = list.wrapping_sub(self.address) > MACHINE_BYTES;
            (is_apart && memory.at(self.address, offset + 8)? == list && memory.at(list, 8)? == 0)
                .then_some(list)
        })
    }

    pub(super) fn name_of_class(&self, memory: &impl Memory, class: u64) -> Option<Range<u64>> {
        let path = match self.version < [3, 3] {
            true => ["__classpath__", "__tmp_classpath__"]
                .into_iter()
                .find_map(|name| self.hidden_variable(memory, class, name)),
            false => memory.at(class, 152),
        };
        self.string(memory, path?)
    }

    fn is_singleton(&self, flags: u64) -> bool {
        flags & TYPE_MASK == CLASS
            && flags & if self.version < [3, 4] { 1 << 12 } else { 1 << 13 } != 0
    }

    /// The one object of a singleton class, or `None` for any other class.
    pub(super) fn attached_object(&self, memory: &impl Memory, class: u64) -> Option<u64> {
        flags_of(memory, class).filter(|&flags| self.is_singleton(flags))?;
        match self.version {
            [3, 1 | 2] => self.hidden_variable(memory, class, "__attached__"),
            [3, _] => memory.at(class, 128),
            _ => memory.at(class, 136),
        }
    }

    /// The nearest of a singleton class's ancestors that is an ordinary class.
    pub(super) fn ordinary_class(&self, memory: &impl Memory, class: u64) -> Option<u64> {
        let parent = |&class: &u64| memory.at(class, if self.version < [4, 0] { 16 } else { 32 });
        let is_ordinary = |flags| flags & TYPE_MASK != INCLUDED_MODULE && !self.is_singleton(flags);
        let mut ancestors = core::iter::successors(Some(class), parent).take(MAX_ANCESTORS);
        ancestors.find(|&class| flags_of(memory, class).is_some_and(is_ordinary))
    }
}
