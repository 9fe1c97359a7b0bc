//! From a frame to its function and line.
//!
//! A freed code object's address is reused at once, and so are those of its strings. So a function
//! is known by what its name and file say, and never by where they are.

use softstep_spool::Frame;
use softstep_unwind::Memory;

use super::interpreter::CPython;
use super::layout::Chain;
use super::lines;
use super::text::{MAX_CHARACTERS, Text};
use crate::memo::mix;
use crate::names::Names;
use crate::read::Fields;
use crate::runtime::WalkError::{self, Unnamed, Unreadable, WrongKind};

/// This much of a line table goes into the key of a remembered line.
const KEY_TABLE_BYTES: u64 = 128;
/// Past this much of a line table, the line is given up.
const MAX_TABLE_BYTES: u64 = 1 << 18;

impl CPython {
    #[inline]
    pub(super) fn code_of(&self, memory: &impl Memory, frame: u64) -> Option<u64> {
        // From 3.14 the low bits are a tag.
        Some(memory.at(frame, self.layout.code)? & !3)
    }

    /// `None` for a frame that the interpreter pushes for its own ends, and leaves out of
    /// tracebacks too.
    #[inline]
    pub(super) fn function_and_line(
        &self,
        memory: &impl Memory,
        frame: u64,
        names: &Names,
    ) -> Result<Option<Frame>, WalkError> {
        let layout = &self.layout;
        let code = self.code_of(memory, frame).ok_or(Unreadable)?;
        let field = |offset| memory.at(code, offset).ok_or(Unreadable);
        let kind = field(layout.object_type)?;
        // A program that names the type in its own code has moved it, but not the type's name.
        let type_name = |kind| memory.at(kind, layout.length + 8);
        if kind != self.code_type && type_name(kind) != type_name(self.code_type) {
            return Err(WrongKind);
        }
        let (name, file) = (field(layout.name)?, field(layout.file)?);
        let first_line = memory.u32_at(code, layout.first_line).ok_or(Unreadable)?;
        if name == file && first_line == 0 {
            return Ok(None);
        }
        let offset = self.offset(memory, frame, code).ok_or(Unreadable)?;
        let function = self.function(memory, [name, file], first_line, names).ok_or(Unnamed)?;
        let site = offset.and_then(|offset| self.site(memory, code, [function, offset], names));
        if let Some(line) = site.and_then(|site| names.memos.sites.get(site)) {
            return Ok(Some(Frame::Runtime { function, line: line as u32, tier: None }));
        }
        let distance = offset.map_or(Some(0), |offset| self.line(memory, code, offset));
        let line =
            distance.and_then(|distance| u32::try_from(distance + i64::from(first_line)).ok());
        site.zip(line).inspect(|&(site, line)| names.memos.sites.put(site, line.into()));
        Ok(Some(Frame::Runtime { function, line: line.unwrap_or(0), tier: None }))
    }

    /// The key under which an instruction's line is remembered, where code has a serial number.
    /// A new interpreter gives out the numbers and the addresses of one that has ended, so the key also
    /// has the line table's length and how it begins.
    #[inline]
    fn site(
        &self,
        memory: &impl Memory,
        code: u64,
        [function, offset]: [u64; 2],
        names: &Names,
    ) -> Option<u64> {
        let serial = memory.u32_at(code, self.layout.serial?).filter(|&serial| serial != 0)?;
        let (table, length) = self.line_table(memory, code)?;
        let key = [code, serial.into(), function, offset, length].into_iter().fold(names.salt, mix);
        Text::of_bytes(table, length.min(KEY_TABLE_BYTES)).hash(memory, key)
    }

    /// The id of the function whose name and file are these strings.
    #[inline]
    fn function(
        &self,
        memory: &impl Memory,
        [name, file]: [u64; 2],
        first_line: u32,
        names: &Names,
    ) -> Option<u64> {
        let layout = &self.layout;
        let (name, file) = (Text::read(memory, layout, name)?, Text::read(memory, layout, file)?);
        let key = file.hash(memory, name.hash(memory, names.salt ^ u64::from(first_line))?)?;
        names.id(key, || define(memory, [name, file], first_line, names))
    }

    /// A hash of a code object's name, file and first line.
    pub(super) fn hash_of_names(&self, memory: &impl Memory, code: u64) -> Option<u64> {
        let layout = &self.layout;
        let first_line = memory.u32_at(code, layout.first_line)?;
        [layout.name, layout.file].into_iter().try_fold(first_line.into(), |hash, field| {
            Text::read(memory, layout, memory.at(code, field)?)?.hash(memory, hash)
        })
    }

    /// The place of a frame's instruction, in bytes. It has none before it has begun.
    #[inline]
    fn offset(&self, memory: &impl Memory, frame: u64, code: u64) -> Option<Option<u64>> {
        let layout = &self.layout;
        if let Chain::OnePerCall { unit } = layout.chain {
            let index = memory.u32_at(frame, layout.position)? as i32;
            return Some(u64::try_from(index).ok().map(|index| index * unit));
        }
        let start = match layout.copies {
            Some([index, array]) if let index @ 1.. = memory.u32_at(frame, index)? => {
                memory.at(memory.at(code, array)?, 8 + 8 * u64::from(index))?
            }
            _ => code.checked_add(layout.bytecode)?,
        };
        Some(memory.at(frame, layout.position)?.checked_sub(start))
    }

    /// The address and the length of its bytes.
    #[inline]
    fn line_table(&self, memory: &impl Memory, code: u64) -> Option<(u64, u64)> {
        let layout = &self.layout;
        let table = memory.at(code, layout.line_table)?;
        Some((table.checked_add(layout.bytes_data)?, memory.at(table, layout.length)?))
    }

    #[inline]
    fn line(&self, memory: &impl Memory, code: u64, offset: u64) -> Option<i64> {
        let (table, length) = self.line_table(memory, code)?;
        let table = memory.bytes(table, length.min(MAX_TABLE_BYTES));
        match self.layout.chain {
            Chain::OnePerCall { unit: 1 } if length > MAX_TABLE_BYTES => None,
            Chain::OnePerCall { unit: 1 } => lines::by_steps(table, offset),
            Chain::OnePerCall { .. } => lines::by_ranges(table, offset),
            _ => lines::by_locations(table, offset),
        }
    }
}

#[cold]
#[inline(never)]
fn define(
    memory: &impl Memory,
    [name, file]: [Text; 2],
    first_line: u32,
    names: &Names,
) -> Option<u64> {
    let mut text = [0; 2 * 4 * MAX_CHARACTERS + 1];
    let file_start = name.encode(memory, &mut text)? + 1;
    let end = file_start + file.encode(memory, &mut text[file_start..])?;
    names.define(&text[..end], first_line)
}
