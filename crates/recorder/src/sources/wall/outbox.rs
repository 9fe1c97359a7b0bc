//! What the observer has yet to write to the spool.
//!
//! Unlike an agent, the observer runs on the thread that empties the spool. So it need never drop an
//! entry for lack of room: it waits until that thread has made some.

use std::collections::VecDeque;

use softstep_spool::{Author, Measure, Record, RecordEntry, SampleHeader, Spool, StackBuffer};

use super::ledger::Share;
use crate::sources::announce::{self, ModuleFiles};
use crate::sources::remote::Findings;

/// One flush fills at most one part in this many of the spool. The rest is for the agents.
const ROOM_DIVISOR: u64 = 8;
/// About as much as an entry takes besides its frames or its text.
const HEAD_BYTES: u64 = 96;

enum Entry {
    Record(RecordEntry),
    Sample { author: Author, thread: u64, share: Share },
}

/// In the order in which they were made, so a record comes before any sample that needs it.
#[derive(Default)]
pub struct Outbox {
    entries: VecDeque<Entry>,
    pub files: ModuleFiles,
    stack: Box<StackBuffer>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn emit(&mut self, author: Author, body: Record, text: Vec<u8>) {
        self.entries.push_back(Entry::Record(RecordEntry { author, body, text }));
    }

    pub fn announce(&mut self, author: Author, findings: &mut Findings) {
        let records = announce::findings(author, findings, &mut self.files);
        self.entries.extend(records.into_iter().map(Entry::Record));
    }

    pub fn add_wait(&mut self, author: Author, thread: u64, share: Share) {
        self.entries.push_back(Entry::Sample { author, thread, share });
    }

    /// Writes entries until one finds no room, or enough of a spool of this size is filled. With
    /// `is_emptied` the first has had its best chance, and is counted as dropped if it does not fit.
    pub fn flush(&mut self, spool: Spool, spool_bytes: u64, mut is_emptied: bool) {
        let mut room = spool_bytes / ROOM_DIVISOR;
        while room > 0
            && let Some(entry) = self.entries.front()
        {
            let Some(bytes) = entry.write(spool, &mut self.stack, std::mem::take(&mut is_emptied))
            else {
                return;
            };
            room = room.saturating_sub(bytes);
            self.entries.pop_front();
        }
    }

    /// Writes all that fits, and counts the rest as dropped.
    pub fn flush_or_drop(&mut self, spool: Spool) {
        self.entries.drain(..).for_each(|entry| _ = entry.write(spool, &mut self.stack, true));
    }
}

impl Entry {
    /// Gives about how many bytes it has taken, or `None` if it is to be tried again.
    fn write(&self, spool: Spool, stack: &mut StackBuffer, is_last_try: bool) -> Option<u64> {
        let (is_stored, body_bytes) = match self {
            Self::Record(RecordEntry { author, body, text }) => {
                let write = if is_last_try { Spool::write_record } else { Spool::try_write_record };
                (write(&spool, *author, *body, [&text[..]].into_iter()), text.len())
            }
            &Self::Sample { author, thread, share: Share { ref wait, weight_ns, labels, .. } } => {
                stack.clear();
                wait.trace.frames.iter().for_each(|&frame| stack.push(frame));
                let (measure, state, end) = (Measure::Time, wait.state, wait.trace.end);
                let header = SampleHeader {
                    thread,
                    measure,
                    value: weight_ns,
                    state,
                    labels,
                    object: wait.object,
                    refused: false,
                    end,
                };
                let write = if is_last_try { Spool::write_sample } else { Spool::try_write_sample };
                (write(&spool, author, header, stack), 8 * wait.trace.frames.len())
            }
        };
        (is_stored || is_last_try).then_some(HEAD_BYTES + body_bytes as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use softstep_spool::{Batch, End, Frame, MIN_BYTES, Reader, State};

    use super::*;
    use crate::sources::wall::ledger::{Trace, Wait};

    #[test]
    fn in_a_tiny_spool_only_a_wait_that_could_never_fit_is_dropped() {
        let memory = Vec::from_iter((0..MIN_BYTES / 8).map(|_| AtomicU64::new(0)));
        let (spool, mut outbox) = (Spool::over(&memory).unwrap(), Outbox::default());
        for time_ns in 0..500 {
            let depth = if time_ns == 250 { 2000 } else { 20 };
            let trace =
                Arc::new(Trace { frames: vec![Frame::Generated(1); depth], end: End::Root });
            let share =
                Share { wait: Wait::new(State::Queued, trace), time_ns, weight_ns: 7, labels: 0 };
            outbox.add_wait(Author { image: 1, time_ns }, 2, share);
        }
        let (mut reader, mut batch, mut times) =
            (Reader::new(spool, 0), Batch::default(), Vec::new());
        while !outbox.is_empty() {
            outbox.flush(spool, MIN_BYTES as u64, !times.is_empty());
            reader.read(spool, &mut batch);
            reader.release(spool);
            assert!(batch.samples.len() <= 4, "the agents are left no room");
            times.extend(batch.samples.iter().map(|sample| sample.author.time_ns));
        }
        assert_eq!(times, Vec::from_iter((0..500).filter(|&time_ns| time_ns != 250)));
        assert_eq!(spool.control().dropped_ns.load(Relaxed), 7);
    }
}
