//! From a frame to its function and line.
//!
//! A freed code object's address is reused at once, and so are those of its strings. So a function
//! is known by what its name and file say, and never by where they are.

use softstep_spool::Frame;
use softstep_unwind::Memory;

use super::layout::Chain;
use super::text::{MAX_CHARACTERS, Text};
use super::{Interpreter, lines};
use crate::read::Fields;
use crate::{Names, mix};

const LINE_BITS: u32 = 28;
/// Past this much of a line table, the line is given up.
const MAX_TABLE_BYTES: u64 = 1 << 18;

/// What a frame turned out to be.
pub(super) enum Described {
    Function(Frame),
    /// One that the interpreter pushes for its own ends, and leaves out of tracebacks too.
    Internal,
}

impl Interpreter {
    #[inline]
    pub(super) fn describe(
        &self,
        memory: &impl Memory,
        frame: u64,
        names: &mut Names,
    ) -> Option<Described> {
        let layout = &self.layout;
        // From 3.14 the low bits are a tag.
        let code = memory.at(frame, layout.code)? & !3;
        let kind = memory.at(code, layout.object_type)?;
        // A program that names the type in its own code has moved it, but not the type's name.
        let type_name = |kind| memory.at(kind, layout.length + 8);
        if kind != self.code_type && type_name(kind) != type_name(self.code_type) {
            return None;
        }
        let (name, file) = (memory.at(code, layout.name)?, memory.at(code, layout.file)?);
        let first_line = memory.u32_at(code, layout.first_line)?;
        if name == file && first_line == 0 {
            return Some(Described::Internal);
        }
        let offset = self.offset(memory, frame, code)?;
        let serial =
            layout.serial.and_then(|at| memory.u32_at(code, at)).filter(|&serial| serial != 0);
        let site = serial.map(|serial| {
            let serial = u64::from(serial) << 32 | u64::from(first_line);
            [code, serial, name, file, offset.unwrap_or(u64::MAX)]
                .into_iter()
                .fold(names.space, mix)
        });
        if let Some(known) = site.and_then(|site| names.memo.get(site)) {
            let (function, line) = (known >> LINE_BITS, known as u32 & ((1 << LINE_BITS) - 1));
            return Some(Described::Function(Frame::Runtime { function, line }));
        }

        let (name, file) = (Text::read(memory, layout, name)?, Text::read(memory, layout, file)?);
        let key = file.hash(memory, name.hash(memory, first_line.into())?)?;
        let function = names.id(key, |names| define(memory, [name, file], first_line, names))?;
        let distance = offset.map_or(Some(0), |offset| self.line(memory, code, offset));
        let line =
            distance.and_then(|distance| u32::try_from(distance + i64::from(first_line)).ok());
        let line = line.filter(|line| line >> LINE_BITS == 0).unwrap_or(0);
        site.inspect(|&site| names.memo.put(site, function << LINE_BITS | u64::from(line)));
        Some(Described::Function(Frame::Runtime { function, line }))
    }

    /// The first and the last word that are read of a code object.
    pub fn code_extent(&self, code: u64) -> [u64; 2] {
        [self.layout.object_type, self.layout.line_table].map(|at| code.wrapping_add(at))
    }

    /// A hash of a code object's name, file and first line.
    pub fn code_hash(&self, memory: &impl Memory, code: u64) -> Option<u64> {
        let layout = &self.layout;
        let first_line = memory.u32_at(code, layout.first_line)?;
        [layout.name, layout.file].into_iter().try_fold(first_line.into(), |hash, field| {
            Text::read(memory, layout, memory.at(code, field)?)?.hash(memory, hash)
        })
    }

    /// The addresses of a code object's name and file.
    pub fn names_of(&self, memory: &impl Memory, code: u64) -> impl Iterator<Item = u64> {
        [self.layout.name, self.layout.file].map(|at| memory.at(code, at)).into_iter().flatten()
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

    #[inline]
    fn line(&self, memory: &impl Memory, code: u64, offset: u64) -> Option<i64> {
        let layout = &self.layout;
        let table = memory.at(code, layout.line_table)?;
        let length = memory.at(table, layout.length)?;
        let table =
            memory.bytes(table.checked_add(layout.bytes_data)?, length.min(MAX_TABLE_BYTES));
        match layout.chain {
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
    names: &mut Names,
) -> Option<u64> {
    let mut text = [0; 2 * 4 * MAX_CHARACTERS + 1];
    let file_start = name.encode(memory, &mut text)? + 1;
    let end = file_start + file.encode(memory, &mut text[file_start..])?;
    (names.define)(&text[..end], first_line)
}
