//! Reads an attribute of an instance of a class.

use softstep_unwind::Memory;

use super::layout::{Attributes, Layout};
use super::text::Text;
use crate::read::Fields;

/// An attribute that was set later than so many others is not found.
const MAX_ENTRIES: u64 = 256;

/// In a type, and in a dictionary, after the header that every object has.
const BASIC_SIZE: u64 = 16;
const FLAGS: u64 = 152;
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

impl Layout {
    /// The size of the header that every object has, which ends with its type.
    fn header(&self) -> u64 {
        self.object_type + 8
    }

    /// The object that is this attribute of an instance.
    pub(super) fn attribute(&self, memory: &impl Memory, object: u64, name: &str) -> Option<u64> {
        let Table { keys, values } = self.table_of(memory, object)?;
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
        let entries = keys.checked_add(entries + key)?.checked_add(index_bytes)?;
        let index = (0..count.min(MAX_ENTRIES)).find(|index| {
            let key =
                memory.at(entries, index * size).and_then(|key| Text::read(memory, self, key));
            key.is_some_and(|key| key.is(memory, name))
        })?;
        match values {
            0 => memory.at(entries, index * size + 8),
            _ => memory.at(values, 8 * index),
        }
    }

    fn table_of(&self, memory: &impl Memory, object: u64) -> Option<Table> {
        let (class, header) = (memory.at(object, self.object_type)?, self.header());
        let flags = memory.at(class, header + FLAGS)?;
        let before = |bytes| memory.word(object.checked_sub(bytes)?);
        let shared = |values| Some(Table { keys: memory.at(class, self.shared_keys)?, values });
        // From 3.13 an array of values starts with a word about itself.
        let first_value = if let Attributes::Inline = self.attributes { 8 } else { 0 };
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
                    return shared(end.checked_add(first_value)?);
                }
                dictionary => dictionary,
            },
        };
        let values = memory.at(dictionary, header + VALUES)?;
        let values = if values == 0 { 0 } else { values.checked_add(first_value)? };
        Some(Table { keys: memory.at(dictionary, header + KEYS)?, values })
    }
}
