//! The text that defines a function: its name, its file and its linkage name.

use core::fmt::{self, Write};

use super::lines::Place;

/// Of a longer name or path, only the start is kept.
pub const MAX_UNITS: usize = 512;
const FILE_SCHEME: &[u8] = b"file://";

pub struct Text {
    /// A code unit takes at most three.
    bytes: [u8; 3 * 3 * MAX_UNITS + 32],
    length: usize,
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.length..self.length + text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.length += text.len();
        Ok(())
    }
}

impl Text {
    pub fn new() -> Self {
        Self { bytes: [0; _], length: 0 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    /// Adds UTF-16 as UTF-8 with no NUL.
    pub fn add_units(&mut self, units: &[u16]) -> fmt::Result {
        let mut characters = char::decode_utf16(units.iter().copied());
        characters.try_for_each(|character| {
            let character = character.ok().filter(|&it| it != '\0');
            self.write_char(character.unwrap_or(char::REPLACEMENT_CHARACTER))
        })
    }

    /// One file has many functions of one name, so this has the place too: `area@3:14`. Parentheses
    /// would be taken for a signature.
    pub fn add_linkage_name(&mut self, name_bytes: usize, start: Place) -> fmt::Result {
        self.write_char('\0')?;
        for index in 0..name_bytes {
            let byte = self.bytes[index];
            *self.bytes.get_mut(self.length).ok_or(fmt::Error)? = byte;
            self.length += usize::from(!b"()".contains(&byte));
        }
        write!(self, "@{}:{}", start.line, start.column)
    }

    /// Adds a script's name. That of an ECMAScript module is a URL, which becomes a path.
    pub fn add_file(&mut self, units: &[u16]) -> fmt::Result {
        let start = self.length;
        self.add_units(units)?;
        if !self.as_bytes()[start..].starts_with(FILE_SCHEME) {
            return Ok(());
        }
        let (mut from, end) = (start + FILE_SCHEME.len(), self.length);
        self.length = start;
        loop {
            let digit = |byte: u8| char::from(byte).to_digit(16);
            let (byte, bytes) = match self.bytes[from..end] {
                [] | [b'?' | b'#', ..] => return Ok(()),
                [b'%', high, low, ..] => match digit(high).zip(digit(low)) {
                    Some((0, 0)) | None => (b'%', 1),
                    Some((high, low)) => ((high << 4 | low) as u8, 3),
                },
                [byte, ..] => (byte, 1),
            };
            self.bytes[self.length] = byte;
            self.length += 1;
            from += bytes;
        }
    }
}
