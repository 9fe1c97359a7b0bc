//! Gives methods and blocks their ids, under the names that the agent's helper gives them.

use core::ops::Range;

use softstep_unwind::Memory;

use super::Machine;
use super::objects::{bytes, kind_of, type_of};
use crate::memo::mix;
use crate::names::Names;
use crate::read::Fields;
use crate::ruby::layout::{CLASS, CODE, INCLUDED_MODULE, MODULE};

/// In the body of an instruction sequence.
const PATH_OFFSET: u64 = 64;
const LABEL_OFFSET: u64 = 80;
const FIRST_LINE_OFFSET: u64 = 88;
/// In a method's definition.
const ID_OFFSET: u64 = 32;

/// What a frame runs.
#[derive(Clone, Copy)]
pub enum Code {
    /// By the address of its body.
    Ruby(u64),
    /// By that of its definition.
    Native(u64),
}

/// The body of an instruction sequence, or `None` for any other object.
pub fn body_of(memory: &impl Memory, code: u64) -> Option<u64> {
    kind_of(memory, code).filter(|&kind| kind == CODE)?;
    memory.at(code, 16).filter(|&body| body != 0)
}

struct Text<'a, M> {
    memory: &'a M,
    buffer: [u8; 4096],
    length: usize,
}

impl<M: Memory> Text<'_, M> {
    /// Adds a string of the program's, or where there is none, these words.
    fn add(&mut self, string: Option<Range<u64>>, otherwise: &str) {
        let otherwise = if string.is_some() { "" } else { otherwise };
        let added = bytes(self.memory, string.unwrap_or_default()).chain(otherwise.bytes());
        let places = self.buffer[self.length..].iter_mut();
        self.length += places.zip(added).map(|(place, byte)| *place = byte).count();
    }

    fn add_words(&mut self, words: &str) {
        self.add(None, words);
    }
}

impl Machine {
    /// Tells code from any that takes its place after a collection.
    pub(super) fn hash(&self, memory: &impl Memory, code: Code) -> Option<u64> {
        match code {
            Code::Native(definition) => memory.at(definition, ID_OFFSET),
            Code::Ruby(body) => {
                let place =
                    mix(memory.at(body, PATH_OFFSET)?, self.first_line(memory, body)?.into());
                Some(bytes(memory, self.label(memory, code)?).map(u64::from).fold(place, mix))
            }
        }
    }

    fn label(&self, memory: &impl Memory, code: Code) -> Option<Range<u64>> {
        match code {
            Code::Ruby(body) => self.string(memory, memory.at(body, LABEL_OFFSET)?),
            Code::Native(definition) => self.name_of_id(memory, memory.at(definition, ID_OFFSET)?),
        }
    }

    fn first_line(&self, memory: &impl Memory, body: u64) -> Option<u32> {
        Some(memory.u32_at(body, FIRST_LINE_OFFSET)? >> u8::from(self.version < [3, 2]))
    }

    /// It is a string, or an array of the path as it was given and the absolute one.
    fn path(&self, memory: &impl Memory, body: u64) -> Option<Range<u64>> {
        let path = memory.at(body, PATH_OFFSET)?;
        let in_array = |index| self.string(memory, self.element(memory, path, index)?);
        self.string(memory, path).or_else(|| in_array(1)).or_else(|| in_array(0))
    }

    /// The id of some code, which is a method's if `class` defines it.
    pub(super) fn function(
        &self,
        memory: &impl Memory,
        code: Code,
        class: Option<u64>,
        names: &Names,
    ) -> Option<u64> {
        let key = mix(mix(names.salt, self.hash(memory, code)?), class.unwrap_or(0));
        names.id(key, || {
            let mut text = Text { memory, buffer: [0; _], length: 0 };
            class.into_iter().for_each(|class| self.add_owner(class, &mut text));
            text.add(self.label(memory, code), "?");
            let mut first_line = 0;
            if let Code::Ruby(body) = code {
                text.add_words("\0");
                text.add(self.path(memory, body), "");
                first_line = self.first_line(memory, body)?;
            }
            names.define(&text.buffer[..text.length], first_line)
        })
    }

    /// What comes before a method's name: `Foo#`, `Foo.`, or `#<Foo>.` for one object's.
    fn add_owner(&self, class: u64, text: &mut Text<impl Memory>) {
        let memory = text.memory;
        let is_module = |object| matches!(type_of(memory, object), Some(CLASS | MODULE));
        let class = match type_of(memory, class) {
            Some(INCLUDED_MODULE) => memory.at(class, 8).unwrap_or(0),
            _ => class,
        };
        match self.attached_object(memory, class) {
            Some(object) if is_module(object) => {
                text.add(self.name_of_class(memory, object), "#<Class>");
                text.add_words(".");
            }
            Some(_) => {
                let class = self.ordinary_class(memory, class);
                text.add_words("#<");
                text.add(class.and_then(|it| self.name_of_class(memory, it)), "Object");
                text.add_words(">.");
            }
            None if is_module(class) => {
                text.add(self.name_of_class(memory, class), "#<Class>");
                text.add_words("#");
            }
            None => {}
        }
    }
}
