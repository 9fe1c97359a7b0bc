//! What is inside a block. Stacks and samples are nearly all of a profile, so they are stored as
//! columns of small differences, which compress well.

use serde::{Deserialize, Serialize};

use super::event::{Event, Sample, State};
use super::stored::{StoredRecording, StoredStack};

/// Serialized with postcard, whose integers are zigzag varints.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Payload {
    /// Each is framed alone, so that a reader can skip a kind of event that it does not know.
    events: Vec<Vec<u8>>,
    stack_ids: Deltas,
    /// The stack's own id minus its caller's.
    stack_callers: Vec<Option<i64>>,
    stack_locations: Deltas,
    times: Deltas,
    threads: Deltas,
    weights: Deltas,
    states: Vec<State>,
    labels: Deltas,
    stacks: Deltas,
}

/// A column in which each value is stored as its difference from the last, modulo 2^64.
#[derive(Default, Serialize, Deserialize)]
struct Deltas {
    steps: Vec<i64>,
    #[serde(skip)]
    last: u64,
}

impl Deltas {
    fn push(&mut self, value: u64) {
        self.steps.push(value.wrapping_sub(self.last).cast_signed());
        self.last = value;
    }

    fn values(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().scan(0u64, |last, &step| {
            *last = last.wrapping_add_signed(step);
            Some(*last)
        })
    }
}

/// The longest varint.
const VARINT_BYTES: usize = 10;

impl Payload {
    /// Adds an event, and returns a bound on the bytes that it takes.
    pub fn push(&mut self, event: &Event) -> usize {
        match *event {
            Event::Sample(sample) => {
                self.times.push(sample.time_ns);
                self.threads.push(sample.thread);
                self.weights.push(sample.weight_ns);
                self.states.push(sample.state);
                self.labels.push(sample.labels);
                self.stacks.push(sample.stack);
                6 * VARINT_BYTES
            }
            Event::Stack { id, caller, location } => {
                self.stack_ids.push(id);
                self.stack_callers.push(caller.map(|caller| id.wrapping_sub(caller).cast_signed()));
                self.stack_locations.push(location);
                3 * VARINT_BYTES + 1
            }
            _ => {
                let bytes = encode_event(event);
                let len = bytes.len();
                self.events.push(bytes);
                len + VARINT_BYTES
            }
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("columns of integers always serialize")
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (payload, rest) = postcard::take_from_bytes::<Self>(bytes).ok()?;
        let all_have = |len, columns: &[&Deltas]| columns.iter().all(|c| c.steps.len() == len);
        let stack_columns = [&payload.stack_ids, &payload.stack_locations];
        let sample_columns =
            [&payload.times, &payload.threads, &payload.weights, &payload.labels, &payload.stacks];
        let sound = rest.is_empty()
            && all_have(payload.stack_callers.len(), &stack_columns)
            && all_have(payload.states.len(), &sample_columns);
        sound.then_some(payload)
    }

    /// Adds everything to `recording`, and returns how many events were of an unknown kind.
    pub fn add_to(&self, recording: &mut StoredRecording) -> u64 {
        let mut unknown = 0;
        for bytes in &self.events {
            match postcard::take_from_bytes(bytes) {
                Ok((event, [])) => recording.push(event),
                _ => unknown += 1,
            }
        }

        let stacks =
            (self.stack_ids.values()).zip(&self.stack_callers).zip(self.stack_locations.values());
        recording.stacks.extend(stacks.map(|((id, caller), location)| StoredStack {
            id,
            caller: caller.map(|back| id.wrapping_sub(back.cast_unsigned())),
            location,
        }));

        let when = self.times.values().zip(self.weights.values());
        let who = self.threads.values().zip(self.labels.values());
        let what = self.states.iter().zip(self.stacks.values());
        recording.samples.extend(when.zip(who).zip(what).map(
            |(((time_ns, weight_ns), (thread, labels)), (&state, stack))| Sample {
                time_ns,
                thread,
                weight_ns,
                state,
                labels,
                stack,
            },
        ));
        unknown
    }
}

fn encode_event(event: &Event) -> Vec<u8> {
    // Serde has no form for a path that is not UTF-8. Losing it only rules out recovery.
    if let Event::Begin(begin) = event
        && begin.spool.as_ref().is_some_and(|p| p.to_str().is_none())
    {
        let mut begin = begin.clone();
        begin.spool = None;
        return encode_event(&Event::Begin(begin));
    }
    postcard::to_stdvec(event).expect("events hold only integers, text and lists")
}
