//! Blocks that stay packed until they are needed, and lists of rows that are made of such blocks.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::{fmt, iter};

use super::block::{Contents, Header, Piece, Unreadable};
use super::columns::{Packer, Row, Unpacker};
use super::description::Description;
use super::event::{Lifetime, Resident, Sample, Stack, Wait};
use super::version_1;

/// So many rows that were added one by one are packed together.
const ROWS_PER_BLOCK: usize = 1 << 15;

/// Where the framed bytes of a block are.
pub enum Storage {
    Memory(Box<[u8]>),
    File { file: Arc<File>, offset: u64, len: usize },
}

/// A block whose checksums have held.
pub struct Block {
    pub header: Header,
    storage: Storage,
    /// Why its rows could not be yielded, the first time that happened.
    failure: OnceLock<Unreadable>,
}

impl Block {
    pub fn new(header: Header, storage: Storage) -> Self {
        Self { header, storage, failure: OnceLock::new() }
    }

    fn pack<T: Row>(packer: Packer<T>) -> (Description, Arc<Self>) {
        let (description, payload) = packer.finish();
        let bytes = description.seal(0, 0, &payload);
        let Contents::Whole { header, .. } = Piece::new(0, &bytes).contents() else {
            unreachable!("a block that was just sealed is whole")
        };
        (description, Arc::new(Self::new(header, Storage::Memory(bytes.into()))))
    }

    /// The payload, decompressed.
    pub fn payload(&self) -> Result<Vec<u8>, Unreadable> {
        let mut buffer;
        let bytes = match &self.storage {
            Storage::Memory(bytes) => &bytes[..],
            Storage::File { file, offset, len } => {
                buffer = vec![0; *len];
                file.read_exact_at(&mut buffer, *offset).or(Err(Unreadable::Changed))?;
                &buffer
            }
        };
        match Piece::new(0, bytes).contents() {
            Contents::Whole { header, stored, .. } if header == self.header => match header.version
            {
                1 => header.unpack(stored),
                _ => header.unpack(Description::parse(stored)?.1),
            },
            _ => Err(Unreadable::Changed),
        }
    }
}

/// A row that a list can hold.
pub trait StoredRow: Row + 'static {
    /// The rows of this type in a block of format version 1, which had only stacks and samples.
    fn in_version_1(_: version_1::Payload<'_>) -> Box<dyn Iterator<Item = Self>> {
        Box::new(iter::empty())
    }
}

impl StoredRow for Stack {
    fn in_version_1(payload: version_1::Payload<'_>) -> Box<dyn Iterator<Item = Self>> {
        Box::new(payload.stacks())
    }
}

impl StoredRow for Sample {
    fn in_version_1(payload: version_1::Payload<'_>) -> Box<dyn Iterator<Item = Self>> {
        Box::new(payload.samples())
    }
}

impl StoredRow for Lifetime {}
impl StoredRow for Wait {}
impl StoredRow for Resident {}

/// A list of rows of one type, such as samples. It is unpacked one block at a time, whenever it is
/// read. Samples keep their order within each measure.
#[derive(Clone)]
pub struct Rows<T> {
    blocks: Vec<(Description, Arc<Block>)>,
    /// How many rows the blocks say that they hold.
    packed_len: u64,
    /// The latest rows, until there are enough for a block.
    loose: Vec<T>,
}

impl<T> Default for Rows<T> {
    fn default() -> Self {
        Self { blocks: Vec::new(), packed_len: 0, loose: Vec::new() }
    }
}

impl<T: StoredRow> Rows<T> {
    /// Adds a row at the end.
    pub fn push(&mut self, row: T) {
        self.loose.push(row);
        if self.loose.len() == ROWS_PER_BLOCK {
            let mut packers = Vec::new();
            self.loose.drain(..).for_each(|row| _ = Packer::find(&mut packers, &row).push(&row));
            packers
                .into_iter()
                .map(Block::pack)
                .for_each(|(about, block)| self.add_block(about, block));
        }
    }

    /// Adds a block. There must be no loose rows, which it would overtake.
    pub(super) fn add_block(&mut self, description: Description, block: Arc<Block>) {
        if description.count > 0 {
            self.packed_len = self.packed_len.saturating_add(description.count);
            self.blocks.push((description, block));
        }
    }

    /// How many rows there are, if no block is damaged.
    pub fn len(&self) -> u64 {
        self.packed_len.saturating_add(self.loose.len() as u64)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The latest time of any row, or 0. Nothing is unpacked for it.
    pub fn last_time_ns(&self) -> u64 {
        let packed = self.blocks.iter().filter_map(|(description, _)| description.times_ns);
        let loose = self.loose.iter().filter_map(Row::time_ns);
        packed.map(|(_, last_ns)| last_ns).chain(loose).max().unwrap_or(0)
    }

    /// Every row. A block that cannot be unpacked is skipped, and is then among the
    /// [`failures`](Self::failures).
    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.select(|_| true)
    }

    fn select(&self, is_wanted: impl Fn(Option<u32>) -> bool + Copy) -> impl Iterator<Item = T> {
        let blocks = self.blocks.iter().filter(move |(about, _)| is_wanted(about.measure));
        let packed = blocks.filter_map(|(description, block)| {
            unpack(description, block).inspect_err(|&why| _ = block.failure.set(why)).ok()
        });
        let loose = self.loose.iter().copied().filter(move |row| is_wanted(row.measure()));
        packed.flatten().chain(loose)
    }

    /// Why each block was skipped that has been skipped so far.
    pub fn failures(&self) -> impl Iterator<Item = Unreadable> {
        self.blocks.iter().filter_map(|(_, block)| block.failure.get().copied())
    }
}

impl Rows<Sample> {
    /// The samples of one measure. The blocks of other measures are not unpacked.
    pub fn of_measure(&self, measure: u32) -> impl Iterator<Item = Sample> {
        self.select(move |own| own.unwrap_or(0) == measure)
    }
}

enum Unpacked<T> {
    Columns(Unpacker<T>),
    Version1(Box<dyn Iterator<Item = T>>),
}

impl<T: Row> Iterator for Unpacked<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        match self {
            Self::Columns(rows) => rows.next(),
            Self::Version1(rows) => rows.next(),
        }
    }
}

fn unpack<T: StoredRow>(about: &Description, block: &Block) -> Result<Unpacked<T>, Unreadable> {
    let payload = block.payload()?;
    Ok(match block.header.version {
        1 => Unpacked::Version1(T::in_version_1(version_1::Payload::parse(&payload)?)),
        _ => Unpacked::Columns(Unpacker::new(about, payload)?),
    })
}

impl<T: StoredRow> Extend<T> for Rows<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, rows: I) {
        rows.into_iter().for_each(|row| self.push(row));
    }
}

impl<T: StoredRow> FromIterator<T> for Rows<T> {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        let mut list = Self::default();
        list.extend(rows);
        list
    }
}

impl<T: StoredRow + PartialEq> PartialEq for Rows<T> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<T: StoredRow + fmt::Debug> fmt::Debug for Rows<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
