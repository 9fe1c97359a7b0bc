//! From a function to its name and file.
//!
//! Without opcache every function is freed with its request, and the next request puts others at the
//! same addresses. So does opcache when it is reset. A function is therefore known by what its name
//! and file say, and never by where they are.

use core::fmt::Write;

use softstep_unwind::Memory;

use super::engine::Php;
use super::layout::{function, string};
use crate::definition::Definition;
use crate::memo::mix;
use crate::names::Names;
use crate::read::Fields;
use crate::runtime::WalkError::{self, Unnamed, Unreadable, WrongKind};

/// Of a longer name or path, only the end is kept.
const MAX_TEXT_BYTES: u64 = 512;
/// Three such texts, and what joins them.
const MAX_DEFINITION_BYTES: usize = 3 * MAX_TEXT_BYTES as usize + 32;

/// The bytes of a `zend_string`.
#[derive(Clone, Copy)]
struct Text {
    start: u64,
    length: u64,
}

impl Text {
    /// The string that a field points to, or `None` if it is null.
    #[inline]
    fn in_field(memory: &impl Memory, object: u64, field: u64) -> Result<Option<Self>, WalkError> {
        let address @ 1.. = memory.at(object, field).ok_or(Unreadable)? else { return Ok(None) };
        let kind = memory.u8_at(address, string::TYPE).ok_or(Unreadable)?;
        if kind & 0xf != string::IS_STRING || !address.is_multiple_of(8) {
            return Err(WrongKind);
        }
        let length = memory.at(address, string::LENGTH).ok_or(Unreadable)?;
        // It stays aligned.
        let skipped = length.saturating_sub(MAX_TEXT_BYTES - 7) & !7;
        let start = address.wrapping_add(string::TEXT).wrapping_add(skipped);
        Ok(Some(Self { start, length: length - skipped }))
    }

    #[inline]
    fn hash(self, memory: &impl Memory, hash: u64) -> Option<u64> {
        (0..self.length).step_by(8).try_fold(mix(hash, self.length), |hash, offset| {
            let beyond_end = (offset + 8).saturating_sub(self.length);
            Some(mix(hash, memory.at(self.start, offset)? << (8 * beyond_end)))
        })
    }

    /// The name of an anonymous class goes on after a NUL, with where it was declared.
    fn bytes(self, memory: &impl Memory) -> impl Iterator<Item = u8> {
        memory.bytes(self.start, self.length).take_while(|&byte| byte != 0)
    }
}

/// All that tells one function from another.
pub(super) struct Identity {
    class: Option<Text>,
    name: Name,
    file: Option<Text>,
    first_line: u32,
}

#[derive(Clone, Copy)]
enum Name {
    Given(Text),
    /// PHP's own names for these differ between versions, and up to 8.3 are all alike.
    Closure,
    /// The code of a file or of an `eval` that is in no function.
    TopLevel,
}

impl Php {
    #[inline]
    pub(super) fn identity(&self, memory: &impl Memory, at: u64) -> Result<Identity, WalkError> {
        let flags = memory.u32_at(at, function::FLAGS).ok_or(Unreadable)?;
        let name = match flags & (function::CLOSURE | function::FAKE_CLOSURE) {
            function::CLOSURE => Name::Closure,
            _ => Text::in_field(memory, at, function::NAME)?.map_or(Name::TopLevel, Name::Given),
        };
        // A file has the class of the method that included it.
        let class = match (name, memory.at(at, function::CLASS).ok_or(Unreadable)?) {
            (Name::TopLevel, _) | (_, 0) => None,
            (_, class) => Text::in_field(memory, class, function::CLASS_NAME)?,
        };
        let (file, first_line) = match memory.u8_at(at, function::KIND).ok_or(Unreadable)? {
            function::INTERNAL => (None, 0),
            function::USER | function::EVAL => (
                Text::in_field(memory, at, self.layout.file)?,
                memory.u32_at(at, self.layout.file + 8).ok_or(Unreadable)?,
            ),
            _ => return Err(WrongKind),
        };
        Ok(Identity { class, name, file, first_line })
    }

    pub(super) fn hash_of_names(&self, memory: &impl Memory, at: u64) -> Option<u64> {
        self.identity(memory, at).ok()?.hash(memory, 0)
    }
}

/// Whether a function is in opcache's shared memory, where it outlives its request.
pub(super) fn is_cached(memory: &impl Memory, at: u64) -> bool {
    memory.u32_at(at, function::FLAGS).is_some_and(|flags| flags & function::IMMUTABLE != 0)
}

impl Identity {
    #[inline]
    pub fn hash(&self, memory: &impl Memory, salt: u64) -> Option<u64> {
        let (name, kind) = match self.name {
            Name::Given(text) => (Some(text), 0),
            Name::Closure => (None, 1),
            Name::TopLevel => (None, 2),
        };
        let seed = mix(salt, u64::from(self.first_line) << 2 | kind);
        let mut texts = [self.class, name, self.file].into_iter();
        texts.try_fold(seed, |hash, it| it.map_or(Some(mix(hash, 0)), |it| it.hash(memory, hash)))
    }

    #[inline]
    pub fn id(&self, memory: &impl Memory, names: &Names) -> Result<u64, WalkError> {
        let key = self.hash(memory, names.salt).ok_or(Unreadable)?;
        names.id(key, || self.define(memory, names)).ok_or(Unnamed)
    }

    #[cold]
    #[inline(never)]
    fn define(&self, memory: &impl Memory, names: &Names) -> Option<u64> {
        let mut text = Definition::<MAX_DEFINITION_BYTES>::new();
        if let Some(class) = self.class {
            text.add(class.bytes(memory).chain(*b"::"));
        }
        match self.name {
            Name::Given(name) => _ = text.add(name.bytes(memory)),
            Name::Closure => write!(text, "{{closure:{}}}", self.first_line).ok()?,
            Name::TopLevel => _ = text.add(*b"{main}"),
        }
        if let Some(file) = self.file {
            text.add([0].into_iter().chain(file.bytes(memory)));
        }
        names.define(text.as_bytes(), self.first_line)
    }
}
