//! Blocks to events, trusting nothing.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::block::{self, Contents, Header, Piece, Unreadable, VERSION};
use super::definitions::{self, Definitions};
use super::description::{Description, Kind};
use super::packed::{Block, Rows, Storage, StoredRow};
use super::stored::{Damage, Stored, StoredRecording};
use super::version_1;

/// So much of a file is kept in memory, packed, so that most files are read only once and may
/// change at any time after that. Further blocks are read from the file again whenever needed.
const MAX_HELD_BYTES: usize = 16 << 20;

/// Why nothing could be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] io::Error),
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

/// Reads every whole block of a file that is in memory.
///
/// A recording that lacks its end is not damage here; see [`StoredRecording::is_finished`].
pub fn read(bytes: &[u8]) -> Result<Stored, Error> {
    let mut reader = Reader::default();
    reader.add_bytes(bytes);
    reader.finish()
}

/// The same for a regular file, in memory that does not grow with the number of its samples.
pub fn read_file(file: &File) -> Result<Stored, Error> {
    let mut reader = Reader::default();
    reader.add_file(file, 0)?;
    reader.finish()
}

/// A whole block, and where it was found.
struct Found {
    block: Arc<Block>,
    /// A block of version 1 has none.
    description: Option<Description>,
    offset: u64,
    len: usize,
}

/// The tally of faults, so that a thousand of them make one warning.
#[derive(Default)]
struct Faults {
    first_skipped: Option<u64>,
    skipped_bytes: u64,
    missing: u64,
    conflicting: u64,
    unknown_events: u64,
    has_unknown_fields: bool,
}

impl Faults {
    fn skip(&mut self, offset: u64, len: usize) {
        if len > 0 {
            self.first_skipped = Some(self.first_skipped.map_or(offset, |at| at.min(offset)));
            self.skipped_bytes += len as u64;
        }
    }

    fn damage(&self) -> Vec<Damage> {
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

/// Gathers blocks from any number of places, and reads them as one file.
#[derive(Default)]
pub struct Reader {
    /// Each recording's blocks, by sequence number.
    recordings: Vec<BTreeMap<u64, Found>>,
    positions: HashMap<u128, usize>,
    /// The header, offset and length of each block that is short or altered.
    torn: Vec<(Header, u64, usize)>,
    faults: Faults,
    held_bytes: usize,
    has_bytes: bool,
    has_magic: bool,
    newer_version: Option<u32>,
}

/// Reads a file from an offset on, and leaves its own position alone.
struct ReadAt<'a>(&'a File, u64);

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&len| self.1 += len as u64)
    }
}

impl Reader {
    /// Adds blocks that are in memory.
    pub fn add_bytes(&mut self, bytes: &[u8]) {
        block::split(bytes, 0, |piece| self.add(piece, None)).expect("it is read from memory");
    }

    /// Adds the blocks of a regular file, from an offset on.
    pub fn add_file(&mut self, file: &File, offset: u64) -> io::Result<()> {
        let file = Arc::new(file.try_clone()?);
        block::split(ReadAt(&file, offset), offset, |piece| self.add(piece, Some(&file)))
    }

    fn add(&mut self, piece: &Piece<'_>, file: Option<&Arc<File>>) {
        let Piece { offset, bytes, .. } = *piece;
        self.has_magic |= if self.has_bytes { piece.has_magic() } else { block::recognises(bytes) };
        self.has_bytes = true;
        match piece.contents() {
            Contents::Whole { header, .. } | Contents::Torn(header) if header.version > VERSION => {
                self.newer_version.get_or_insert(header.version);
            }
            Contents::Whole { header, stored, trailing } if header.version > 0 => {
                let description = (header.version > 1).then(|| Description::parse(stored));
                let Ok(description) = description.transpose() else {
                    return self.faults.skip(offset, bytes.len());
                };
                let len = bytes.len() - trailing;
                self.faults.skip(offset + len as u64, trailing);
                let storage = match file.filter(|_| self.held_bytes + len > MAX_HELD_BYTES) {
                    Some(file) => Storage::File { file: file.clone(), offset, len },
                    None => {
                        self.held_bytes += len;
                        Storage::Memory(bytes[..len].into())
                    }
                };
                let block = Arc::new(Block::new(header, storage));
                self.insert(Found { block, description: description.map(|it| it.0), offset, len });
            }
            Contents::Torn(header) => self.torn.push((header, offset, bytes.len())),
            Contents::Whole { .. } | Contents::Junk => self.faults.skip(offset, bytes.len()),
        }
    }

    fn insert(&mut self, found: Found) {
        let header = found.block.header;
        let position = *self.positions.entry(header.recording).or_insert_with(|| {
            self.recordings.push(BTreeMap::new());
            self.recordings.len() - 1
        });
        match self.recordings[position].entry(header.sequence) {
            Entry::Vacant(slot) => _ = slot.insert(found),
            Entry::Occupied(first) if first.get().block.header == header => {}
            Entry::Occupied(_) => self.faults.conflicting += 1,
        }
    }

    /// Unpacks the definitions. All other blocks stay packed.
    pub fn finish(self) -> Result<Stored, Error> {
        let Self { recordings, positions, torn, mut faults, .. } = self;
        match (self.has_bytes, self.has_magic, self.newer_version) {
            (false, ..) => return Err(Error::Empty),
            (_, false, _) => return Err(Error::NotAProfile),
            (.., Some(version)) => return Err(Error::NewerVersion(version)),
            _ => {}
        }
        // A write that failed and was tried again has lost nothing.
        for (header, offset, len) in torn {
            let blocks = positions.get(&header.recording).map(|&at| &recordings[at]);
            let whole = blocks.and_then(|blocks| blocks.get(&header.sequence));
            if !whole.is_some_and(|whole| whole.block.header == header && len <= whole.len) {
                faults.skip(offset, len);
            }
        }
        let recordings = recordings.into_iter().filter_map(|blocks| decode(blocks, &mut faults));
        let recordings = Vec::from_iter(recordings);
        if recordings.is_empty() {
            return Err(Error::NothingWhole);
        }
        let has_unknown_fields = faults.has_unknown_fields;
        Ok(Stored { recordings, damage: faults.damage(), has_unknown_fields })
    }
}

/// One recording, unless none of its blocks can be used.
fn decode(blocks: BTreeMap<u64, Found>, faults: &mut Faults) -> Option<StoredRecording> {
    let (&last_sequence, last) = blocks.last_key_value()?;
    let absent = last_sequence - (blocks.len() as u64 - 1);
    faults.missing = faults.missing.saturating_add(absent);

    let mut recording = StoredRecording::new(last.block.header.recording);
    recording.next_sequence = last_sequence.saturating_add(1);
    let (mut has_any, mut has_version_1) = (false, false);
    for Found { block, description, offset, len } in blocks.into_values() {
        has_version_1 |= description.is_none();
        let added = match description {
            Some(description) => add_block(description, block, &mut recording),
            None => add_version_1_block(block, &mut recording),
        };
        match added {
            Ok(Definitions { events, unknown_events, has_unknown_fields }) => {
                recording.events.extend(events);
                faults.unknown_events = faults.unknown_events.saturating_add(unknown_events);
                faults.has_unknown_fields |= has_unknown_fields;
                has_any = true;
            }
            Err(_) => faults.skip(offset, len),
        }
    }
    if has_version_1 {
        version_1::separate_tiers(&mut recording.events);
    }
    has_any.then_some(recording)
}

/// Adds a block's rows to the recording, or returns its definitions.
fn add_block(
    description: Description,
    block: Arc<Block>,
    recording: &mut StoredRecording,
) -> Result<Definitions, Unreadable> {
    fn add<T: StoredRow>(about: Description, block: Arc<Block>, rows: &mut Rows<T>) -> Definitions {
        let mut tags = about.columns.iter().flatten();
        let has_unknown_fields = tags.any(|&tag| tag as usize >= T::COLUMNS.len());
        rows.add_block(about, block);
        Definitions { has_unknown_fields, ..Definitions::default() }
    }
    Ok(match description.kind {
        Kind::Definitions => definitions::parse(&block.payload()?)?,
        Kind::Stacks => add(description, block, &mut recording.stacks),
        Kind::Samples => add(description, block, &mut recording.samples),
        Kind::Lifetimes => add(description, block, &mut recording.lifetimes),
        Kind::Waits => add(description, block, &mut recording.waits),
        Kind::Resident => add(description, block, &mut recording.resident),
        Kind::Other(_) => Definitions { unknown_events: description.count, ..Default::default() },
    })
}

fn add_version_1_block(
    block: Arc<Block>,
    recording: &mut StoredRecording,
) -> Result<Definitions, Unreadable> {
    let bytes = block.payload()?;
    let payload = version_1::Payload::parse(&bytes)?;
    let definitions = payload.definitions();
    let count = payload.stack_count() as u64;
    recording
        .stacks
        .add_block(Description { count, ..Description::new(Kind::Stacks) }, block.clone());
    let mut samples = Description::new(Kind::Samples);
    payload.sample_times().for_each(|time_ns| samples.add(Some(time_ns)));
    recording.samples.add_block(samples, block);
    Ok(definitions)
}
