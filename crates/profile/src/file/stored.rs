//! A file's contents, as events that are not yet cross-checked.

use std::collections::BTreeMap;
use std::fmt;

use rustc_hash::FxHashSet;

use super::block::Unreadable;
use super::event::{Begin, Event, Lifetime, Measure, Mode, Resident, Sample, Stack, Unit, Wait};
use super::packed::Rows;

/// Everything that was whole in a file, and what was not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// In the order of their first blocks.
    pub recordings: Vec<StoredRecording>,
    /// What had to be skipped.
    pub damage: Vec<Damage>,
    /// Whether a newer softstep added fields or columns, which a copy would lack.
    pub has_unknown_fields: bool,
}

/// One recording's events. Each list is in the order of writing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredRecording {
    /// Tells it from every other recording.
    pub id: u128,
    /// The sequence number for a block that continues it.
    pub next_sequence: u64,
    /// Its definitions: the events that are in none of the other lists.
    pub events: Vec<Event>,
    /// Its stacks.
    pub stacks: Rows<Stack>,
    /// Its samples, of all measures.
    pub samples: Rows<Sample>,
    /// The lifetimes of its sampled allocations.
    pub lifetimes: Rows<Lifetime>,
    /// Its waits.
    pub waits: Rows<Wait>,
    /// The resident sizes of its processes.
    pub resident: Rows<Resident>,
}

impl StoredRecording {
    /// A recording with no events.
    pub fn new(id: u128) -> Self {
        Self { id, ..Self::default() }
    }

    /// Adds an event to the list that it belongs in.
    pub fn push(&mut self, event: Event) {
        match event {
            Event::Stack(stack) => self.stacks.push(stack),
            Event::Sample(sample) => self.samples.push(sample),
            Event::Lifetime(lifetime) => self.lifetimes.push(lifetime),
            Event::Wait(wait) => self.waits.push(wait),
            Event::Resident(size) => self.resident.push(size),
            definition => self.events.push(definition),
        }
    }

    /// Every event but the definitions.
    pub fn rows(&self) -> impl Iterator<Item = Event> {
        (self.stacks.iter().map(Event::Stack))
            .chain(self.samples.iter().map(Event::Sample))
            .chain(self.lifetimes.iter().map(Event::Lifetime))
            .chain(self.waits.iter().map(Event::Wait))
            .chain(self.resident.iter().map(Event::Resident))
    }

    /// The sampled blocks that have no free, as a later file would repeat them.
    pub fn unfreed_blocks(&self) -> impl Iterator<Item = Sample> {
        let freed = self.lifetimes.iter().filter(|lifetime| lifetime.freed_ns.is_some());
        let freed = FxHashSet::from_iter(freed.map(|lifetime| lifetime.allocation));
        let blocks = self.allocations().filter_map(|sample| sample.carried());
        blocks.filter(move |block| !freed.contains(&block.id))
    }

    /// The blocks that it carries from an earlier file, and then those that it saw allocated.
    pub fn allocations(&self) -> impl Iterator<Item = Sample> {
        let measures = [Measure::CARRIED_ID, Measure::ALLOCATED_ID];
        measures.into_iter().flat_map(|measure| self.samples.of_measure(measure))
    }

    /// Why each block of rows was skipped that has been skipped so far.
    pub fn failures(&self) -> impl Iterator<Item = Unreadable> {
        let Self { stacks, samples, lifetimes, waits, resident, .. } = self;
        stacks
            .failures()
            .chain(samples.failures())
            .chain(lifetimes.failures())
            .chain(waits.failures())
            .chain(resident.failures())
    }

    /// How it was set up, unless that was lost.
    pub fn begin(&self) -> Option<&Begin> {
        self.events.iter().find_map(|event| match event {
            Event::Begin(begin) => Some(begin),
            _ => None,
        })
    }

    /// Whether it has its [`Event::End`].
    pub fn is_finished(&self) -> bool {
        (self.events.iter().rev()).any(|event| matches!(event, Event::End { .. }))
    }

    /// What it measures, the main measure first; never empty. If that was lost, it is CPU time.
    pub fn measures(&self) -> Vec<Measure> {
        let defined = self.events.iter().filter_map(|event| match event {
            Event::Measure(measure) => Some((measure.id, measure.clone())),
            _ => None,
        });
        let mut measures = Vec::from_iter(BTreeMap::from_iter(defined).into_values());
        if measures.is_empty() {
            measures.push(Measure::default());
        }
        measures
    }

    /// The measure that is shown unless another is asked for.
    pub fn main_measure(&self) -> Measure {
        self.measures().swap_remove(0)
    }

    /// If its main measure is samples of unknown length, makes each stand for this much CPU time.
    pub fn assume_period(&mut self, period_ns: u64) -> Result<(), Unreadable> {
        let Measure { id, unit: Unit::Samples, .. } = self.main_measure() else { return Ok(()) };
        self.events.push(Event::Measure(Measure { id, ..Measure::time(Mode::Cpu, period_ns) }));
        let to_time = |value: u64| {
            let ns = u128::from(value) * u128::from(period_ns) / u128::from(Unit::Samples.scale());
            ns.try_into().unwrap_or(u64::MAX)
        };
        let counted = std::mem::take(&mut self.samples);
        self.samples.extend(counted.iter().map(|sample| match sample.measure == id {
            true => Sample { value: to_time(sample.value), ..sample },
            false => sample,
        }));
        counted.failures().next().map_or(Ok(()), Err)
    }
}

impl Extend<Event> for StoredRecording {
    fn extend<I: IntoIterator<Item = Event>>(&mut self, events: I) {
        events.into_iter().for_each(|event| self.push(event));
    }
}

impl From<StoredRecording> for Stored {
    fn from(recording: StoredRecording) -> Self {
        Self { recordings: vec![recording], ..Self::default() }
    }
}

/// One kind of fault in a file. It displays as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Bytes that are no whole block: torn, altered or foreign.
    Skipped {
        /// Where the first of them is.
        offset: u64,
        /// How many there are in all.
        bytes: u64,
    },
    /// So many blocks are missing from the start or the middle of their recordings.
    MissingBlocks(u64),
    /// So many blocks differ from an earlier one with the same number.
    ConflictingBlocks(u64),
    /// So many events are of a kind that this softstep does not know.
    UnknownEvents(u64),
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Skipped { offset, bytes } => write!(
                f,
                "the file is damaged or cut short: {bytes} byte(s) were skipped, the first at \
                 offset {offset}; everything that is whole was read"
            ),
            Self::MissingBlocks(count) => write!(
                f,
                "the file is damaged: {count} block(s) are missing, and their samples with them"
            ),
            Self::ConflictingBlocks(count) => write!(
                f,
                "the file is damaged: {count} block(s) contradict earlier ones and were skipped"
            ),
            Self::UnknownEvents(count) => write!(
                f,
                "{count} event(s) of an unknown kind were skipped; a newer softstep may read them"
            ),
        }
    }
}
