//! Writes records into the spool, in this image's name.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use softstep_spool::{Author, Limit, Record, Spool};

use super::mapping::spool;
use super::notify::wake_if_idle;
use crate::sys;

struct Writer {
    /// The image's id, or 0 before it has been announced.
    image: AtomicU64,
    /// A bit for each [`Limit`] that this image has reported.
    limits_reported: AtomicU32,
    generation: AtomicU32,
}

static WRITER: Writer = Writer {
    image: AtomicU64::new(0),
    limits_reported: AtomicU32::new(0),
    generation: AtomicU32::new(0),
};

/// Writes as this image from now on. After `fork`, gives the parent's id.
pub(super) fn begin_image(image: u64) -> Option<u64> {
    WRITER.limits_reported.store(0, Relaxed);
    Some(WRITER.image.swap(image, Relaxed)).filter(|&parent| parent != 0)
}

/// How many spools the process has had before this one. An id holds only in its own generation.
#[inline]
pub fn generation() -> u32 {
    WRITER.generation.load(Relaxed)
}

pub(super) fn begin_generation() {
    WRITER.generation.fetch_add(1, Relaxed);
}

#[inline]
pub fn author(time_ns: u64) -> Author {
    Author { image: WRITER.image.load(Relaxed), time_ns }
}

/// Stores a record, and says whether there was room.
pub fn emit(record: Record) -> bool {
    emit_with(record, &[])
}

/// The same, for a record whose text is these parts joined.
#[inline(never)]
pub fn emit_with(record: Record, text: &[&[u8]]) -> bool {
    spool().is_some_and(|spool| emit_at(spool, sys::time::now_ns(), record, text.iter().copied()))
}

/// The same, with a time of the caller's choosing.
pub fn emit_at<'a>(
    spool: Spool,
    time_ns: u64,
    record: Record,
    text: impl Iterator<Item = &'a [u8]> + Clone,
) -> bool {
    let is_stored = spool.write_record(author(time_ns), record, text);
    wake_if_idle(spool.control());
    is_stored
}

/// Reports, once for each image, that sampling falls short in some way.
pub fn emit_limit(limit: Limit) {
    let bit = 1 << limit as u32;
    if WRITER.limits_reported.load(Relaxed) & bit == 0 && emit(Record::Limited { limit }) {
        WRITER.limits_reported.fetch_or(bit, Relaxed);
    }
}
