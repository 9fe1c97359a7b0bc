//! Where a frame was before its code was thrown away.
//!
//! V8 makes each frame of such code return to a trampoline, which calls the deoptimiser. The frame may
//! live on for long. The table of safepoints, which follows the instructions, pairs each call's return
//! address with its trampoline.

use softstep_unwind::Memory;

use super::code::{Code, Kind};
use super::heap::Heap;
use crate::read::Fields;

/// From the count of entries.
const FORMAT: u64 = 4;
const TURBOFAN_HEADER_END: u64 = 8;
/// From the start of the table.
const MAGLEV_HEADER_BYTES: u64 = 16;
/// A call takes at least so many bytes, so a table cannot have more entries than that allows.
const MIN_CALL_BYTES: u64 = 2;

impl<M: Memory> Heap<'_, M> {
    /// The offset of the return address that a trampoline at this offset has replaced.
    pub fn return_offset(&self, code: Code, trampoline: u64) -> Option<u64> {
        let size = u64::from(self.memory.u32_at(code.object, self.layout.code.size)?);
        let (table, count_field) = (code.start + size, self.layout.safepoint_count);
        let number = |address, bytes| {
            let digits = self.memory.bytes(address, bytes).zip((0..u64::BITS).step_by(8));
            digits.map(|(byte, shift)| u64::from(byte) << shift).sum::<u64>()
        };
        let count = number(table + count_field, 4).min(size / MIN_CALL_BYTES);
        // A flag, and then the widths of an entry's registers, of its offsets and of its index.
        let format = Some(number(table + count_field + FORMAT, 4)).filter(|it| it & 1 == 1)?;
        let [register_bytes, offset_bytes, index_bytes] = [1, 4, 7].map(|it| format >> it & 7);
        // Maglev's entries have a count of slots too.
        let (header_bytes, slot_bytes) = match code.kind {
            Kind::Maglev => (MAGLEV_HEADER_BYTES, 1),
            _ => (count_field + TURBOFAN_HEADER_END, 0),
        };
        let entry_bytes = 2 * offset_bytes + index_bytes + slot_bytes + register_bytes;
        let mut entries = (0..count).map(|index| table + header_bytes + index * entry_bytes);
        // A trampoline's offset is stored plus 1, since most calls have none.
        let is_its = |&entry: &u64| {
            number(entry + offset_bytes + index_bytes, offset_bytes) == trampoline + 1
        };
        entries.find(is_its).map(|entry| number(entry, offset_bytes))
    }
}
