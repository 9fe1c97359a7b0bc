//! As much of Ruby's Marshal format as a dump needs. Nothing is ever instantiated: an object of
//! any other class, as metadata may hold, is skipped.

use std::rc::Rc;

pub const MAGIC: &[u8] = b"\x04\x08";
const MAX_DEPTH: usize = 100;

/// A value. Symbols are texts, and links share what they point to.
#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Other,
    Integer(i128),
    Text(Rc<str>),
    List(Rc<[Value]>),
    Map(Rc<[(Value, Value)]>),
}

pub type Parsed<T> = Result<T, &'static str>;

const CUT_SHORT: &str = "it is cut short";

pub fn parse(bytes: &[u8]) -> Parsed<Value> {
    let rest = bytes.strip_prefix(MAGIC).ok_or("it is not Marshal data")?;
    Parser { rest, symbols: Vec::new(), objects: Vec::new() }.value(0)
}

struct Parser<'a> {
    rest: &'a [u8],
    symbols: Vec<Value>,
    objects: Vec<Value>,
}

fn little_endian(bytes: &[u8]) -> i128 {
    bytes
        .iter()
        .rev()
        .fold(0, |number: i128, &byte| number.saturating_mul(256).saturating_add(byte.into()))
}

impl<'a> Parser<'a> {
    fn take(&mut self, length: usize) -> Parsed<&'a [u8]> {
        self.rest.split_off(..length).ok_or(CUT_SHORT)
    }

    fn integer(&mut self) -> Parsed<i128> {
        Ok(match self.take(1)?[0] as i8 {
            length @ 0..=4 => little_endian(self.take(length as usize)?),
            length @ -4..0 => little_endian(self.take(-length as usize)?) - (1 << (-8 * length)),
            small => (small - 5 * small.signum()).into(),
        })
    }

    fn count(&mut self) -> Parsed<usize> {
        self.integer()?.try_into().map_err(|_| "a length is negative")
    }

    fn text(&mut self) -> Parsed<Value> {
        let length = self.count()?;
        Ok(Value::Text(String::from_utf8_lossy(self.take(length)?).into()))
    }

    fn pairs(&mut self, depth: usize) -> Parsed<Rc<[(Value, Value)]>> {
        (0..self.count()?).map(|_| Ok((self.value(depth)?, self.value(depth)?))).collect()
    }

    fn value(&mut self, depth: usize) -> Parsed<Value> {
        const BAD_LINK: &str = "a link leads nowhere";
        let depth = Some(depth + 1)
            .filter(|&depth| depth <= MAX_DEPTH)
            .ok_or("it is nested over 100 deep")?;
        match self.take(1)?[0] {
            b'0' | b'T' | b'F' => Ok(Value::Other),
            b'i' => self.integer().map(Value::Integer),
            b':' => self.text().inspect(|symbol| self.symbols.push(symbol.clone())),
            b';' => self.count().and_then(|index| self.symbols.get(index).cloned().ok_or(BAD_LINK)),
            b'@' => self.count().and_then(|index| self.objects.get(index).cloned().ok_or(BAD_LINK)),
            // An object that dumps itself as text is numbered after its instance variables.
            b'I' if self.rest.starts_with(b"u") => {
                _ = (self.take(1)?, self.value(depth)?, self.text()?, self.pairs(depth)?);
                self.objects.push(Value::Other);
                Ok(Value::Other)
            }
            b'I' => self.value(depth).and_then(|value| self.pairs(depth).and(Ok(value))),
            b'e' | b'C' => self.value(depth).and_then(|_| self.value(depth)),
            tag => {
                let index = self.objects.len();
                self.objects.push(Value::Other);
                let object = self.object(tag, depth)?;
                // A link shares only text, so that no value is larger than its bytes.
                if matches!(object, Value::Text(_) | Value::Integer(_)) {
                    self.objects[index] = object.clone();
                }
                Ok(object)
            }
        }
    }

    fn object(&mut self, tag: u8, depth: usize) -> Parsed<Value> {
        match tag {
            b'"' => return self.text(),
            b'[' => {
                return (0..self.count()?)
                    .map(|_| self.value(depth))
                    .collect::<Parsed<_>>()
                    .map(Value::List);
            }
            b'{' => return self.pairs(depth).map(Value::Map),
            b'}' => {
                return self
                    .pairs(depth)
                    .and_then(|pairs| self.value(depth).and(Ok(Value::Map(pairs))));
            }
            b'l' => {
                let (is_negative, length) = (self.take(1)? == b"-", self.count()?);
                let size = little_endian(self.take(2 * length)?);
                return Ok(Value::Integer(if is_negative { -size } else { size }));
            }
            b'f' | b'c' | b'm' | b'M' => _ = self.text()?,
            b'/' => _ = (self.text()?, self.take(1)?),
            b'u' => _ = (self.value(depth)?, self.text()?),
            b'U' | b'd' => _ = (self.value(depth)?, self.value(depth)?),
            b'o' | b'S' => _ = (self.value(depth)?, self.pairs(depth)?),
            _ => return Err("it holds a type that Marshal does not have"),
        }
        Ok(Value::Other)
    }
}

/// Writes values one after another. A list or a hash is its length, and then its items.
pub struct Writer(pub Vec<u8>);

impl Writer {
    fn tagged(&mut self, tag: u8, number: usize) -> &mut Self {
        self.0.push(tag);
        match number {
            0 => self.0.push(0),
            1..123 => self.0.push(number as u8 + 5),
            _ => {
                let length = number.ilog2() as usize / 8 + 1;
                self.0.push(length as u8);
                self.0.extend(&number.to_le_bytes()[..length]);
            }
        }
        self
    }

    fn sized(&mut self, tag: u8, text: &str) -> &mut Self {
        self.tagged(tag, text.len()).0.extend(text.as_bytes());
        self
    }

    pub fn integer(&mut self, number: u64) -> &mut Self {
        if number < 1 << 30 {
            return self.tagged(b'i', number as usize);
        }
        self.0.push(b'l');
        self.tagged(b'+', size_of::<u64>() / 2).0.extend(number.to_le_bytes());
        self
    }

    pub fn symbol(&mut self, name: &str) -> &mut Self {
        self.sized(b':', name)
    }

    pub fn float(&mut self, number: f64) -> &mut Self {
        self.sized(b'f', &number.to_string())
    }

    /// In UTF-8.
    pub fn string(&mut self, text: &str) -> &mut Self {
        self.0.push(b'I');
        self.sized(b'"', text).0.extend(b"\x06:\x06ET");
        self
    }

    pub fn nil(&mut self) -> &mut Self {
        self.0.push(b'0');
        self
    }

    pub fn hash(&mut self, length: usize) -> &mut Self {
        self.tagged(b'{', length)
    }

    pub fn integers(&mut self, numbers: &[u64]) -> &mut Self {
        self.tagged(b'[', numbers.len());
        numbers.iter().fold(self, |writer, &number| writer.integer(number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_of_every_length_come_back() {
        let numbers = [0, 1, 122, 123, 255, 256, 65_536, (1 << 30) - 1, 1 << 30, u64::MAX];
        let mut writer = Writer(MAGIC.into());
        writer.integers(&numbers);
        let Ok(Value::List(items)) = parse(&writer.0) else { panic!("not a list") };
        assert_eq!(items.len(), numbers.len());
        for (item, number) in items.iter().zip(numbers) {
            assert!(matches!(item, Value::Integer(found) if *found == number.into()), "{number}");
        }
        assert!((0..writer.0.len()).all(|length| parse(&writer.0[..length]).is_err()));
    }

    #[test]
    fn endless_nesting_is_refused() {
        assert_eq!(
            parse(&[MAGIC, &b"[\x06".repeat(100_000)].concat()).err(),
            Some("it is nested over 100 deep")
        );
    }
}
