//! Events to blocks.

use super::columns::{Packer, Row};
use super::definitions;
use super::description::{Description, Kind};
use super::event::{Event, Lifetime, Resident, Sample, Stack, Wait};

/// Take the blocks once [`Encoder::pending_bytes`] passes this, to stay far below
/// [`MAX_BLOCK_BYTES`](super::MAX_BLOCK_BYTES).
pub const FLUSH_BYTES: usize = 1 << 20;

/// Gathers one recording's events into numbered blocks. A recording's first block has number 0.
pub struct Encoder {
    recording_id: u128,
    sequence: u64,
    pending: Pending,
}

#[derive(Default)]
struct Pending {
    definitions: Records,
    stacks: Vec<Packer<Stack>>,
    samples: Vec<Packer<Sample>>,
    lifetimes: Vec<Packer<Lifetime>>,
    waits: Vec<Packer<Wait>>,
    resident: Vec<Packer<Resident>>,
    /// [`Event::End`] goes in the last block, since that tells a reader that nothing was cut off.
    end: Records,
    bytes: usize,
}

#[derive(Default)]
struct Records {
    count: u64,
    payload: Vec<u8>,
}

impl Records {
    fn push(&mut self, event: &Event) -> usize {
        let before = self.payload.len();
        definitions::put(event, &mut self.payload);
        self.count += 1;
        self.payload.len() - before
    }

    fn finish(self) -> (Description, Vec<u8>) {
        (Description { count: self.count, ..Description::new(Kind::Definitions) }, self.payload)
    }
}

impl Encoder {
    /// Starts a recording at sequence number 0, or continues one at its `next_sequence`.
    pub fn new(recording_id: u128, first_sequence: u64) -> Self {
        Self { recording_id, sequence: first_sequence, pending: Pending::default() }
    }

    /// Adds an event to the next blocks.
    pub fn push(&mut self, event: &Event) {
        fn pack<T: Row>(packers: &mut Vec<Packer<T>>, row: &T) -> usize {
            Packer::find(packers, row).push(row)
        }
        let pending = &mut self.pending;
        pending.bytes += match event {
            Event::Stack(row) => pack(&mut pending.stacks, row),
            Event::Sample(row) => pack(&mut pending.samples, row),
            Event::Lifetime(row) => pack(&mut pending.lifetimes, row),
            Event::Wait(row) => pack(&mut pending.waits, row),
            Event::Resident(row) => pack(&mut pending.resident, row),
            Event::End { .. } => pending.end.push(event),
            _ => pending.definitions.push(event),
        };
    }

    /// Whether nothing was pushed since the last blocks were taken.
    pub fn is_empty(&self) -> bool {
        self.pending.bytes == 0
    }

    /// The number that its next block will have.
    pub fn next_sequence(&self) -> u64 {
        self.sequence
    }

    /// The size of the pushed events, before compression.
    pub fn pending_bytes(&self) -> usize {
        self.pending.bytes
    }

    /// Returns the pushed events as one block or more, after the sequence number of the last.
    ///
    /// Definitions and stacks come first. So if the write is cut short, no sample that was stored
    /// lacks what it refers to.
    pub fn take_blocks(&mut self) -> (u64, Vec<u8>) {
        let Pending { definitions, stacks, samples, lifetimes, waits, resident, end, bytes } =
            std::mem::take(&mut self.pending);
        let definitions = (definitions.count > 0 || bytes == 0).then(|| definitions.finish());
        let payloads = (definitions.into_iter())
            .chain(stacks.into_iter().map(Packer::finish))
            .chain(samples.into_iter().map(Packer::finish))
            .chain(lifetimes.into_iter().map(Packer::finish))
            .chain(waits.into_iter().map(Packer::finish))
            .chain(resident.into_iter().map(Packer::finish))
            .chain((end.count > 0).then(|| end.finish()));
        let (mut last, mut blocks) = (self.sequence, Vec::new());
        for (description, payload) in payloads {
            last = self.sequence;
            self.sequence = last.saturating_add(1);
            blocks.extend(description.seal(self.recording_id, last, &payload));
        }
        (last, blocks)
    }
}
