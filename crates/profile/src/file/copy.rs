//! Setting aside what a running recording has written so far.

use super::block::{self, Contents};
use super::encoder::Encoder;
use super::event::Event;

/// The file's whole blocks as a finished recording with a new id, so that `merge` counts it beside
/// whatever the original goes on to hold. `None` if the file also holds another recording.
pub fn closed_copy(bytes: &[u8], id: u128, new_id: u128, end_ns: u64) -> Option<Vec<u8>> {
    let mut copy = Vec::with_capacity(bytes.len());
    let (mut next_sequence, mut is_shared) = (0, false);
    let split = block::split(bytes, 0, |piece| {
        if let Contents::Whole { header, stored, .. } = piece.contents() {
            is_shared |= header.recording != id;
            copy.extend(header.frame_for(new_id, stored));
            next_sequence = header.sequence.saturating_add(1).max(next_sequence);
        }
    });
    split.expect("it is read from memory");
    let mut last = Encoder::new(new_id, next_sequence);
    last.push(&Event::End { time_ns: end_ns });
    copy.extend(last.take_blocks().1);
    (!is_shared).then_some(copy)
}
