//! One function's record, and the tables that give a value for each of its instructions.

use core::ffi::CStr;
use core::ops::Range;

// Offsets in a record.
const NAME: usize = 4;
const FRAME_BYTES_TABLE: usize = 16;
const FILE_TABLE: usize = 20;
const LINE_TABLE: usize = 24;
const TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
const START_LINE: usize = 36;

// Among the further tables, and the further data, that follow a record.
const INLINED_CALL_TABLE: usize = 2;
const INLINED_CALLS: usize = 3;

pub(super) fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_le_bytes)
}

fn text_at(bytes: &[u8], offset: u32) -> Option<&str> {
    CStr::from_bytes_until_nul(bytes.get(offset as usize..)?).ok()?.to_str().ok()
}

/// The parts of a table that the records of all functions point into.
#[derive(Clone, Copy)]
pub(super) struct Pools<'a> {
    /// Whether functions have the layout of Go 1.20 and later.
    pub has_start_lines: bool,
    pub names: &'a [u8],
    pub units: &'a [u8],
    pub files: &'a [u8],
    pub values: &'a [u8],
}

impl<'a> Pools<'a> {
    /// The name that starts at an offset, if one does.
    fn name_at(&self, offset: u32) -> Option<&'a str> {
        let before = offset.checked_sub(1).map_or(Some(&0), |at| self.names.get(at as usize));
        text_at(self.names, offset).filter(|_| before == Some(&0))
    }
}

/// A function that was compiled by itself.
pub struct Function<'a> {
    pub(super) pools: &'a Pools<'a>,
    pub(super) record: &'a [u8],
    pub(super) extent: Range<u64>,
}

/// A call that the compiler replaced with the callee's code.
pub struct InlinedCall<'a> {
    /// The callee's name.
    pub name: &'a str,
    /// The line of its declaration, or 0.
    pub first_line: u32,
    /// An instruction that has the line of the call.
    pub site: u64,
}

impl<'a> Function<'a> {
    /// Where the record's last four bytes are: a kind, flags, padding and a count of data.
    fn tail(&self) -> usize {
        START_LINE + if self.pools.has_start_lines { 4 } else { 0 }
    }

    /// The addresses of its code.
    pub fn extent(&self) -> Range<u64> {
        self.extent.clone()
    }

    /// With its package.
    pub fn name(&self) -> Option<&'a str> {
        self.pools.name_at(u32_at(self.record, NAME)?)
    }

    /// The line of its declaration, or 0.
    pub fn first_line(&self) -> u32 {
        u32_at(self.record, START_LINE).filter(|_| self.pools.has_start_lines).unwrap_or(0)
    }

    pub(super) fn flags(&self) -> Option<u8> {
        self.record.get(self.tail() + 1).copied()
    }

    pub(super) fn frame_bytes(&self, address: u64) -> Option<i32> {
        self.value(FRAME_BYTES_TABLE, address)
    }

    /// The line of an instruction, in the innermost function that was inlined there.
    pub fn line(&self, address: u64) -> Option<u32> {
        self.value(LINE_TABLE, address)?.try_into().ok()
    }

    /// The file of that line.
    pub fn file(&self, address: u64) -> Option<&'a str> {
        let in_unit = usize::try_from(self.value(FILE_TABLE, address)?).ok()?;
        let index = u32_at(self.record, UNIT)? as usize + in_unit;
        text_at(self.pools.files, u32_at(self.pools.units, 4 * index)?)
    }

    /// Where its inlined calls are among those of all functions, if it has any.
    pub fn inlined_calls(&self) -> Option<usize> {
        let tables = u32_at(self.record, TABLE_COUNT)? as usize;
        let data = usize::from(*self.record.get(self.tail() + 3)?);
        let offset = u32_at(self.record, self.tail() + 4 * (1 + tables + INLINED_CALLS))?;
        (tables > INLINED_CALL_TABLE && data > INLINED_CALLS && offset != u32::MAX)
            .then_some(offset as usize)
    }

    /// The innermost call that an instruction is part of.
    pub fn inlined_at(&self, address: u64, inlining: &[u8]) -> Option<InlinedCall<'a>> {
        self.inlined_calls()?;
        let index = self.value(self.tail() + 4 * (1 + INLINED_CALL_TABLE), address)?;
        self.inlined_call(index.try_into().ok()?, inlining)
    }

    /// One of its calls, given those of all functions.
    pub fn inlined_call(&self, index: usize, inlining: &[u8]) -> Option<InlinedCall<'a>> {
        let is_new = self.pools.has_start_lines;
        let (bytes, name) = if is_new { (16, 4) } else { (20, 12) };
        let call = inlining.get(self.inlined_calls()? + index * bytes..)?;
        let site = self.extent.start.checked_add(u32_at(call, name + 4)?.into())?;
        Some(InlinedCall {
            name: self.pools.name_at(u32_at(call, name)?)?,
            first_line: if is_new { u32_at(call, name + 8)? } else { 0 },
            site: Some(site).filter(|site| self.extent.contains(site))?,
        })
    }

    /// The value for an address, in the table that a field of the record leads to. A table is
    /// pairs of a change in the value and a length of code.
    fn value(&self, field: usize, address: u64) -> Option<i32> {
        let offset = u32_at(self.record, field).filter(|&offset| offset != 0)? as usize;
        let mut rest = self.pools.values.get(offset..)?;
        let mut number = || {
            let length = 1 + rest.iter().take(5).position(|byte| byte & 0x80 == 0)?;
            let bytes = rest.split_off(..length)?;
            Some(bytes.iter().rfold(0u32, |value, byte| value << 7 | u32::from(byte & 0x7f)))
        };
        let (mut value, mut end) = (-1i32, self.extent.start);
        while end <= address {
            let zigzag = number().filter(|&change| change != 0 || end == self.extent.start)?;
            value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
            end = end.checked_add(number()?.into())?;
        }
        Some(value)
    }
}
