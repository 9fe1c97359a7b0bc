//! Little-endian integers in plain bytes.

/// The integer of `size` bytes at `offset`.
pub(crate) fn field(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let bytes = bytes.get(offset..)?.get(..size)?;
    Some(bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}
