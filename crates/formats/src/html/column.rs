//! A column of numbers, as `viewer/src/model/columns.js` reads it.

use prost::encoding::encode_varint;

/// Varints.
#[derive(Default)]
pub struct Column(pub Vec<u8>);

impl Column {
    pub fn push(&mut self, value: u64) {
        encode_varint(value, &mut self.0);
    }

    pub fn of(values: impl Iterator<Item = usize>) -> Self {
        let mut column = Self::default();
        values.for_each(|value| column.push(value as u64));
        column
    }
}
