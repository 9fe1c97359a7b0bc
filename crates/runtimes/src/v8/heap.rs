//! Tagged values, and the objects that they point to.

use softstep_unwind::Memory;

use super::layout::{ARRAY_DATA, ARRAY_LENGTH, Layout, MAP_TYPE};
use crate::names::Names;
use crate::read::Fields;

const POINTER_TAG: u64 = 1;
const WEAK_TAG: u64 = 2;
/// Pointers are aligned, and V8 asks for no address above this.
const NOT_IN_POINTERS: u64 = !((1 << 48) - 8);

// The first halves of keys in the memos. Those of sites and lines are hashes or addresses.
pub const START_OF_CODE: u64 = 1;
pub const FAILED_SEARCHES: u64 = 2;
pub const OWNER_OF_CODE: u64 = 3;

/// An object whose type has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object {
    pub address: u64,
    pub kind: u16,
}

/// The value of a small integer.
#[inline]
pub fn small_integer(word: u64) -> Option<i64> {
    (word as u32 == 0).then_some(word as i64 >> 32)
}

/// The address in a strong or a weak pointer. It reads nothing, so most other words cost no check.
#[inline]
pub fn pointee(word: u64) -> Option<u64> {
    (word & NOT_IN_POINTERS & !WEAK_TAG == POINTER_TAG).then_some(word & !7)
}

/// The heap, as one thread sees it.
pub struct Heap<'a, M> {
    pub memory: &'a M,
    pub layout: &'a Layout,
    pub names: Names<'a>,
    /// The thread's id. A later worker may have the same objects at the same addresses, with other names.
    pub tid: u64,
}

impl<M: Memory> Heap<'_, M> {
    /// The object that a word points to. The collector leaves the new address of one that it has moved
    /// in place of the map, without a tag.
    #[inline]
    pub fn object(&self, word: u64) -> Option<Object> {
        let mut address = pointee(word)?;
        let mut map = self.memory.word(address)?;
        if map & NOT_IN_POINTERS == 0 {
            (address, map) = (map, self.memory.word(map)?);
        }
        Some(Object { address, kind: self.kind_in(map)? })
    }

    /// The type of the objects that have this map.
    #[inline]
    pub fn kind_in(&self, map: u64) -> Option<u16> {
        self.memory.part_at(pointee(map)?, MAP_TYPE).map(|part| part as u16)
    }

    /// The object in a field.
    #[inline]
    pub fn field(&self, holder: u64, offset: u64) -> Option<Object> {
        self.object(self.memory.at(holder, offset)?)
    }

    /// The address of the object in a field, if it is of this type.
    #[inline]
    pub fn typed_field(&self, holder: u64, offset: u64, kind: u16) -> Option<u64> {
        self.field(holder, offset).filter(|it| it.kind == kind).map(|it| it.address)
    }

    #[inline]
    pub fn integer(&self, holder: u64, offset: u64) -> Option<i64> {
        small_integer(self.memory.at(holder, offset)?)
    }

    /// The length of any kind of array.
    #[inline]
    pub fn length(&self, array: u64) -> Option<u64> {
        self.integer(array, ARRAY_LENGTH)?.try_into().ok()
    }

    #[inline]
    pub fn element(&self, array: u64, index: u64) -> Option<u64> {
        (index < self.length(array)?).then(|| self.memory.at(array, ARRAY_DATA + index * 8))?
    }

    /// The contents of the byte array in a field.
    pub fn bytes(&self, holder: u64, offset: u64) -> Option<impl Iterator<Item = u8>> {
        let array = self.field(holder, offset)?;
        self.layout.types.bytes.contains(&array.kind).then_some(())?;
        Some(self.memory.bytes(array.address + ARRAY_DATA, self.length(array.address)?))
    }
}
