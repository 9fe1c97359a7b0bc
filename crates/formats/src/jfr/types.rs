//! The types that a chunk describes in its metadata event.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::cursor::{Cursor, DAMAGED, Text};
use crate::Error;

/// How deep values, and the elements that describe them, may lie in each other. The JDK needs 5.
const MAX_NESTING: usize = 32;
const TOO_NESTED: Error = Error::Jfr("its values are nested over the limit of 32 deep");

pub struct Type {
    pub id: u64,
    pub name: Rc<str>,
    pub encoding: Encoding,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// This many bytes.
    Fixed(usize),
    Number,
    Text,
    Fields,
}

pub struct Field {
    pub name: Rc<str>,
    pub kind: u64,
    /// Whether it holds a key of the type's constant pool, and not the value.
    pub is_key: bool,
    pub is_array: bool,
}

#[derive(Default)]
pub struct Types {
    by_id: FxHashMap<u64, Type>,
    ids: FxHashMap<Rc<str>, u64>,
}

/// Longer than any name, in the metadata, that matters here.
const MAX_NAME_BYTES: usize = 256;

impl Types {
    pub fn parse(mut metadata: Cursor<'_>) -> Result<Self, Error> {
        // Its start, duration and id.
        for _ in 0..3 {
            metadata.number()?;
        }
        let strings = (0..metadata.count()?).map(|_| match metadata.text()? {
            Text::Inline(text) => Ok(text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()),
            Text::Null | Text::Constant(_) => Ok("".into()),
        });
        let strings = strings.collect::<Result<Vec<Rc<str>>, Error>>()?;
        let mut types = Self::default();
        types.element(&mut metadata, &strings, 0)?;
        Ok(types)
    }

    /// Adds the types in an element of the metadata's tree, and returns it if it is a field.
    fn element(
        &mut self,
        cursor: &mut Cursor<'_>,
        strings: &[Rc<str>],
        depth: usize,
    ) -> Result<Option<Field>, Error> {
        if depth > MAX_NESTING {
            return Err(TOO_NESTED);
        }
        let string =
            |cursor: &mut Cursor<'_>| strings.get(cursor.number()? as usize).ok_or(DAMAGED);
        let tag = string(cursor)?;
        let attributes = (0..cursor.count()?).map(|_| Ok((string(cursor)?, string(cursor)?)));
        let attributes = attributes.collect::<Result<Vec<_>, Error>>()?;
        let mut fields = Vec::new();
        for _ in 0..cursor.count()? {
            fields.extend(self.element(cursor, strings, depth + 1)?);
        }
        let get = |key: &str| attributes.iter().find(|(name, _)| ***name == *key).map(|it| it.1);
        let number = |key: &str| get(key).and_then(|text| text.parse::<u64>().ok());
        let name = get("name").cloned().ok_or(DAMAGED);
        match &**tag {
            "field" => {
                return Ok(Some(Field {
                    name: name?,
                    kind: number("class").ok_or(DAMAGED)?,
                    is_key: get("constantPool").is_some_and(|text| &**text == "true"),
                    is_array: number("dimension").is_some_and(|dimension| dimension > 0),
                }));
            }
            "class" => {
                let (id, name) = (number("id").ok_or(DAMAGED)?, name?);
                self.ids.insert(name.clone(), id);
                self.by_id.insert(id, Type { id, encoding: Encoding::of(&name), name, fields });
            }
            _ => {}
        }
        Ok(None)
    }

    pub fn get(&self, id: u64) -> Result<&Type, Error> {
        self.by_id.get(&id).ok_or(DAMAGED)
    }

    pub fn named(&self, name: &str) -> Option<&Type> {
        self.by_id.get(self.ids.get(name)?)
    }

    /// Passes over one value.
    pub fn skip(&self, kind: &Type, cursor: &mut Cursor<'_>) -> Result<(), Error> {
        self.skip_value(kind, cursor, 0)
    }

    pub fn skip_field(
        &self,
        field: &Field,
        cursor: &mut Cursor<'_>,
        depth: usize,
    ) -> Result<(), Error> {
        for _ in 0..if field.is_array { cursor.count()? } else { 1 } {
            match field.is_key {
                true => _ = cursor.number()?,
                false => self.skip_value(self.get(field.kind)?, cursor, depth + 1)?,
            }
        }
        Ok(())
    }

    fn skip_value(&self, kind: &Type, cursor: &mut Cursor<'_>, depth: usize) -> Result<(), Error> {
        match kind.encoding {
            Encoding::Fixed(length) => cursor.take(length).map(drop),
            Encoding::Number => cursor.number().map(drop),
            Encoding::Text => cursor.text().map(drop),
            Encoding::Fields if depth > MAX_NESTING => Err(TOO_NESTED),
            // Fields that took no bytes could be multiplied without end.
            Encoding::Fields if kind.fields.is_empty() && depth > 0 => Err(DAMAGED),
            Encoding::Fields => {
                kind.fields.iter().try_for_each(|field| self.skip_field(field, cursor, depth))
            }
        }
    }
}

impl Encoding {
    fn of(type_name: &str) -> Self {
        match type_name {
            "boolean" | "byte" => Self::Fixed(1),
            "float" => Self::Fixed(4),
            "double" => Self::Fixed(8),
            "char" | "short" | "int" | "long" => Self::Number,
            "java.lang.String" => Self::Text,
            _ => Self::Fields,
        }
    }
}
