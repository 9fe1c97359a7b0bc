//! The text that defines a function, put together without an allocator.

use core::fmt::{self, Write};

/// For [`Names::define`](crate::Names). Its owner gives it room for the longest text, since more is cut off.
pub(crate) struct Definition<const BYTES: usize> {
    bytes: [u8; BYTES],
    length: usize,
}

impl<const BYTES: usize> Definition<BYTES> {
    pub fn new() -> Self {
        Self { bytes: [0; _], length: 0 }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn add(&mut self, bytes: impl IntoIterator<Item = u8>) -> &mut Self {
        let places = self.bytes[self.length..].iter_mut().zip(bytes);
        self.length += places.map(|(place, byte)| *place = byte).count();
        self
    }
}

impl<const BYTES: usize> Write for Definition<BYTES> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.add(text.bytes());
        Ok(())
    }
}
