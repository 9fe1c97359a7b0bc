//! Events and constants, read by the names of their fields, since each writer orders those its own way.

use std::borrow::Cow;
use std::cell::Cell;

use super::chunk::Chunk;
use super::cursor::{Cursor, Text};
use super::types::{Encoding, Field, Type};
use crate::Error;

/// Constants are shared, and are read again at each use. That may total this many times the file.
const MAX_READ_RATIO: usize = 256;

/// The whole chunks of a file.
pub struct File<'a> {
    pub chunks: Vec<Chunk<'a>>,
    allowance: Cell<usize>,
}

/// A value that is decoded only as far as it is asked about.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    file: &'a File<'a>,
    chunk: usize,
    pub kind: &'a Type,
    bytes: Cursor<'a>,
    /// Its chunk and key, if it is a constant.
    pub identity: Option<(usize, u64)>,
}

impl<'a> File<'a> {
    pub fn new(chunks: Vec<Chunk<'a>>, length: usize) -> Self {
        Self { chunks, allowance: Cell::new(MAX_READ_RATIO * length) }
    }

    /// The events of one chunk, but for those whose type it does not describe.
    pub fn events(&'a self, chunk: usize) -> impl Iterator<Item = Value<'a>> {
        // A chunk's events were checked when its constants were read.
        self.chunks[chunk].events().map_while(Result::ok).filter_map(move |(id, bytes)| {
            let kind =
                self.chunks[chunk].types.get(id).ok().filter(|_| id > super::CHECKPOINT_EVENT)?;
            Some(Value { file: self, chunk, kind, bytes, identity: None })
        })
    }

    fn charge(&self, bytes: usize) -> Result<(), Error> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance.set(left.ok_or(Error::Jfr("its names repeat beyond any real use"))?);
        Ok(())
    }

    /// As in the JDK, a key that its chunk lacks is looked for in the one before.
    fn constant(&'a self, chunk: usize, type_name: &str, key: u64) -> Option<Value<'a>> {
        (chunk.saturating_sub(1)..=chunk).rev().find_map(|chunk| {
            let kind = self.chunks[chunk].types.named(type_name)?;
            let bytes = self.chunks[chunk].constant(kind, key)?;
            Some(Value { file: self, chunk, kind, bytes, identity: Some((chunk, key)) })
        })
    }
}

impl<'a> Value<'a> {
    pub fn chunk(self) -> &'a Chunk<'a> {
        &self.file.chunks[self.chunk]
    }

    fn find(self, name: &str) -> Result<Option<(&'a Field, Cursor<'a>)>, Error> {
        let mut rest = self.bytes;
        for field in &self.kind.fields {
            if &*field.name == name {
                return Ok(Some((field, rest)));
            }
            self.skip(field, &mut rest)?;
        }
        Ok(None)
    }

    fn skip(self, field: &Field, rest: &mut Cursor<'a>) -> Result<(), Error> {
        let before = rest.0.len();
        self.chunk().types.skip_field(field, rest, 0)?;
        self.file.charge(before - rest.0.len())
    }

    fn item(self, field: &Field, mut bytes: Cursor<'a>) -> Result<Option<Self>, Error> {
        let kind = self.chunk().types.get(field.kind)?;
        Ok(match field.is_key {
            true => self.file.constant(self.chunk, &kind.name, bytes.number()?),
            false => Some(Self { kind, bytes, identity: None, ..self }),
        })
    }

    /// `None` if there is no such field, or it is null.
    pub fn get(self, name: &str) -> Result<Option<Self>, Error> {
        let found = self.find(name)?.filter(|(field, _)| !field.is_array);
        found.map_or(Ok(None), |(field, bytes)| self.item(field, bytes))
    }

    /// The items of an array, which may not be more than `limit`.
    pub fn items(self, name: &str, limit: usize) -> Result<Vec<Self>, Error> {
        let Some((field, mut rest)) = self.find(name)?.filter(|(field, _)| field.is_array) else {
            return Ok(Vec::new());
        };
        let count = Some(rest.count()?).filter(|&count| count <= limit).ok_or(Error::TooDeep)?;
        let one = Field { name: field.name.clone(), is_array: false, ..*field };
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.extend(self.item(&one, rest)?);
            self.skip(&one, &mut rest)?;
        }
        Ok(items)
    }

    /// A field that is an integer or a boolean, as its bits.
    pub fn number(self, name: &str) -> Result<Option<u64>, Error> {
        let Some(Self { kind, mut bytes, .. }) = self.get(name)? else { return Ok(None) };
        Ok(match kind.encoding {
            Encoding::Number => Some(bytes.number()?),
            Encoding::Fixed(1) => Some(bytes.take(1)?[0].into()),
            _ => None,
        })
    }

    /// A field that is a string, or a symbol or state that holds one. It is empty if it is null.
    pub fn text(self, name: &str) -> Result<Cow<'a, str>, Error> {
        let mut value = self.get(name)?;
        // At most a symbol, its string, and that string's entry in the pool.
        for _ in 0..3 {
            let Some(found) = value else { break };
            value = match (found.kind.encoding, &found.kind.fields[..]) {
                (Encoding::Fields, [only]) => found.get(&only.name)?,
                (Encoding::Text, _) => match { found.bytes }.text()? {
                    Text::Inline(text) => return self.file.charge(text.len()).map(|()| text),
                    Text::Constant(key) => self.file.constant(found.chunk, &found.kind.name, key),
                    Text::Null => None,
                },
                _ => None,
            };
        }
        Ok("".into())
    }
}
