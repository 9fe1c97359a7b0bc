//! Takes entries out of a spool that anyone may have overwritten. Words are copied out before
//! they are looked at, every length and index is checked, and nonsense is counted and skipped.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crate::Wake;
use crate::blocks::FreeReader;
use crate::layout::Class;
use crate::record::Word;
use crate::writer::PREFIX_WORDS;
use crate::{
    Author, Block, End, Frame, Free, MAX_FRAMES, Measure, Record, SampleHeader, Spool, State,
};

/// How often to look for a moment at which no record is being added.
const SNAPSHOT_TRIES: usize = 64;

/// A record, as read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordEntry {
    /// Who wrote it, and when.
    pub author: Author,
    /// What it says.
    pub body: Record,
    /// Its text.
    pub text: Vec<u8>,
}

/// A sample, as read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SampleEntry {
    /// Who wrote it, and when.
    pub author: Author,
    /// What it says apart from its stack.
    pub header: SampleHeader,
    frames: Range<usize>,
}

/// Why the reader has skipped something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// A lane's head has moved back, or further than the lane is long.
    Head,
    /// A length does not fit the entry, or the lane, that it is in.
    Length,
    /// A field has a value that no writer gives it.
    Field,
}

/// What one pass over the spool found. A record that was written before an entry in the batch is in
/// this batch or an earlier one.
#[derive(Debug, Default)]
pub struct Batch {
    /// What [`Opening::asked`](crate::Opening::asked) was when the pass began. The records of all those
    /// modules are in this batch or an earlier one.
    pub modules_asked: u32,
    /// The records, oldest first.
    pub records: Vec<RecordEntry>,
    /// The samples of time, oldest first.
    pub samples: Vec<SampleEntry>,
    /// The samples of allocations, oldest first.
    pub allocations: Vec<SampleEntry>,
    /// The calls that may have woken a thread, in no order.
    pub wakes: Vec<SampleEntry>,
    /// The frees, oldest first. Each block's sample is in this batch or an earlier one.
    pub frees: Vec<Free>,
    /// How many entries, or runs of entries, made no sense.
    pub malformed: u64,
    /// What was wrong with the last of those.
    pub last_malformed: Option<Malformed>,
    frames: Vec<Frame>,
}

impl Batch {
    /// The stack of one of this batch's samples, leaf first.
    pub fn stack(&self, sample: &SampleEntry) -> &[Frame] {
        &self.frames[sample.frames.clone()]
    }

    /// The samples of time and of allocations together, oldest first.
    pub fn all_samples(&self) -> impl Iterator<Item = &SampleEntry> {
        let [mut times, mut allocations] =
            [&self.samples, &self.allocations].map(|it| it.iter().peekable());
        core::iter::from_fn(move || {
            let until_ns = times.peek().map_or(u64::MAX, |sample| sample.author.time_ns);
            allocations.next_if(|it| it.author.time_ns <= until_ns).or_else(|| times.next())
        })
    }

    fn add_record(&mut self, author: Author, body: &[u64]) -> Result<(), Malformed> {
        let mut words = body.iter().copied();
        let body = Record::decode(&mut words).ok_or(Malformed::Field)?;
        let length = words.next().filter(|length| length.div_ceil(8) == words.len() as u64);
        let length = length.ok_or(Malformed::Length)? as usize;
        let text = words.flat_map(u64::to_le_bytes).take(length).collect();
        self.records.push(RecordEntry { author, body, text });
        Ok(())
    }

    fn add_sample(&mut self, author: Author, body: &[u64]) -> Result<(), Malformed> {
        let (&[thread, value, labels, shape], rest) =
            body.split_first_chunk().ok_or(Malformed::Length)?;
        let end = End::from_word(shape & 0xff).ok_or(Malformed::Field)?;
        let refused = bool::from_word(shape >> 8 & 0xff).ok_or(Malformed::Field)?;
        let (measure, object, rest) = match (shape >> 16 & 0xff, rest) {
            (0, _) => (Measure::Time, 0, rest),
            (1, &[id, size, ref rest @ ..]) => (Measure::Allocated(Block { id, size }), 0, rest),
            (2, &[object, ref rest @ ..]) => (Measure::Time, object, rest),
            (3, &[key, address, ref rest @ ..]) => (Measure::Wake(Wake { key, address }), 0, rest),
            _ => return Err(Malformed::Field),
        };
        let state = State::from_word(shape >> 32).ok_or(Malformed::Field)?;
        let parts = rest.split_at_checked((shape >> 24 & 0xff) as usize);
        // A stack that was too deep has a gap besides its frames.
        let (modules, words) =
            parts.filter(|(_, words)| words.len() <= MAX_FRAMES + 1).ok_or(Malformed::Length)?;
        let start = self.frames.len();
        for &word in words {
            self.frames.push(Frame::decode(word, modules).ok_or(Malformed::Field)?);
        }
        let header = SampleHeader { thread, measure, value, state, labels, object, refused, end };
        let list = match measure {
            Measure::Time => &mut self.samples,
            Measure::Allocated(_) => &mut self.allocations,
            Measure::Wake(_) => &mut self.wakes,
        };
        list.push(SampleEntry { author, header, frames: start..self.frames.len() });
        Ok(())
    }

    fn count_if_malformed(&mut self, result: Result<(), Malformed>) {
        if let Err(reason) = result {
            self.malformed += 1;
            self.last_malformed = Some(reason);
        }
    }
}

/// The one reader of a spool. What it has read stays in the spool until it is released, so that
/// another reader can take over, with nothing lost or repeated, whenever this one is killed.
pub struct Reader {
    /// How far each lane has been read.
    positions: Vec<u64>,
    words: Vec<u64>,
    frees: FreeReader,
    /// What [`Allocations::words_written`](crate::Allocations) was when the last pass began.
    allocation_words: u32,
}

impl Reader {
    /// Starts reading where the last reader's file ends. That file holds the blocks numbered
    /// below `stored_blocks`.
    pub fn new(spool: Spool, stored_blocks: u64) -> Self {
        let was_stored = (1..=stored_blocks).contains(&spool.control().staged_block.load(SeqCst));
        let positions = (0..spool.lanes(Class::Sample).end).map(|index| {
            let cursors = spool.lane(index).cursors;
            if was_stored { &cursors.staged } else { &cursors.tail }.load(SeqCst)
        });
        let mut reader = Self {
            positions: positions.collect(),
            words: Vec::new(),
            frees: FreeReader::default(),
            allocation_words: spool.control().allocations.words_released.load(Relaxed),
        };
        reader.release(spool);
        reader
    }

    /// Whether the last reader had begun to store blocks, and the file lacks the last of them.
    pub fn was_storing(spool: Spool, stored_blocks: u64) -> bool {
        spool.control().staged_block.load(SeqCst) > stored_blocks
    }

    /// Replaces the contents of `batch` with every entry that has not been read yet.
    pub fn read(&mut self, spool: Spool, batch: &mut Batch) {
        batch.records.clear();
        batch.samples.clear();
        batch.allocations.clear();
        batch.wakes.clear();
        batch.frees.clear();
        batch.frames.clear();
        (batch.malformed, batch.last_malformed) = (0, None);
        batch.modules_asked = spool.control().opening.asked.load(SeqCst);

        // Frees first, so that the samples of their blocks are in view too.
        self.frees.read(spool, &mut batch.frees);
        self.allocation_words = spool.control().allocations.words_written.load(Relaxed);

        let heads = |class| -> Vec<u64> {
            spool.lanes(class).map(|index| spool.lane(index).cursors.head.load(Acquire)).collect()
        };
        // Samples first, so that the records which they depend on are in view too.
        let sample_heads = heads(Class::Sample);
        let mut record_heads = heads(Class::Record);
        for _ in 0..SNAPSHOT_TRIES {
            if core::mem::replace(&mut record_heads, heads(Class::Record)) == record_heads {
                break;
            }
        }
        for (class, heads) in [(Class::Record, record_heads), (Class::Sample, sample_heads)] {
            for (index, head) in spool.lanes(class).zip(heads) {
                let result = self.read_lane(spool, class, index, head, batch);
                batch.count_if_malformed(result);
            }
        }
        batch.records.sort_by_key(|entry| entry.author.time_ns);
        batch.samples.sort_by_key(|entry| entry.author.time_ns);
        batch.allocations.sort_by_key(|entry| entry.author.time_ns);
        batch.frees.sort_by_key(|free| free.time_ns);
    }

    fn read_lane(
        &mut self,
        spool: Spool,
        class: Class,
        index: usize,
        head: u64,
        batch: &mut Batch,
    ) -> Result<(), Malformed> {
        let lane = spool.lane(index);
        let start = core::mem::replace(&mut self.positions[index], head);
        let count = head.wrapping_sub(start);
        if count > lane.capacity() {
            return Err(Malformed::Head);
        }
        self.words.clear();
        self.words.extend((0..count).map(|at| lane.word(start.wrapping_add(at)).load(Relaxed)));

        let mut rest = &self.words[..];
        while let Some(&length) = rest.first() {
            let entry;
            (entry, rest) = rest.split_at_checked(length as usize).ok_or(Malformed::Length)?;
            let (&[_, time_ns, image], body) =
                entry.split_first_chunk::<PREFIX_WORDS>().ok_or(Malformed::Length)?;
            let author = Author { image, time_ns };
            let added = match class {
                Class::Record => batch.add_record(author, body),
                Class::Sample => batch.add_sample(author, body),
            };
            batch.count_if_malformed(added);
        }
        Ok(())
    }

    /// Whether so much has been read and not released that writers may soon lack room.
    pub fn holds_much(&self, spool: Spool) -> bool {
        self.frees.holds_much(spool)
            || [Class::Record, Class::Sample].into_iter().any(|class| {
                let lanes = spool.lanes(class);
                let capacity = spool.lane(0).capacity() * lanes.len() as u64;
                let held = lanes.map(|index| {
                    self.positions[index].wrapping_sub(spool.lane(index).cursors.tail.load(Relaxed))
                });
                held.fold(0, u64::saturating_add) > capacity / 8
            })
    }

    /// Notes in the spool that all that has been read is about to be stored as block `block`.
    pub fn stage(&self, spool: Spool, block: u64) {
        spool.control().staged_block.store(0, SeqCst);
        for (index, &position) in self.positions.iter().enumerate() {
            spool.lane(index).cursors.staged.store(position, Release);
        }
        spool.control().staged_block.store(block + 1, SeqCst);
    }

    /// Gives the room of all that has been read back to the writers.
    pub fn release(&mut self, spool: Spool) {
        self.frees.release(spool);
        spool.control().allocations.words_released.store(self.allocation_words, Release);
        for (index, &position) in self.positions.iter().enumerate() {
            spool.lane(index).cursors.tail.store(position, Release);
        }
    }

    /// Frees the lanes whose holders were killed in the middle of an entry, and the slots of the blocks
    /// that have ended with their images.
    pub fn free_room_of_the_dead(&self, spool: Spool, has_ended: impl Fn(u64) -> bool) {
        FreeReader::release_those_of_the_dead(spool, &has_ended);
        for index in 0..self.positions.len() {
            let holder = &spool.lane(index).cursors.holder;
            let image = holder.load(Relaxed);
            if image != 0 && has_ended(image) {
                let _ = holder.compare_exchange(image, 0, Release, Relaxed);
            }
        }
    }
}
