//! Blocks to events, trusting nothing.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};

use super::block::{self, Contents, Header, VERSION};
use super::payload::Payload;
use super::stored::{Damage, Stored, StoredRecording};

/// Why nothing could be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// There are no bytes.
    #[error("the file is empty")]
    Empty,
    /// No block starts anywhere in it.
    #[error("not a softstep profile")]
    NotAProfile,
    /// Blocks start in it, but none is whole.
    #[error("the file is damaged or cut short, and no part of it is whole")]
    NothingWhole,
    /// A newer softstep wrote it.
    #[error(
        "the file has format version {0}, but this softstep reads only up to version {VERSION}; \
         upgrade softstep"
    )]
    NewerVersion(u32),
}

/// A block whose checksums hold.
struct Block<'a> {
    header: Header,
    stored: &'a [u8],
    offset: usize,
    len: usize,
}

/// One recording's blocks, by sequence number.
type Run<'a> = BTreeMap<u64, Block<'a>>;

/// The tally of faults, so that a thousand of them make one warning.
#[derive(Default)]
struct Faults {
    first_skipped: Option<usize>,
    skipped_bytes: usize,
    missing: u64,
    conflicting: u64,
    unknown_events: u64,
}

impl Faults {
    fn skip(&mut self, offset: usize, len: usize) {
        if len > 0 {
            self.first_skipped = Some(self.first_skipped.map_or(offset, |at| at.min(offset)));
            self.skipped_bytes += len;
        }
    }

    fn into_damage(self) -> Vec<Damage> {
        let bytes = self.skipped_bytes;
        let kinds = [
            (self.first_skipped).map(|offset| Damage::Skipped { offset, bytes }),
            (self.missing > 0).then_some(Damage::MissingBlocks(self.missing)),
            (self.conflicting > 0).then_some(Damage::ConflictingBlocks(self.conflicting)),
            (self.unknown_events > 0).then_some(Damage::UnknownEvents(self.unknown_events)),
        ];
        kinds.into_iter().flatten().collect()
    }
}

/// Reads every whole block of a file, in time and memory proportional to its size.
///
/// A recording that lacks its end is not damage here; see [`StoredRecording::is_finished`].
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    if bytes.is_empty() {
        return Err(Error::Empty);
    }
    if !block::recognises(bytes) {
        return Err(Error::NotAProfile);
    }
    let pieces: Vec<_> = block::pieces(bytes).collect();
    let mut faults = Faults::default();
    let recordings: Vec<_> = sort_into_runs(&pieces, &mut faults)?
        .into_iter()
        .filter_map(|run| decode(&run, &mut faults))
        .collect();
    if recordings.is_empty() {
        return Err(Error::NothingWhole);
    }
    Ok(Stored { recordings, damage: faults.into_damage() })
}

fn sort_into_runs<'a>(
    pieces: &'a [block::Piece<'_>],
    faults: &mut Faults,
) -> Result<Vec<Run<'a>>, Error> {
    let mut runs: Vec<Run<'a>> = Vec::new();
    let mut run_of = HashMap::new();
    let mut torn = Vec::new();
    for piece in pieces {
        match piece.contents() {
            Contents::Whole { header, .. } | Contents::Torn(header) if header.version > VERSION => {
                return Err(Error::NewerVersion(header.version));
            }
            Contents::Whole { header, stored, trailing } if header.version == VERSION => {
                let len = piece.len - trailing;
                faults.skip(piece.offset + len, trailing);
                let run = *run_of.entry(header.recording).or_insert_with(|| {
                    runs.push(Run::new());
                    runs.len() - 1
                });
                match runs[run].entry(header.sequence) {
                    Entry::Vacant(slot) => {
                        slot.insert(Block { header, stored, offset: piece.offset, len });
                    }
                    Entry::Occupied(first) if first.get().header == header => {}
                    Entry::Occupied(_) => faults.conflicting += 1,
                }
            }
            Contents::Torn(header) => torn.push((header, piece)),
            Contents::Whole { .. } | Contents::Junk => faults.skip(piece.offset, piece.len),
        }
    }
    // A write that failed and was tried again has lost nothing.
    for (header, piece) in torn {
        let whole = (run_of.get(&header.recording)).and_then(|&at| runs[at].get(&header.sequence));
        if !whole.is_some_and(|whole| whole.header == header && piece.len <= whole.len) {
            faults.skip(piece.offset, piece.len);
        }
    }
    Ok(runs)
}

fn decode(run: &Run<'_>, faults: &mut Faults) -> Option<StoredRecording> {
    let (&last_sequence, last) = run.last_key_value()?;
    let absent = last_sequence - (run.len() as u64 - 1);
    faults.missing = faults.missing.saturating_add(absent);

    let mut recording = StoredRecording::new(last.header.recording);
    recording.next_sequence = last_sequence.saturating_add(1);
    let mut any_whole = false;
    for block in run.values() {
        let unpacked = block.header.unpack(block.stored);
        match unpacked.as_deref().and_then(Payload::parse) {
            Some(payload) => {
                faults.unknown_events += payload.add_to(&mut recording);
                any_whole = true;
            }
            None => faults.skip(block.offset, block.len),
        }
    }
    any_whole.then_some(recording)
}
