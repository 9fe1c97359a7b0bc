//! JSON: telling one format from another, and writing it so that it is safe to print.

use std::fmt;
use std::io::{self, BufWriter, Write};

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::ser::{Formatter, Serializer};
use softstep_profile::printable::is_unprintable;

/// The keys of the object that a text starts with, as far as it is whole.
#[derive(Default)]
pub struct Keys(Vec<String>);

impl Keys {
    /// No format has this many.
    const MAX: usize = 256;

    pub fn of(text: &str) -> Self {
        let mut keys = Self::default();
        // A file that is cut short is still told by its first keys, and its reader says the rest.
        let _ = serde_json::Deserializer::from_str(text).deserialize_map(&mut keys);
        keys
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|found| found == key)
    }
}

impl<'de> Visitor<'de> for &mut Keys {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key()?.filter(|_| self.0.len() < Keys::MAX) {
            self.0.push(key);
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// Why a file's JSON could not be read, with the line and column.
pub fn complaint(error: &serde_json::Error) -> String {
    const MAX_BYTES: usize = 200;
    if error.is_eof() {
        return "it is cut short; copy or record it again".into();
    }
    // The message may quote a value of any length.
    let text = error.to_string();
    let text = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES))..];
    format!("its JSON is damaged: {text}")
}

/// Also escapes the characters that JSON leaves bare but a terminal would act on.
struct Printable;

impl Formatter for Printable {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((at, c)) = text.char_indices().find(|&(_, c)| is_unprintable(c)) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(c))?;
            text = &text[at + c.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

/// Writes `value` as one line.
pub fn write(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    // The serializer writes a few bytes at a time, which is slow through a trait object.
    let mut out = BufWriter::new(out);
    write_value(value, &mut out)?;
    writeln!(out)?;
    out.flush()
}

/// Writes `value` as part of a line. `out` should be buffered.
pub fn write_value(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    Ok(value.serialize(&mut Serializer::with_formatter(out, Printable))?)
}
