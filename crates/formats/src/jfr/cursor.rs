//! Reads the numbers, strings and events of a file.

use std::borrow::Cow;

use crate::Error;

pub const DAMAGED: Error = Error::Jfr("it is damaged; `jfr summary` may tell where");

/// The bytes that are yet to be read.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

pub enum Text<'a> {
    Null,
    Inline(Cow<'a, str>),
    /// A key in the pool of strings.
    Constant(u64),
}

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Error> {
        self.0.split_off(..length).ok_or(DAMAGED)
    }

    /// Seven bits to a byte, but eight in the ninth.
    pub fn number(&mut self) -> Result<u64, Error> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.take(1)?[0];
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Ok(number | u64::from(self.take(1)?[0]) << 56)
    }

    /// The number of items that follow, each of which takes a byte at least.
    pub fn count(&mut self) -> Result<usize, Error> {
        usize::try_from(self.number()?).ok().filter(|&count| count <= self.0.len()).ok_or(DAMAGED)
    }

    pub fn text(&mut self) -> Result<Text<'a>, Error> {
        Ok(Text::Inline(match self.take(1)?[0] {
            0 => return Ok(Text::Null),
            1 => "".into(),
            2 => return Ok(Text::Constant(self.number()?)),
            // The virtual machine calls it UTF-8, and writes its own modified form.
            3 => {
                let bytes = self.count().and_then(|length| self.take(length))?;
                str::from_utf8(bytes)
                    .map_or_else(|_| simd_cesu8::mutf8::decode_lossy(bytes), Into::into)
            }
            4 => {
                let units = (0..self.count()?).map(|_| Ok(self.number()? as u16));
                String::from_utf16_lossy(&units.collect::<Result<Vec<_>, Error>>()?).into()
            }
            5 => {
                encoding_rs::mem::decode_latin1(self.count().and_then(|length| self.take(length))?)
            }
            _ => return Err(DAMAGED),
        }))
    }

    /// An event's type and fields. After an error nothing is left.
    pub fn event(&mut self) -> Result<(u64, Self), Error> {
        let mut whole = Self(std::mem::take(&mut self.0));
        let mut event = Self(whole.take({ whole }.number()? as usize)?);
        event.number()?;
        let kind = event.number()?;
        *self = whole;
        Ok((kind, event))
    }
}
