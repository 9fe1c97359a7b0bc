//! Events to blocks.

use super::block;
use super::event::Event;
use super::payload::Payload;

/// Take a block once [`Encoder::pending_bytes`] passes this, to stay far below
/// [`MAX_BLOCK_BYTES`](super::MAX_BLOCK_BYTES).
pub const FLUSH_BYTES: usize = 4 << 20;

/// Gathers one recording's events into numbered blocks.
///
/// A recording's first block has number 0. [`Event::End`] belongs in its last block, since that is
/// how a reader knows that nothing was cut off.
pub struct Encoder {
    recording_id: u128,
    sequence: u64,
    payload: Payload,
    pending_bytes: usize,
}

impl Encoder {
    /// Starts a recording at sequence number 0, or continues one at its `next_sequence`.
    pub fn new(recording_id: u128, first_sequence: u64) -> Self {
        Self {
            recording_id,
            sequence: first_sequence,
            payload: Payload::default(),
            pending_bytes: 0,
        }
    }

    /// Adds an event to the next block.
    pub fn push(&mut self, event: &Event) {
        self.pending_bytes += self.payload.push(event);
    }

    /// Whether nothing was pushed since the last block.
    pub fn is_empty(&self) -> bool {
        self.pending_bytes == 0
    }

    /// An upper bound on the size of the pushed events, before compression.
    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    /// Returns the pushed events as one block, with its sequence number.
    pub fn take_block(&mut self) -> (u64, Vec<u8>) {
        let sequence = self.sequence;
        let payload = std::mem::take(&mut self.payload).to_bytes();
        self.sequence = sequence.saturating_add(1);
        self.pending_bytes = 0;
        (sequence, block::seal(self.recording_id, sequence, &payload))
    }
}
