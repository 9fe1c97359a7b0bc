//! Short names that stand where an enum would, so that a new value needs no change to any reader.

use std::fmt;

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

const CAPACITY: usize = 32;

/// A name of up to 32 ASCII letters, digits, `-` and `_`. It is safe in any output, and is stored
/// inline so that the types which hold it are `Copy`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word([u8; CAPACITY]);

impl Word {
    /// A longer text is cut, any other byte becomes `_`, and so does an empty text.
    pub const fn new(text: &str) -> Self {
        let mut bytes = [0; CAPACITY];
        bytes[0] = b'_';
        let mut at = 0;
        while at < text.len() && at < CAPACITY {
            let byte = text.as_bytes()[at];
            bytes[at] = if byte.is_ascii_alphanumeric() || byte == b'-' { byte } else { b'_' };
            at += 1;
        }
        Self(bytes)
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        let len = memchr::memchr(0, &self.0).unwrap_or(CAPACITY);
        str::from_utf8(&self.0[..len]).expect("a word is ASCII")
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl<C> Encode<C> for Word {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.str(self.as_str())?.ok()
    }
}

impl<C> Decode<'_, C> for Word {
    fn decode(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Self, decode::Error> {
        decoder.str().map(Self::new)
    }
}

/// Defines an enum that is stored by name. A name that only a newer softstep knows reads as the
/// variant `Other`, so the event that holds it is not lost.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$about])* $variant,)*
            /// One that only a newer softstep knows.
            Other($crate::word::Word),
        }

        impl $name {
            /// Its name in the file, in JSON and on the command line.
            pub fn word(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)*
                    Self::Other(word) => word.as_str(),
                }
            }

            /// The inverse of [`Self::word`].
            pub fn from_word(word: &str) -> Self {
                match word {
                    $($word => Self::$variant,)*
                    other => Self::Other($crate::word::Word::new(other)),
                }
            }
        }

        impl<C> minicbor::Encode<C> for $name {
            fn encode<W: minicbor::encode::Write>(
                &self,
                encoder: &mut minicbor::Encoder<W>,
                _: &mut C,
            ) -> Result<(), minicbor::encode::Error<W::Error>> {
                encoder.str(self.word())?.ok()
            }
        }

        impl<C> minicbor::Decode<'_, C> for $name {
            fn decode(
                decoder: &mut minicbor::Decoder<'_>,
                _: &mut C,
            ) -> Result<Self, minicbor::decode::Error> {
                decoder.str().map(Self::from_word)
            }
        }
    };
}
pub(crate) use named_enum;
