//! A file's contents, as events that are not yet cross-checked.

use std::fmt;

use super::event::{Begin, Event, Sample};

/// Everything that was whole in a file, and what was not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    /// In the order of their first blocks.
    pub recordings: Vec<StoredRecording>,
    /// What had to be skipped.
    pub damage: Vec<Damage>,
}

/// One recording's events. Each list is in the order of writing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredRecording {
    /// Tells it from every other recording.
    pub id: u128,
    /// The sequence number for a block that continues it.
    pub next_sequence: u64,
    /// Its events, other than stacks and samples.
    pub events: Vec<Event>,
    /// Its [`Event::Stack`]s.
    pub stacks: Vec<StoredStack>,
    /// Its [`Event::Sample`]s.
    pub samples: Vec<Sample>,
}

/// An [`Event::Stack`] in a fraction of the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredStack {
    /// The stack's id.
    pub id: u64,
    /// The rest of the stack, or `None` at the root.
    pub caller: Option<u64>,
    /// The leaf.
    pub location: u64,
}

impl From<StoredStack> for Event {
    fn from(stack: StoredStack) -> Self {
        Event::Stack { id: stack.id, caller: stack.caller, location: stack.location }
    }
}

impl StoredRecording {
    /// A recording with no events.
    pub fn new(id: u128) -> Self {
        Self { id, ..Self::default() }
    }

    /// Adds an event to the list that it belongs in.
    pub fn push(&mut self, event: Event) {
        match event {
            Event::Sample(sample) => self.samples.push(sample),
            Event::Stack { id, caller, location } => {
                self.stacks.push(StoredStack { id, caller, location })
            }
            other => self.events.push(other),
        }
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
}

impl From<StoredRecording> for Stored {
    fn from(recording: StoredRecording) -> Self {
        Self { recordings: vec![recording], damage: Vec::new() }
    }
}

/// One kind of fault in a file. It displays as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Bytes that are no whole block: torn, altered or foreign.
    Skipped {
        /// Where the first of them is.
        offset: usize,
        /// How many there are in all.
        bytes: usize,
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
