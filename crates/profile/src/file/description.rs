//! What a block says about itself, so that a reader can pass over it without unpacking it.

use minicbor::{Decode, Encode};

use super::block::{self, MAX_EXPANSION, Unreadable};
use crate::word::named_enum;

named_enum! {
    /// What a block holds.
    Kind {
        /// Events, as records of tagged fields.
        Definitions = "definitions",
        /// Stacks, in columns.
        Stacks = "stacks",
        /// Samples of one measure, in columns.
        Samples = "samples",
        /// Lifetimes, in columns.
        Lifetimes = "lifetimes",
        /// Waits, in columns.
        Waits = "waits",
        /// Resident sizes, in columns.
        Resident = "resident",
    }
}

/// It is stored uncompressed, between a block's header and its payload.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Description {
    #[n(0)]
    pub kind: Kind,
    /// How many events there are.
    #[n(1)]
    pub count: u64,
    /// For samples, the id of their measure.
    #[n(2)]
    pub measure: Option<u32>,
    /// The earliest and the latest time of an event, if they have times.
    #[n(3)]
    pub times_ns: Option<(u64, u64)>,
    /// The tag of each column in the payload, in order.
    #[n(4)]
    pub columns: Option<Vec<u32>>,
}

impl Description {
    pub fn new(kind: Kind) -> Self {
        Self { kind, count: 0, measure: None, times_ns: None, columns: None }
    }

    /// The whole block: this description, and the payload that it describes.
    pub fn seal(&self, recording: u128, sequence: u64, payload: &[u8]) -> Vec<u8> {
        // Names are most of a file, and the higher level makes them 8% smaller. Columns of numbers
        // gain nothing from it.
        let zstd_level = if self.kind == Kind::Definitions { 6 } else { 3 };
        block::seal(recording, sequence, &self.to_bytes(), payload, zstd_level)
    }

    /// Counts one more event.
    pub fn add(&mut self, time_ns: Option<u64>) {
        self.count += 1;
        if let Some(time_ns) = time_ns {
            let (first, last) = self.times_ns.unwrap_or((time_ns, time_ns));
            self.times_ns = Some((first.min(time_ns), last.max(time_ns)));
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        minicbor::to_vec(self).expect("it is written to memory")
    }

    /// Splits the stored part of a block into the description and the compressed payload.
    pub fn parse(stored: &[u8]) -> Result<(Self, &[u8]), Unreadable> {
        let mut decoder = minicbor::Decoder::new(stored);
        let description: Self = decoder.decode().map_err(|_| Unreadable::Malformed)?;
        let compressed = &stored[decoder.position()..];
        // Readers make room by the count, and each event takes a byte at least.
        let most_events = (compressed.len() * MAX_EXPANSION) as u64;
        if description.count > most_events {
            Err(Unreadable::Malformed)
        } else {
            Ok((description, compressed))
        }
    }
}
