//! The compressed numbers in HotSpot's line tables and debug information.

/// HotSpot's numbers of one to five bytes.
pub(super) struct Numbers<I> {
    bytes: I,
    /// From version 20 on the byte 0 is not used.
    excluded: u32,
}

impl<I: Iterator<Item = u8>> Numbers<I> {
    pub fn new(bytes: I, is_new: bool) -> Self {
        Self { bytes, excluded: is_new.into() }
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        const FIRST_CONTINUING: u32 = 192;
        let mut sum = 0u32;
        for index in 0..5 {
            let byte = u32::from(self.bytes.next()?);
            sum = sum.wrapping_add(byte.checked_sub(self.excluded)? << (6 * index));
            if byte < FIRST_CONTINUING {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|number| i64::from(number >> 1) ^ -i64::from(number & 1))
    }

    /// The next steps of a line table, in bytecodes and in lines.
    pub fn line_step(&mut self) -> Option<(i64, i64)> {
        match self.bytes.next()? {
            0 => None,
            0xff => self.signed().zip(self.signed()),
            both => Some(((both >> 3).into(), (both & 7).into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_both_encodings() {
        let read = |bytes: &[u8], is_new| Numbers::new(bytes.iter().copied(), is_new).unsigned();
        assert_eq!(
            [read(&[191], false), read(&[192, 1], false), read(&[255, 255, 0], false)],
            [191, 256, 16575].map(Some)
        );
        assert_eq!(
            [read(&[1], true), read(&[191], true), read(&[192, 2], true)],
            [0, 190, 255].map(Some)
        );
        assert_eq!([read(&[0], true), read(&[200], false)], [None, None]);
    }
}
