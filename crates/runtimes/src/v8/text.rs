//! The text that defines a function: its name, its file and its linkage name.

use core::fmt::{self, Write};

use super::lines::Place;
use crate::definition::Definition;

/// Of a longer name or path, only the start is kept.
pub const MAX_UNITS: usize = 512;
const FILE_SCHEME: &[u8] = b"file://";

/// A code unit takes at most three bytes.
pub type Text = Definition<{ 3 * 3 * MAX_UNITS + 32 }>;

impl<const BYTES: usize> Definition<BYTES> {
    /// Adds UTF-16 as UTF-8 with no NUL.
    pub(super) fn add_units(&mut self, units: &[u16]) -> fmt::Result {
        let mut characters = char::decode_utf16(units.iter().copied());
        characters.try_for_each(|character| {
            let character = character.ok().filter(|&it| it != '\0');
            self.write_char(character.unwrap_or(char::REPLACEMENT_CHARACTER))
        })
    }

    /// One file has many functions of one name, so this has the place too: `area@3:14`. Parentheses
    /// would be taken for a signature.
    pub(super) fn add_linkage_name(&mut self, name_bytes: usize, start: Place) -> fmt::Result {
        self.write_char('\0')?;
        for index in 0..name_bytes {
            self.add(Some(self.as_bytes()[index]).filter(|byte| !b"()".contains(byte)));
        }
        write!(self, "@{}:{}", start.line, start.column)
    }

    /// Adds a script's name. That of an ECMAScript module is a URL, which becomes a path.
    pub(super) fn add_file(&mut self, units: &[u16]) -> fmt::Result {
        let mut name = Definition::<{ 3 * MAX_UNITS }>::new();
        name.add_units(units)?;
        let Some(mut rest) = name.as_bytes().strip_prefix(FILE_SCHEME) else {
            self.add(name.as_bytes().iter().copied());
            return Ok(());
        };
        loop {
            let digit = |byte: u8| char::from(byte).to_digit(16);
            let (byte, bytes) = match *rest {
                [] | [b'?' | b'#', ..] => return Ok(()),
                [b'%', high, low, ..] => match digit(high).zip(digit(low)) {
                    Some((0, 0)) | None => (b'%', 1),
                    Some((high, low)) => ((high << 4 | low) as u8, 3),
                },
                [byte, ..] => (byte, 1),
            };
            self.add([byte]);
            rest = &rest[bytes..];
        }
    }
}
