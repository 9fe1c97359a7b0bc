//! Copies of what a running recording has written so far.

use std::io::{self, Read, Write};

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

/// Copies the blocks of a recording from the one numbered `first` on, and numbers them from `new_first`
/// on. It fails if the source also holds another recording.
pub fn copy_from_block(
    source: impl Read,
    (id, first): (u128, u64),
    new_first: u64,
    mut sink: impl Write,
) -> io::Result<()> {
    let mut result = Ok(());
    block::split(source, 0, |piece| match piece.contents() {
        _ if result.is_err() => {}
        Contents::Whole { header, .. } if header.recording != id => {
            result =
                Err(io::Error::other("it holds other recordings too; give this one its own file"));
        }
        Contents::Whole { mut header, stored, .. } if header.sequence >= first => {
            header.sequence = header.sequence - first + new_first;
            result = sink.write_all(&header.frame_for(id, stored));
        }
        _ => {}
    })?;
    result
}
