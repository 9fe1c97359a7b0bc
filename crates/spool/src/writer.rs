//! Puts entries into a spool. It takes no lock that it would wait for, makes no system call, and
//! may interrupt itself, so it is fit for a signal handler.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::{Class, Lane};
use crate::record::Word;
use crate::{Block, MAX_TEXT_BYTES, Measure, Record, SampleHeader, Spool, StackBuffer, Wake};

/// Every entry starts with its length in words, its time and its image.
pub(crate) const PREFIX_WORDS: usize = 3;

/// Who writes an entry, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Author {
    /// The image's id, which is never 0.
    pub image: u64,
    /// The time on `CLOCK_MONOTONIC`.
    pub time_ns: u64,
}

/// How much of a lane an entry may fill.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    Whole,
    /// Allocations and wake-ups leave a quarter, so that a flood of them costs no samples of time.
    Most,
}

/// A lane that is held, with room for the entry that is being written.
struct Claim<'a> {
    lane: Lane<'a>,
    position: u64,
}

impl Claim<'_> {
    #[inline]
    fn put(&mut self, words: &[u64]) {
        for &word in words {
            self.lane.word(self.position).store(word, Relaxed);
            self.position = self.position.wrapping_add(1);
        }
    }

    fn commit(self) {
        self.lane.cursors.head.store(self.position, Release);
        self.lane.cursors.holder.store(0, Release);
    }
}

impl Spool<'_> {
    /// Stores a sample, or counts it as dropped and returns false.
    pub fn write_sample(&self, author: Author, header: SampleHeader, stack: &StackBuffer) -> bool {
        let is_stored = self.try_write_sample(author, header, stack);
        if !is_stored {
            self.count_dropped_sample(header.measure, header.value);
        }
        is_stored
    }

    /// The same for a writer that can try again later, so nothing is counted.
    #[inline]
    pub fn try_write_sample(
        &self,
        author: Author,
        header: SampleHeader,
        stack: &StackBuffer,
    ) -> bool {
        self.try_write(author, header, stack.modules(), stack.runs())
    }

    /// Stores a sample that has no stack, if there is room.
    pub fn write_bare_sample(&self, author: Author, header: SampleHeader) {
        self.try_write(author, header, &[], [&[]; 3]);
    }

    #[inline]
    fn try_write(
        &self,
        author: Author,
        header: SampleHeader,
        modules: &[u64],
        runs: [&[u64]; 3],
    ) -> bool {
        let (measure, details): (u64, &[u64]) = match header.measure {
            Measure::Time if header.object == 0 => (0, &[]),
            Measure::Allocated(Block { id, size }) => (1, &[id, size]),
            Measure::Time => (2, &[header.object]),
            Measure::Wake(Wake { key, address }) => (3, &[key, address]),
        };
        let shape = header.state.to_word() << 32
            | (modules.len() as u64) << 24
            | measure << 16
            | header.refused.to_word() << 8
            | header.end.to_word();
        let fields = [header.thread, header.value, header.labels, shape];
        let frames = runs.iter().map(|run| run.len()).sum::<usize>();
        let words = fields.len() + details.len() + modules.len() + frames;
        let room = if header.measure == Measure::Time { Room::Whole } else { Room::Most };
        let Some(mut claim) = self.claim(Class::Sample, room, author, header.thread, words) else {
            return false;
        };
        if let Measure::Allocated(_) = header.measure {
            let written = &self.control().allocations.words_written;
            written.fetch_add((PREFIX_WORDS + words) as u32, Relaxed);
        }
        claim.put(&fields);
        claim.put(details);
        claim.put(modules);
        runs.iter().for_each(|run| claim.put(run));
        claim.commit();
        true
    }

    /// Counts a sample that could not be stored.
    pub fn count_dropped_sample(&self, measure: Measure, value: u64) {
        let total = match measure {
            // The observer guesses in its place, and says so.
            Measure::Wake(_) => return,
            Measure::Time => &self.control().dropped_ns,
            Measure::Allocated(_) => &self.control().allocations.dropped_bytes,
        };
        self.control().dropped_samples.fetch_add(1, Relaxed);
        total.fetch_add(value, Relaxed);
    }

    /// Stores a record whose text is `parts` joined, or counts it as dropped and returns false.
    pub fn write_record<'t>(
        &self,
        author: Author,
        record: Record,
        parts: impl Iterator<Item = &'t [u8]> + Clone,
    ) -> bool {
        let is_stored = self.try_write_record(author, record, parts);
        if !is_stored {
            self.control().dropped_records.fetch_add(1, Relaxed);
        }
        is_stored
    }

    /// The same for a writer that can try again later, so nothing is counted.
    #[inline]
    pub fn try_write_record<'t>(
        &self,
        author: Author,
        record: Record,
        parts: impl Iterator<Item = &'t [u8]> + Clone,
    ) -> bool {
        // Half a lane at most, so that a long text is cut rather than dropped in a small spool.
        let longest = MAX_TEXT_BYTES.min(self.lane(0).capacity() as usize * 4);
        let mut bytes = parts.flatten().copied().take(longest);
        let length = bytes.clone().count();
        record.encode(|fields| {
            let words = fields.len() + 1 + length.div_ceil(8);
            // The first lane is beside the control page, so a brief process touches little else.
            let Some(mut claim) = self.claim(Class::Record, Room::Whole, author, 0, words) else {
                return false;
            };
            claim.put(fields);
            claim.put(&[length as u64]);
            for _ in 0..length.div_ceil(8) {
                let word = core::array::from_fn(|_| bytes.next().unwrap_or(0));
                claim.put(&[u64::from_le_bytes(word)]);
            }
            claim.commit();
            true
        })
    }

    /// Holds the first lane with room. A writer always starts at the same one, `home`, so it
    /// keeps to pages and cache lines that it has touched before.
    fn claim(
        &self,
        class: Class,
        room: Room,
        author: Author,
        home: u64,
        words: usize,
    ) -> Option<Claim<'_>> {
        let lanes = self.lanes(class);
        let first = lanes.start + home as usize % lanes.len();
        let length = (PREFIX_WORDS + words) as u64;
        (first..lanes.end).chain(lanes.start..first).find_map(|index| {
            let lane = self.lane(index);
            let cursors = lane.cursors;
            let head_with_room = || {
                let head = cursors.head.load(Relaxed);
                let used = head.wrapping_sub(cursors.tail.load(Acquire));
                let reserve = if room == Room::Most && used != 0 { lane.capacity() / 4 } else { 0 };
                (used.saturating_add(length) <= lane.capacity() - reserve).then_some(head)
            };
            head_with_room()?;
            cursors.holder.compare_exchange(0, author.image, Acquire, Relaxed).ok()?;
            let Some(position) = head_with_room() else {
                cursors.holder.store(0, Release);
                return None;
            };
            let mut claim = Claim { lane, position };
            claim.put(&[length, author.time_ns, author.image]);
            Some(claim)
        })
    }
}
