//! Functions' names and places. The collector moves and frees all that describes a function, so it
//! is known by its text, and an address is only part of a key for the memos.

use core::fmt::Write;

use softstep_spool::{Frame, Tier};
use softstep_unwind::Memory;

use super::heap::{Heap, Object, small_integer};
use super::layout::{
    DEBUG_INFO_SCRIPT, SCOPE_LOCAL_COUNT, SCRIPT_ID, SCRIPT_NAME, SCRIPT_SOURCE, SHARED_DATA,
};
use super::lines::Place;
use super::text::{MAX_UNITS, Text};
use crate::memo::mix;
use crate::read::Fields;

/// A scope with so many variables keeps their names in a table apart.
const MAX_INLINE_NAMES: u64 = 75;
const ANONYMOUS: &str = "(anonymous)";
const TOP_LEVEL: &str = "(top level)";
const NO_FILE: &str = "[eval]";
/// With a function's key, that of the site at its start.
const AT_START: u64 = u64::MAX;

// A site in the memos, from the lowest bit: its column if that fits, a flag, its line, its function.
const COLUMN_BITS: u32 = 7;
const WIDE_COLUMN: u32 = (1 << COLUMN_BITS) - 1;
const LINE_SHIFT: u32 = COLUMN_BITS + 1;
const LINE_BITS: u32 = 20;
const FUNCTION_SHIFT: u32 = LINE_SHIFT + LINE_BITS;

/// A `SharedFunctionInfo`: what all closures of a function have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function(pub u64);

/// A place in a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    function: u64,
    /// The column is 0 in a script that is no file, and so has no source map.
    place: Place,
    /// Whether the next site is in the same frame on the stack.
    pub is_inlined: bool,
}

impl Site {
    pub fn visit(self, tier: Tier, visit: &mut dyn FnMut(Frame)) {
        let tier = Some(if self.is_inlined { Tier::Inlined } else { tier });
        visit(Frame::Runtime { function: self.function, line: self.place.line, tier });
        if self.place.column != 0 {
            visit(Frame::Column(self.place.column));
        }
    }
}

/// Where in its source a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At this index.
    At(u64),
    /// It has not come to its first statement.
    Start,
    Unknown,
}

/// What a function's scope says of it.
struct Declaration {
    name: Option<Object>,
    /// The index of its parameters in the source.
    start: Option<u64>,
}

impl<M: Memory> Heap<'_, M> {
    /// The function of the closure that a word points to.
    #[inline]
    pub fn function_of(&self, word: u64) -> Option<Function> {
        let types = &self.layout.types;
        let closure = self.object(word)?;
        (types.function..=types.last_function).contains(&closure.kind).then_some(())?;
        self.typed_field(closure.address, self.layout.function_shared, types.shared).map(Function)
    }

    /// `None` for a function that is built into V8 or written in C++.
    #[inline]
    pub fn script_of(&self, function: Function) -> Option<u64> {
        let (script, kind) =
            (self.field(function.0, self.layout.shared_script())?, self.layout.types.script);
        if script.kind == kind {
            return Some(script.address);
        }
        let is_debug_info = script.kind == self.layout.types.debug_info;
        is_debug_info.then(|| self.typed_field(script.address, DEBUG_INFO_SCRIPT, kind))?
    }

    /// Whether a function's bytecode is the one that a word points to.
    #[inline]
    pub fn runs(&self, function: Function, word: u64) -> bool {
        self.memory.at(function.0, SHARED_DATA) == Some(word)
            || self.object(word).is_some_and(|it| self.bytecode_of(function) == Some(it.address))
    }

    #[inline]
    pub fn has_baseline(&self, function: Function, code: u64) -> bool {
        self.field(function.0, SHARED_DATA).is_some_and(|it| it.address == code)
    }

    /// A function's bytecode. Once it has baseline code, that points to it.
    #[inline]
    pub fn bytecode_of(&self, function: Function) -> Option<u64> {
        match self.typed_field(function.0, SHARED_DATA, self.layout.types.code) {
            Some(code) => self.bytecode_in(code, self.layout.code.data),
            None => self.bytecode_in(function.0, SHARED_DATA),
        }
    }

    /// Under `--interpreted-frames-native-stack` there is an object between the field and the bytecode.
    #[inline]
    fn bytecode_in(&self, holder: u64, field: u64) -> Option<u64> {
        let (data, kind) = (self.field(holder, field)?, self.layout.types.bytecode);
        match data.kind == kind {
            true => Some(data.address),
            false => self.typed_field(data.address, SHARED_DATA, kind),
        }
    }

    /// Ids count up in each isolate, so the rest only tells isolates apart.
    #[inline]
    fn script_key(&self, script: u64) -> Option<u64> {
        [SCRIPT_ID, SCRIPT_NAME, SCRIPT_SOURCE]
            .into_iter()
            .try_fold(mix(self.tid, script), |hash, offset| {
                Some(mix(hash, self.memory.at(script, offset)?))
            })
    }

    /// A hash that no other function has had. It changes when the collector moves the script.
    #[inline]
    pub fn function_key(&self, function: Function, script: u64) -> Option<u64> {
        let literal = self.memory.u32_at(function.0, self.layout.shared_literal_id())?;
        Some(mix(mix(self.script_key(script)?, function.0), literal.into()))
    }

    /// A site that `find` works out only if it has been forgotten.
    #[inline]
    pub fn remembered(&self, key: [u64; 2], find: impl FnOnce() -> Option<Site>) -> Option<Site> {
        let column_key = [!key[0], key[1]];
        let known = self.names.recalled(key).and_then(|word| {
            let column = match word as u32 & WIDE_COLUMN {
                WIDE_COLUMN => self.names.recalled(column_key)? as u32,
                column => column,
            };
            let line = (word >> LINE_SHIFT) as u32 & ((1 << LINE_BITS) - 1);
            let (function, is_inlined) = (word >> FUNCTION_SHIFT, word >> COLUMN_BITS & 1 == 1);
            Some(Site { function, place: Place { line, column }, is_inlined })
        });
        known.or_else(|| find().inspect(|site| self.remember(site, key, column_key)))
    }

    fn remember(&self, site: &Site, key: [u64; 2], column_key: [u64; 2]) {
        let Place { line, column } = site.place;
        if column >= WIDE_COLUMN {
            self.names.remember(column_key, column.into());
        }
        let low = line << LINE_SHIFT | u32::from(site.is_inlined) << COLUMN_BITS;
        let word = site.function << FUNCTION_SHIFT | u64::from(low | column.min(WIDE_COLUMN));
        self.names.remember(key, word);
    }

    /// Names a function, and finds a position's line.
    #[inline(never)]
    pub fn site(&self, function: Function, position: Position) -> Option<Site> {
        let Some(script) = self.script_of(function) else { return self.define(function, None) };
        let key = [self.function_key(function, script)?, AT_START];
        let start = self.remembered(key, || self.define(function, Some(script)))?;
        let mut place = match position {
            Position::At(index) => self.place_at(script, index).unwrap_or_default(),
            Position::Start => start.place,
            Position::Unknown => Place::default(),
        };
        if start.place.column == 0 {
            place.column = 0;
        }
        Some(Site { place, ..start })
    }

    fn place_at(&self, script: u64, index: u64) -> Option<Place> {
        let place = self.place_in(script, self.script_key(script)?, index);
        place.filter(|place| place.line >> LINE_BITS == 0)
    }

    /// The site at which a function starts.
    #[inline(never)]
    fn define(&self, function: Function, script: Option<u64>) -> Option<Site> {
        let (Declaration { name, start }, mut text) = (self.declaration(function)?, Text::new());
        match name {
            Some(name) => self.with_units(name, |units| text.add_units(units))?.ok()?,
            None if start == Some(0) && script.is_some() => text.write_str(TOP_LEVEL).ok()?,
            None => text.write_str(ANONYMOUS).ok()?,
        }
        let (name_bytes, mut place) = (text.as_bytes().len(), Place::default());
        if let Some(script) = script {
            place = start.and_then(|index| self.place_at(script, index)).unwrap_or_default();
            text.write_char('\0').ok()?;
            match self.first_text(script, [SCRIPT_NAME, self.layout.script_source_url]) {
                Some(file) => self.with_units(file, |units| text.add_file(units))?.ok()?,
                None => text.write_str(NO_FILE).ok()?,
            }
            text.add_linkage_name(name_bytes, place).ok()?;
        }
        let key = text.as_bytes().iter().fold(self.names.salt, |hash, &it| mix(hash, it.into()));
        let function = self.names.id(key, || self.names.define(text.as_bytes(), place.line))?;
        if !text.as_bytes()[name_bytes..].starts_with(b"\0/") {
            place.column = 0;
        }
        Some(Site { function, place, is_inlined: false })
    }

    fn with_units<T>(&self, string: Object, work: impl FnOnce(&[u16]) -> T) -> Option<T> {
        let (mut units, mut length) = ([0; MAX_UNITS], 0);
        self.read_string(string, MAX_UNITS as u64, |unit| {
            units[length] = unit;
            length += 1;
        })?;
        Some(work(&units[..length]))
    }

    /// The first of these fields that holds a string which is not empty.
    fn first_text<const N: usize>(&self, holder: u64, offsets: [u64; N]) -> Option<Object> {
        let mut objects = offsets.into_iter().filter_map(|offset| self.field(holder, offset));
        objects.find(|&it| self.string_length(it).is_some_and(|length| length != 0))
    }

    /// After its variables a scope has the function's name and a number, and then, unless it is a
    /// whole script's, the name that the parser has inferred from an assignment.
    fn declaration(&self, function: Function) -> Option<Declaration> {
        let (field, is_early) = (self.layout.shared_name, self.layout.has_early_scope_position);
        let Some(scope) = self.typed_field(function.0, field, self.layout.types.scope) else {
            return Some(Declaration { name: self.first_text(function.0, [field]), start: None });
        };
        let index_at = |offset| self.integer(scope, offset)?.try_into().ok();
        let variables: u64 = index_at(SCOPE_LOCAL_COUNT)?;
        let names = if variables < MAX_INLINE_NAMES { variables } else { 1 };
        let fixed_end = SCOPE_LOCAL_COUNT + if is_early { 24 } else { 8 };
        let (name, inferred) = (fixed_end + (names + variables) * 8, 16);
        let start = match is_early {
            true => index_at(SCOPE_LOCAL_COUNT + 8),
            false => {
                let is_script = small_integer(self.memory.at(scope, name + inferred)?).is_some();
                index_at(name + inferred + if is_script { 0 } else { 8 })
            }
        };
        // A module's scope has one more field before its variables, but never a name.
        let is_script = self.memory.u32_at(function.0, self.layout.shared_literal_id())? == 0;
        let name = (!is_script).then(|| self.first_text(scope, [name, name + inferred]));
        Some(Declaration { name: name.flatten(), start })
    }
}
