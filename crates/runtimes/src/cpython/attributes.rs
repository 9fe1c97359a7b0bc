//! Reads dictionaries, and the attributes of an instance of a class.

use core::ops::Range;
use softstep_unwind::Memory;

use super::layout::{Attributes, Layout};
use super::text::Text;
use crate::read::Fields;

/// An attribute that was set later than so many others is not found.
const MAX_ENTRIES: u64 = 256;

/// In a type, and in a dictionary, after the header that every object has.
const BASIC_SIZE: u64 = 16;
const FLAGS: u64 = 152;
const MEMBERS: u64 = 224;
const DICTIONARY_OFFSET: u64 = 272;
const KEYS: u64 = 16;
const VALUES: u64 = 24;

const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICTIONARY: u64 = 1 << 4;

/// A dictionary's keys, and its array of values; 0 where each value is beside its key.
struct Table {
    keys: u64,
    values: u64,
}

/// A dictionary's entries, in the order in which they were added. One that was deleted is null.
pub(super) struct Entries {
    pub first_key: u64,
    pub count: u64,
    size: u64,
    values: u64,
}

impl Entries {
    pub fn place_of_value(&self, index: u64) -> u64 {
        match self.values {
            0 => self.first_key.wrapping_add(index * self.size + 8),
            values => values.wrapping_add(8 * index),
        }
    }
}

impl Layout {
    /// The size of the header that every object has, which ends with its type.
    pub(super) fn header(&self) -> u64 {
        self.object_type + 8
    }

    /// The object that is this attribute of an instance.
    pub(super) fn attribute(&self, memory: &impl Memory, object: u64, name: &str) -> Option<u64> {
        memory.word(self.place_of_attribute(memory, object, name)?)
    }

    /// The address of the pointer to it.
    pub(super) fn place_of_attribute(
        &self,
        memory: &impl Memory,
        object: u64,
        name: &str,
    ) -> Option<u64> {
        let entries = self.table_of(memory, object).and_then(|table| self.entries(memory, table));
        let found = entries.and_then(|entries| self.find(memory, &entries, name, 0..MAX_ENTRIES));
        found.or_else(|| self.place_of_slot(memory, object, name))
    }

    /// The same for a name in the `__slots__` of the instance's own class.
    fn place_of_slot(&self, memory: &impl Memory, object: u64, name: &str) -> Option<u64> {
        const MEMBER_BYTES: u64 = 40;
        let members = memory.at(memory.at(object, self.object_type)?, self.header() + MEMBERS)?;
        let offsets = (0..MAX_ENTRIES).map(|index| index * MEMBER_BYTES);
        let mut names =
            offsets.map_while(|at| Some((at, memory.at(members, at).filter(|&it| it != 0)?)));
        let is_it = |text| memory.bytes(text, name.len() as u64 + 1).eq(name.bytes().chain([0]));
        object.checked_add(memory.at(members, names.find(|&(_, text)| is_it(text))?.0 + 16)?)
    }

    /// The size of an instance, without any items.
    pub(super) fn size_of(&self, memory: &impl Memory, object: u64) -> Option<u64> {
        memory.at(memory.at(object, self.object_type)?, self.header() + BASIC_SIZE)
    }

    pub(super) fn entries_of_dictionary(
        &self,
        memory: &impl Memory,
        dictionary: u64,
    ) -> Option<Entries> {
        self.entries(memory, self.table_of_dictionary(memory, dictionary)?)
    }

    /// The address of the pointer to the value that has this key, among the entries with these indices.
    pub(super) fn find(
        &self,
        memory: &impl Memory,
        entries: &Entries,
        key: &str,
        indices: Range<u64>,
    ) -> Option<u64> {
        let index = (indices.start..indices.end.min(entries.count)).find(|index| {
            let found = memory.at(entries.first_key, index * entries.size);
            found.and_then(|it| Text::read(memory, self, it)).is_some_and(|it| it.is(memory, key))
        })?;
        Some(entries.place_of_value(index))
    }

    fn entries(&self, memory: &impl Memory, Table { keys, values }: Table) -> Option<Entries> {
        // Unless all keys are strings, an entry has a hash before its key and its value.
        let (count, index_bytes, entries, has_hashes) = match self.attributes {
            Attributes::InDictionary => {
                let slots = memory.at(keys, 8).filter(|&slots| slots <= 0xffff)?;
                (memory.at(keys, 32)?, if slots <= 0xff { slots } else { 2 * slots }, 40, true)
            }
            _ => {
                let index_bytes = 1u64.checked_shl(memory.u8_at(keys, 9)?.into())?;
                (memory.at(keys, 24)?, index_bytes, 32, memory.u8_at(keys, 10)? == 0)
            }
        };
        let (key, size) = if has_hashes { (8, 24) } else { (0, 16) };
        let first_key = keys.checked_add(entries + key)?.checked_add(index_bytes)?;
        Some(Entries { first_key, count: count.min(index_bytes), size, values })
    }

    fn table_of_dictionary(&self, memory: &impl Memory, dictionary: u64) -> Option<Table> {
        let values = memory.at(dictionary, self.header() + VALUES)?;
        let values = if values == 0 { 0 } else { values.checked_add(self.first_value())? };
        Some(Table { keys: memory.at(dictionary, self.header() + KEYS)?, values })
    }

    /// From 3.13 an array of values starts with a word about itself.
    fn first_value(&self) -> u64 {
        if let Attributes::Inline = self.attributes { 8 } else { 0 }
    }

    fn table_of(&self, memory: &impl Memory, object: u64) -> Option<Table> {
        let (class, header) = (memory.at(object, self.object_type)?, self.header());
        let flags = memory.at(class, header + FLAGS)?;
        let before = |bytes| memory.word(object.checked_sub(bytes)?);
        let shared = |values| Some(Table { keys: memory.at(class, self.shared_keys)?, values });

        let dictionary = match self.attributes {
            _ if flags & HAS_MANAGED_DICTIONARY == 0 => {
                memory.at(object, memory.at(class, header + DICTIONARY_OFFSET)?)?
            }
            Attributes::InDictionary => return None,
            Attributes::BehindPointer => match before(32)? {
                0 => before(24)?,
                values => return shared(values),
            },
            Attributes::BehindTaggedPointer => match before(24)? {
                word if word & 1 == 1 => return shared(word.checked_add(1)?),
                dictionary => dictionary,
            },
            // Without a GIL the header is larger, and holds what the collector otherwise keeps before it.
            Attributes::Inline => match before(if header > 16 { 8 } else { 24 })? {
                0 if flags & HAS_INLINE_VALUES != 0 => {
                    let end = object.checked_add(memory.at(class, header + BASIC_SIZE)?)?;
                    return shared(end.checked_add(self.first_value())?);
                }
                dictionary => dictionary,
            },
        };
        self.table_of_dictionary(memory, dictionary)
    }
}
