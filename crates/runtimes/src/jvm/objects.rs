//! Java's objects: their classes, and their fields by name.

use core::ops::Range;

use softstep_unwind::Memory;

use super::layout::Field;
use super::machine::Machine;
use super::numbers::Numbers;
use super::thread::Reference;
use crate::read::Fields;

/// The class of the thread that every machine has among its first few.
const KNOWN_CLASS: &str = "java/lang/ref/Reference$ReferenceHandler";
const MAX_SUPERCLASSES: usize = 16;
const MAX_FIELD_BYTES: u64 = 1 << 14;

/// Where an object has its class.
#[derive(Clone, Copy)]
pub(super) enum Header {
    Compressed,
    Plain,
    /// In the top of the mark word, with `-XX:+UseCompactObjectHeaders`.
    Compact,
}

/// The things that are worked out once, and then remembered.
#[derive(Clone, Copy)]
pub(super) enum Memo {
    Header = 1,
    BlockerOffset,
    ThreadWithId,
    MonitorOwner,
    ThreadWithObject,
    FieldOffset,
    BootLoader,
    Containers,
    RootContainer,
    IsContinuationEntry,
    MovesConcurrently,
}

impl<M: Memory> Machine<'_, M> {
    pub(super) fn recall(
        &self,
        memo: Memo,
        about: u64,
        find: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        self.names.recall([memo as u64, about], find)
    }

    /// The thread that is being walked.
    pub(super) fn remembered_own_thread(&self) -> Option<u64> {
        self.find_thread(Memo::ThreadWithId, self.tid.into(), |thread| self.is_own(thread))
    }

    /// From outside, each thread that is looked at costs a read. So the last answer is tried first.
    pub(super) fn find_thread(
        &self,
        memo: Memo,
        about: u64,
        is_it: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        let key = [memo as u64, about];
        let search =
            || self.threads().find(|&it| is_it(it)).inspect(|&it| self.names.remember(key, it));
        self.names.recalled(key).filter(|&thread| is_it(thread)).or_else(search)
    }

    pub(super) fn header(&self) -> Option<Header> {
        const HEADERS: [Header; 3] = [Header::Compressed, Header::Plain, Header::Compact];
        let number = self.recall(Memo::Header, 0, || {
            let reference = self.reference()?;
            let objects =
                self.early_threads().map(|it| self.object_of(it, Field::ThreadObject, reference));
            let fits = |&header: &Header| {
                let mut names =
                    objects.iter().filter_map(|&object| self.class_name(object?, header));
                names.any(|name| self.is_like(name, KNOWN_CLASS, ""))
            };
            Some(HEADERS.iter().position(fits)? as u64 + 1)
        })?;
        HEADERS.get(number as usize - 1).copied()
    }

    /// Where the name of an object's class is.
    pub(super) fn class_name(&self, object: u64, header: Header) -> Option<Range<u64>> {
        self.text_of(self.get(self.class_of(object, header)?, Field::ClassName)?)
    }

    pub(super) fn class_of(&self, object: u64, header: Header) -> Option<u64> {
        const COMPACT_SHIFT: u32 = 42;
        let widen = |narrow: u64| {
            let shift = self.get(0, Field::ClassShift)? & 0x1f;
            Some(self.get(0, Field::ClassBase)?.wrapping_add(narrow << shift))
        };
        Some(match header {
            Header::Compressed => widen(self.memory.u32_at(object, 8)?.into())?,
            Header::Plain => self.memory.at(object, 8)?,
            Header::Compact => widen(self.memory.word(object)? >> COMPACT_SHIFT)?,
        })
    }

    fn text_of(&self, symbol: u64) -> Option<Range<u64>> {
        let start = symbol.checked_add(self.layout.place(Field::SymbolText)?)?;
        Some(start..start.checked_add(self.get(symbol, Field::SymbolLength)?)?)
    }

    pub(super) fn is_like(&self, name: Range<u64>, start: &str, end: &str) -> bool {
        let has = |at, text: &str| self.memory.bytes(at, text.len() as u64).eq(text.bytes());
        name.end - name.start >= start.len().max(end.len()) as u64
            && has(name.start, start)
            && has(name.end - end.len() as u64, end)
    }

    /// The offset of a field that a class declares or inherits. That of a static one is in the
    /// class's mirror. It needs version 21.
    pub(super) fn offset_of(&self, class: u64, name: &str) -> Option<u64> {
        let about = name.bytes().map(u64::from).fold(class, crate::memo::mix);
        self.recall(Memo::FieldOffset, about, || {
            let parent = |&class: &u64| self.get(class, Field::ClassParent).filter(|&it| it != 0);
            let mut classes = core::iter::successors(Some(class), parent).take(MAX_SUPERCLASSES);
            classes.find_map(|class| self.declared_offset(class, name))
        })
    }

    fn declared_offset(&self, class: u64, name: &str) -> Option<u64> {
        /// Each of these flags says that one more number follows.
        const OPTIONAL_PARTS: u32 = 0b10101;

        let (stream, pool) =
            (self.get(class, Field::ClassFields)?, self.get(class, Field::ClassPool)?);
        let mut numbers =
            Numbers::new(self.memory.bytes(stream.checked_add(4)?, MAX_FIELD_BYTES), true);
        let (declared, _injected) = (numbers.unsigned()?, numbers.unsigned()?);
        for _ in 0..declared {
            let [index, _signature, offset, _access, flags] = [(); 5].map(|()| numbers.unsigned());
            (0..(flags? & OPTIONAL_PARTS).count_ones()).for_each(|_| _ = numbers.unsigned());
            if self.is_named(self.constant(pool, index?.into())?, name) {
                return offset.map(u64::from);
            }
        }
        None
    }

    /// Whether a symbol has this text.
    pub(super) fn is_named(&self, symbol: u64, name: &str) -> bool {
        self.text_of(symbol)
            .is_some_and(|it| it.end - it.start == name.len() as u64 && self.is_like(it, name, ""))
    }

    /// The address of one of an object's fields.
    pub(super) fn place_of(&self, object: u64, name: &str) -> Option<u64> {
        object.checked_add(self.offset_of(self.class_of(object, self.header()?)?, name)?)
    }

    /// The object that a field refers to, as `memory` has it.
    pub(super) fn referent(&self, memory: &impl Memory, object: u64, name: &str) -> Option<u64> {
        let place = self.place_of(object, name)?;
        // The word is read twice, so that a reader of changing memory notes it.
        memory.word(place & !7)?;
        self.follow(place, self.reference()?).filter(|&target| target != 0)
    }

    /// The objects in an array, with none for a null.
    pub(super) fn elements(&self, array: u64) -> Option<impl Iterator<Item = Option<u64>>> {
        const MAX_LENGTH: u32 = 1 << 24;
        let (header, reference) = (self.header()?, self.reference()?);
        let length_offset = match header {
            Header::Compact => 8,
            Header::Compressed => 12,
            Header::Plain => 16,
        };
        let length = self.memory.u32_at(array, length_offset).filter(|&it| it <= MAX_LENGTH)?;
        let first = array.checked_add(
            self.get(self.class_of(array, header)?, Field::ClassLayout)? >> 16 & 0xff,
        )?;
        let size = if reference == Reference::Compressed { 4 } else { 8 };
        let element =
            move |index| self.follow(first + size * index, reference).filter(|&it| it != 0);
        Some((0..u64::from(length)).map(element))
    }
}
