//! The three formats of line table. Each function gives the distance from a code object's first
//! line to that of the instruction at `offset` bytes, or `None` if that has no line.

fn pairs(mut table: impl Iterator<Item = u8>) -> impl Iterator<Item = (u64, i8)> {
    core::iter::from_fn(move || Some((table.next()?.into(), table.next()? as i8)))
}

/// 3.9: steps of address and line.
pub(super) fn by_steps(table: impl Iterator<Item = u8>, offset: u64) -> Option<i64> {
    let mut address = 0;
    let before = pairs(table).take_while(|(step, _)| {
        address += step;
        address <= offset
    });
    Some(before.map(|(_, step)| i64::from(step)).sum())
}

/// 3.10: ranges, each with a step of line.
pub(super) fn by_ranges(table: impl Iterator<Item = u8>, offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for (length, step) in pairs(table) {
        let has_line = step != i8::MIN;
        line += if has_line { step.into() } else { 0 };
        end += length;
        if offset < end {
            return has_line.then_some(line);
        }
    }
    None
}

/// 3.11 and later: entries of several kinds, of which only the first byte has its top bit set.
#[inline]
pub(super) fn by_locations(mut table: impl Iterator<Item = u8>, offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    loop {
        let head = table.find(|byte| byte & 0x80 != 0)?;
        let kind = head >> 3 & 15;
        line += match kind {
            10..=12 => i64::from(kind - 10),
            13 | 14 => signed_varint(&mut table)?,
            _ => 0,
        };
        end += 2 * u64::from((head & 7) + 1);
        if offset < end {
            return (kind != 15).then_some(line);
        }
    }
}

fn signed_varint(table: &mut impl Iterator<Item = u8>) -> Option<i64> {
    let mut value = 0;
    for shift in (0..36).step_by(6) {
        let byte = table.next()?;
        value |= i64::from(byte & 63) << shift;
        if byte & 64 == 0 {
            return Some(if value & 1 == 1 { -(value >> 1) } else { value >> 1 });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_go_backwards_jump_far_and_may_be_missing() {
        let steps = |offset| by_steps([0, 1, 4, 127, 0, 73, 6, 0xfe].into_iter(), offset);
        assert_eq!([0, 3, 4, 9, 10].map(steps), [1, 1, 201, 201, 199].map(Some));

        let ranges = |offset| by_ranges([4, 1, 2, 0x80, 0, 127, 2, 3].into_iter(), offset);
        assert_eq!([0, 4, 6, 8].map(ranges), [Some(1), None, Some(131), None]);

        let table = [0xd9, 4, 9, 0xf8, 0xe8, 0x50, 0x06, 0xf0, 0x05, 0, 1, 1];
        let locations = |offset| by_locations(table.into_iter(), offset);
        assert_eq!([2, 4, 6, 8, 10].map(locations), [Some(1), None, Some(201), Some(199), None]);
    }
}
