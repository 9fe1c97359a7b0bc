//! What the machine knows about a thread: where it left Java code, and its full name.

use softstep_unwind::Memory;

use super::layout::Field;
use super::machine::{At, Machine};
use crate::memo::mix;
use crate::read::Fields;
use crate::runtime::MAX_THREAD_NAME_BYTES;

const MAX_THREADS: u64 = 1 << 16;
/// Every machine has a thread of this name among its first few.
const KNOWN_NAME: &str = "Reference Handler";

/// How one object refers to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reference {
    Compressed,
    Plain,
    /// As in generational ZGC.
    Coloured,
}

/// The way from a thread's object to the bytes of its name. The tables do not describe Java's own
/// classes, so it is found by looking for a name that is known.
#[derive(Clone, Copy)]
struct Way {
    reference: Reference,
    name: u64,
    array: u64,
    bytes: u64,
}

impl<M: Memory> Machine<'_, M> {
    /// The newest comes first. Old versions link them, and later ones have an array.
    pub(super) fn threads(&self) -> impl Iterator<Item = u64> {
        let array = self.get(0, Field::Threads).and_then(|list| {
            self.get(list, Field::ThreadsArray).zip(self.get(list, Field::ThreadsLength))
        });
        let (start, length) = array.unwrap_or_default();
        let listed = (0..length.min(MAX_THREADS)).rev();
        let newest = self.get(0, Field::NewestThread).filter(|_| array.is_none());
        let linked = core::iter::successors(newest, |&thread| self.get(thread, Field::ThreadNext));
        listed
            .filter_map(move |index| self.memory.at(start, index * 8))
            .chain(linked.take_while(|&thread| thread != 0).take(MAX_THREADS as usize))
    }

    fn own_thread(&self) -> Option<u64> {
        self.threads().find(|&thread| self.is_own(thread))
    }

    pub(super) fn is_own(&self, thread: u64) -> bool {
        self.layout.tid_of(self.memory, thread) == Some(self.tid)
    }

    /// The last Java frame of a thread that is in native code.
    pub(super) fn anchor(&self) -> Option<At> {
        let anchor = self.own_thread()?.checked_add(self.layout.place(Field::ThreadAnchor)?)?;
        let sp = self.get(anchor, Field::AnchorSp)?;
        let pc = self
            .get(anchor, Field::AnchorPc)
            .filter(|&pc| pc != 0)
            .or_else(|| self.memory.word(sp.checked_sub(8)?))?;
        Some(At { pc, sp, fp: self.get(anchor, Field::AnchorFp)? })
    }

    pub(super) fn follow(&self, address: u64, reference: Reference) -> Option<u64> {
        let target = match reference {
            Reference::Compressed => {
                let narrow =
                    u64::from(self.memory.u32_at(address, 0).filter(|&narrow| narrow != 0)?);
                self.get(0, Field::ReferenceBase)?
                    .wrapping_add(narrow << (self.get(0, Field::ReferenceShift)? & 7))
            }
            Reference::Plain => self.memory.word(address)?,
            // Which of four bits is set says how far the address is shifted.
            Reference::Coloured => self
                .memory
                .word(address)
                .and_then(|word| word.checked_shr(13 + (word >> 12 & 0xf).trailing_zeros()))?,
        };
        (target % 8 == 0 && target < 1 << 56).then_some(target)
    }

    /// The object that a thread or a monitor holds in a field.
    pub(super) fn object_of(&self, owner: u64, field: Field, reference: Reference) -> Option<u64> {
        let root = if reference == Reference::Coloured { reference } else { Reference::Plain };
        let held = self.get(owner, field)?;
        // From JDK 16 on each holds a handle, and not the object itself.
        if self.layout.version(self.memory)? >= 16 { self.follow(held, root) } else { Some(held) }
    }

    fn string(&self, thread: u64, reference: Reference, offset: u64) -> Option<u64> {
        let object = self.object_of(thread, Field::ThreadObject, reference)?;
        self.follow(object.checked_add(offset)?, reference)
    }

    /// A string's UTF-16 code units. It is stored so, or in Latin-1.
    fn code_units(&self, string: u64, way: Way) -> Option<impl Iterator<Item = u16>> {
        let array = self.follow(string + way.array, way.reference)?;
        // Where the class pointer is not compressed, old versions pad the length.
        let header = if way.bytes == 24 { 16 } else { way.bytes - 4 };
        let length = u64::from(self.memory.u32_at(array, header)?);
        // A string's encoding follows its hash, which before JDK 15 follows the array.
        let is_wide_after = |hash| {
            self.memory.u8_at(string, hash + 4).filter(|&coder| coder <= 1).map(|coder| coder == 1)
        };
        let reference_bytes = if way.reference == Reference::Compressed { 4 } else { 8 };
        let (is_wide, length) = match self.layout.version(self.memory)? {
            ..=8 => (true, 2 * length),
            9..15 => (is_wide_after(way.array + reference_bytes)?, length),
            _ => (is_wide_after(header)?, length),
        };
        let mut bytes = self.memory.bytes(array + way.bytes, length);
        Some(core::iter::from_fn(move || {
            Some(u16::from_le_bytes([bytes.next()?, if is_wide { bytes.next()? } else { 0 }]))
        }))
    }

    /// Those that may be the one with the known name. It is the oldest once the main thread has ended.
    pub(super) fn early_threads(&self) -> [u64; 3] {
        self.threads().fold([0; 3], |[first, second, _], older| [older, first, second])
    }

    fn find_way(&self) -> Option<Way> {
        let kinds = [(Reference::Compressed, 4), (Reference::Plain, 8), (Reference::Coloured, 8)];
        self.early_threads().into_iter().find_map(|thread| {
            kinds.into_iter().find_map(|(reference, step)| {
                (8..160).step_by(step).find_map(|name| {
                    let string = self
                        .string(thread, reference, name)
                        .filter(|&string| self.memory.word(string).is_some())?;
                    let ways = (8..=24).step_by(step).flat_map(|array| {
                        [12, 16, 20, 24].map(|bytes| Way { reference, name, array, bytes })
                    });
                    ways.into_iter().find(|&way| {
                        self.code_units(string, way)
                            .is_some_and(|text| text.eq(KNOWN_NAME.encode_utf16()))
                    })
                })
            })
        })
    }

    fn way(&self) -> Option<Way> {
        let key = mix(self.names.salt, KNOWN_NAME.len() as u64);
        let packed = self.names.memos.functions.get(key).or_else(|| {
            let Way { reference, name, array, bytes } = self.find_way()?;
            Some(u64::from_le_bytes([
                reference as u8,
                name as u8,
                array as u8,
                bytes as u8,
                0,
                0,
                0,
                0,
            ]))
            .inspect(|&packed| self.names.memos.functions.put(key, packed))
        })?;
        let [kind, name, array, bytes, ..] = packed.to_le_bytes().map(u64::from);
        let reference =
            *[Reference::Compressed, Reference::Plain, Reference::Coloured].get(kind as usize)?;
        Some(Way { reference, name, array, bytes })
    }

    /// How this machine's objects refer to each other.
    pub(super) fn reference(&self) -> Option<Reference> {
        self.way().map(|way| way.reference)
    }

    /// The thread's name in Java, of which the kernel has 15 bytes at most. `None` unless it is
    /// printable: the collector may be moving it, and that is how nonsense is told.
    pub fn thread_name<'a>(&self, buffer: &'a mut [u8; MAX_THREAD_NAME_BYTES]) -> Option<&'a [u8]> {
        let thread = self.object_of(self.own_thread()?, Field::ThreadObject, self.reference()?)?;
        self.name_of_object(thread, buffer)
    }

    /// The same for a `java.lang.Thread`, which may be a virtual one.
    pub(super) fn name_of_object<'a>(
        &self,
        thread: u64,
        buffer: &'a mut [u8; MAX_THREAD_NAME_BYTES],
    ) -> Option<&'a [u8]> {
        let way = self.way()?;
        let units =
            self.code_units(self.follow(thread.checked_add(way.name)?, way.reference)?, way)?;
        let mut length = 0;
        for character in char::decode_utf16(units) {
            let character = character.ok().filter(|character| !character.is_control())?;
            let Some(place) = buffer.get_mut(length..length + character.len_utf8()) else { break };
            length += character.encode_utf8(place).len();
        }
        Some(&buffer[..length]).filter(|name| !name.is_empty())
    }
}
