//! The parts of a file: chunks, each with its own types, constant pools and events.

use rustc_hash::FxHashMap;

use super::cursor::{Cursor, DAMAGED};
use super::types::{Type, Types};
use super::{CHECKPOINT_EVENT, HEADER_BYTES, MAGIC};
use crate::Error;

pub struct Chunk<'a> {
    /// Everything after the header.
    body: &'a [u8],
    /// In nanoseconds since 1970.
    pub start_ns: u64,
    pub duration_ns: u64,
    start_ticks: u64,
    ticks_per_second: u64,
    pub types: Types,
    /// The bytes from the start of each constant, by its type and key.
    constants: FxHashMap<(u64, u64), &'a [u8]>,
}

/// The chunks that are whole, and how many bytes follow them.
pub fn split(mut bytes: &[u8]) -> Result<(Vec<Chunk<'_>>, usize), Error> {
    let mut chunks = Vec::new();
    while let Some(chunk) = Chunk::parse(bytes)? {
        bytes = &bytes[HEADER_BYTES + chunk.body.len()..];
        chunks.push(chunk);
    }
    Ok((chunks, bytes.len()))
}

impl<'a> Chunk<'a> {
    /// `None` if it is cut short, or its writer has not finished it.
    fn parse(bytes: &'a [u8]) -> Result<Option<Self>, Error> {
        let Some(header) = bytes.get(..HEADER_BYTES).filter(|it| it.starts_with(MAGIC)) else {
            return Ok(None);
        };
        match header[4..6] {
            [0, 1 | 2] => {}
            [0, 0] => {
                return Err(Error::Jfr(
                    "it is in the format of Oracle's JDK 7 and 8; open it in Mission Control, or \
                     record with OpenJDK 8 or later",
                ));
            }
            _ => return Err(Error::Jfr("its version is newer than 2, or it is damaged")),
        }
        let (fields, _) = header[8..].as_chunks();
        let [size, _, metadata_offset, start_ns, duration_ns, start_ticks, ticks_per_second] =
            std::array::from_fn(|index| u64::from_be_bytes(fields[index]));
        let Some(whole) = bytes.get(..size as usize).filter(|_| size > 0 && metadata_offset > 0)
        else {
            return Ok(None);
        };
        let body = whole.get(HEADER_BYTES..).filter(|_| ticks_per_second > 0).ok_or(DAMAGED)?;
        let (_, metadata) =
            Cursor(whole.get(metadata_offset as usize..).ok_or(DAMAGED)?).event()?;
        let (types, constants) = (Types::parse(metadata)?, FxHashMap::default());
        let mut chunk =
            Self { body, start_ns, duration_ns, start_ticks, ticks_per_second, types, constants };
        for event in chunk.events() {
            if let (CHECKPOINT_EVENT, checkpoint) = event? {
                chunk.add_constants(checkpoint)?;
            }
        }
        Ok(Some(chunk))
    }

    /// Each event's type and fields.
    pub fn events(&self) -> impl Iterator<Item = Result<(u64, Cursor<'a>), Error>> + use<'a> {
        let mut rest = Cursor(self.body);
        std::iter::from_fn(move || (!rest.0.is_empty()).then(|| rest.event()))
    }

    fn add_constants(&mut self, mut checkpoint: Cursor<'a>) -> Result<(), Error> {
        // Its start, its duration, the way back to an earlier one, and its kind.
        for _ in 0..3 {
            checkpoint.number()?;
        }
        checkpoint.take(1)?;
        for _ in 0..checkpoint.count()? {
            let kind = self.types.get(checkpoint.number()?)?;
            for _ in 0..checkpoint.count()? {
                self.constants.insert((kind.id, checkpoint.number()?), checkpoint.0);
                self.types.skip(kind, &mut checkpoint)?;
            }
        }
        Ok(())
    }

    pub fn constant(&self, kind: &Type, key: u64) -> Option<Cursor<'a>> {
        self.constants.get(&(kind.id, key)).copied().map(Cursor)
    }

    /// A length of time, or 0 for a negative one.
    pub fn nanoseconds(&self, ticks: u64) -> u64 {
        self.signed_ns(ticks).clamp(0, u64::MAX.into()) as u64
    }

    /// A moment, in nanoseconds since 1970.
    pub fn unix_time_ns(&self, ticks: u64) -> u64 {
        let since_start_ns = self.signed_ns(ticks.wrapping_sub(self.start_ticks));
        (i128::from(self.start_ns) + since_start_ns).clamp(0, u64::MAX.into()) as u64
    }

    fn signed_ns(&self, ticks: u64) -> i128 {
        i128::from(ticks.cast_signed()) * 1_000_000_000 / i128::from(self.ticks_per_second)
    }
}
