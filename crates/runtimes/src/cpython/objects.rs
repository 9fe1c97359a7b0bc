//! The kinds of object that tasks are made of, each known by the name of its type.

use softstep_spool::{Frame, TaskWriter};
use softstep_unwind::Memory;

use super::interpreter::CPython;
use super::layout::Layout;
use super::text::Text;
use crate::names::Names;
use crate::read::Fields;
use crate::tasks::TaskView;

/// From 3.14 the low bits of a frame's reference to an object are a tag.
pub(super) const TAG_BITS: u64 = 3;

/// In a type, after the header that every object has.
const TYPE_NAME: u64 = 8;
const TYPE_BASE: u64 = 240;
const MAX_BASES: usize = 8;
const MAX_NAME_BYTES: usize = 32;

/// An interpreter's objects, for the length of one reading.
#[derive(Clone, Copy)]
pub(crate) struct Objects<'a> {
    pub(super) python: &'a CPython,
    /// See [`TaskView::changing`].
    pub changing: &'a dyn Memory,
    pub memory: &'a dyn Memory,
    pub names: &'a Names<'a>,
}

/// The start of a type's name.
pub(crate) struct TypeName([u8; MAX_NAME_BYTES]);

impl TypeName {
    pub fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl<'a> Objects<'a> {
    pub fn new(python: &'a CPython, view: &TaskView<'a>, names: &'a Names<'a>) -> Self {
        Self { python, changing: view.changing, memory: view.memory, names }
    }

    pub(super) fn layout(&self) -> &'a Layout {
        &self.python.layout
    }

    /// The same, for a part of a reading whose changes do not call for another.
    pub fn unwatched(self) -> Self {
        Self { changing: self.memory, ..self }
    }

    /// The word at an offset from the end of an object's header, unless it is 0.
    pub fn field(&self, object: u64, offset: u64) -> Option<u64> {
        self.memory.at(object, self.layout().header() + offset).filter(|&word| word != 0)
    }

    /// The same for one that changes, which may be 0.
    pub fn changing_field(&self, object: u64, offset: u64) -> Option<u64> {
        self.changing.at(object, self.layout().header() + offset)
    }

    fn name_of(&self, class: u64) -> TypeName {
        let (mut name, text) = ([0; MAX_NAME_BYTES], self.field(class, TYPE_NAME).unwrap_or(0));
        let bytes = self.memory.bytes(text, MAX_NAME_BYTES as u64).take_while(|&byte| byte != 0);
        name.iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
        TypeName(name)
    }

    fn type_of(&self, object: u64) -> Option<u64> {
        (object != 0 && object.is_multiple_of(8))
            .then(|| self.memory.at(object, self.layout().object_type))?
    }

    /// It is empty for what is no object.
    pub fn type_name(&self, object: u64) -> TypeName {
        self.type_of(object).map_or(TypeName([0; _]), |class| self.name_of(class))
    }

    pub fn is_instance(&self, object: u64, name: &[u8]) -> bool {
        let classes = core::iter::successors(self.type_of(object), |&it| self.field(it, TYPE_BASE));
        classes.take(MAX_BASES).any(|class| self.name_of(class).bytes() == name)
    }

    /// The first items of a tuple.
    pub(super) fn tuple(&self, tuple: u64, most: u64) -> impl Iterator<Item = u64> {
        let (length, first) = (self.field(tuple, 0).unwrap_or(0), self.layout().tasks.tuple_items);
        (0..length.min(most)).filter_map(move |index| self.field(tuple, first + 8 * index))
    }

    /// The first items of a list.
    pub(super) fn list(&self, list: u64, most: u64) -> impl Iterator<Item = u64> {
        let (length, items) = (self.changing_field(list, 0), self.field(list, 8).unwrap_or(0));
        (0..length.unwrap_or(0).min(most)).filter_map(move |index| self.memory.at(items, 8 * index))
    }

    /// A frame's first local variables, and past those its stack of values. Any may be no object.
    pub(super) fn locals(&self, frame: u64, count: u64) -> impl Iterator<Item = u64> {
        let offsets = (0..count).map(|index| self.layout().locals + 8 * index);
        offsets.map_while(move |offset| Some(self.changing.at(frame, offset)? & !TAG_BITS))
    }

    /// Whether the name and the file of a frame's function end with these.
    pub fn runs(&self, frame: u64, name: &str, file: &str) -> bool {
        let (layout, memory) = (self.layout(), &self.memory);
        let ends_with = |offset, end| {
            let text = memory.at(self.python.code_of(memory, frame)?, offset)?;
            Some(Text::read(memory, layout, text)?.ends_with(memory, end))
        };
        ends_with(layout.name, name) == Some(true) && ends_with(layout.file, file) == Some(true)
    }

    /// A frame's function and line. The inner `None` is for one that the interpreter never shows.
    pub fn describe(&self, frame: u64) -> Option<Option<Frame>> {
        self.changing.at(frame, self.layout().code)?;
        self.changing.u32_at(frame, self.layout().position)?;
        self.python.function_and_line(&self.memory, frame, self.names).ok()
    }

    pub fn write_frame(&self, frame: u64, out: &mut TaskWriter) -> Option<()> {
        self.describe(frame).map(|found| found.into_iter().for_each(|it| out.frame(it)))
    }

    /// A hash of which frame it is.
    pub fn identify(&self, frame: u64) -> Option<u64> {
        Some(crate::memo::mix(frame, self.python.code_of(&self.memory, frame)?))
    }

    /// Whether a coroutine's or a greenlet's frames are objects of their own, as they are up to 3.10.
    pub fn has_frame_objects(&self) -> bool {
        !matches!(self.layout().tasks.coroutine, super::layout::Coroutine::Inline { .. })
    }

    /// A frame and its callers, innermost first. `memory` holds them. `None` ends a broken chain.
    pub fn callers(&self, memory: &dyn Memory, first: u64) -> impl Iterator<Item = Option<u64>> {
        let layout = self.layout();
        let caller = move |&frame: &Option<u64>| {
            Some((&memory).at(frame?, layout.caller)).filter(|&it| it != Some(0))
        };
        core::iter::successors(Some(Some(first)), caller)
            .take(super::groups::MAX_FRAMES as usize)
            .filter(move |frame| frame.and_then(|it| layout.is_dummy(&memory, it)) != Some(true))
    }
}
