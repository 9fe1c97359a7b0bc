//! Joins the recordings of many files into one.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, Write};

use crate::file::event::{Event, Notice};
use crate::file::{Damage, Encoder, FLUSH_BYTES, Stored, StoredRecording};

/// Gathers recordings, each once.
#[derive(Default)]
pub struct Merger {
    recordings: Vec<StoredRecording>,
    position_of: HashMap<u128, usize>,
}

impl Merger {
    /// Adds a file's recordings, and returns how many of them were already here. Of two copies of
    /// one recording the fuller is kept. The file's damage is kept as notices.
    pub fn add(&mut self, mut stored: Stored) -> usize {
        if let Some(first) = stored.recordings.first_mut() {
            first.events.extend(stored.damage.iter().map(|damage| {
                Event::Notice(Notice { warning: true, text: format!("before merging, {damage}") })
            }));
        }
        let fullness = |r: &StoredRecording| {
            (r.samples.len(), r.lifetimes.len(), r.is_finished(), r.events.len())
        };
        let mut repeats = 0;
        for recording in stored.recordings {
            match self.position_of.entry(recording.id) {
                Entry::Vacant(slot) => {
                    slot.insert(self.recordings.len());
                    self.recordings.push(recording);
                }
                Entry::Occupied(slot) => {
                    repeats += 1;
                    let kept = &mut self.recordings[*slot.get()];
                    if fullness(&recording) > fullness(kept) {
                        *kept = recording;
                    }
                }
            }
        }
        repeats
    }

    /// The recordings that have been added.
    pub fn recordings(&self) -> &[StoredRecording] {
        &self.recordings
    }

    /// Whether some recordings measure CPU time and others wall time.
    pub fn mixes_modes(&self) -> bool {
        let mut modes = self.recordings.iter().filter_map(|r| r.main_measure().mode);
        modes.next().is_some_and(|first| modes.any(|mode| mode != first))
    }

    /// Writes the file.
    ///
    /// Every recording opens before any of them ends. So wherever the file is later cut, some
    /// recording lacks its end, and a reader notices.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut encoders = Vec::from_iter(self.recordings.iter().map(|r| Encoder::new(r.id, 0)));
        for (recording, encoder) in self.recordings.iter().zip(&mut encoders) {
            if let Some(begin) = recording.begin() {
                // What is left in a spool belongs to the original file.
                let mut begin = begin.clone();
                begin.spool = None;
                encoder.push(&Event::Begin(begin));
            }
            out.write_all(&encoder.take_blocks().1)?;
        }
        for (recording, encoder) in self.recordings.iter().zip(encoders) {
            write_body(recording, encoder, out)?;
        }
        Ok(())
    }
}

/// What would be lost if a merge replaced the file that `stored` was read from.
pub fn why_irreplaceable(stored: &Stored) -> Option<&'static str> {
    let mut unfinished = stored.recordings.iter().filter(|r| !r.is_finished());
    if unfinished.any(|r| (r.begin().and_then(|b| b.spool.as_ref())).is_some_and(|s| s.exists())) {
        Some("it is still being recorded")
    } else if stored.has_unknown_fields
        || (stored.damage.iter()).any(|damage| matches!(damage, Damage::UnknownEvents(_)))
    {
        Some("it holds events that only a newer softstep can copy")
    } else {
        None
    }
}

fn write_body(
    recording: &StoredRecording,
    mut encoder: Encoder,
    out: &mut dyn Write,
) -> io::Result<()> {
    let is_end = |event: &&Event| matches!(event, Event::End { .. });
    let definitions = (recording.events.iter())
        .filter(|event| !is_end(event) && !matches!(event, Event::Begin(_)));
    let events = (definitions.cloned())
        .chain(recording.rows())
        .chain(recording.events.iter().rfind(is_end).cloned());
    for event in events {
        if encoder.pending_bytes() > FLUSH_BYTES {
            out.write_all(&encoder.take_blocks().1)?;
        }
        encoder.push(&event);
    }
    recording.failures().next().map_or(Ok(()), |why| Err(io::Error::other(why)))?;
    out.write_all(&encoder.take_blocks().1)
}
