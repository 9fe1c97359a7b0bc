//! Keeps only the newest time in a recording's file.
//!
//! The recording is cut into segments, each of which could open a file. Once the oldest is no longer
//! needed, the rest is written to a new file, which is renamed over the old. So at every instant the name
//! leads to a whole profile, and the spool knows both files meanwhile.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Seek, Write};
use std::time::Duration;

use softstep_profile::file::event::Event;
use softstep_profile::file::{self, Encoder};

use crate::output::{Output, is_shared};
use crate::settings::Retention;
use crate::sinks::journal::Journal;
use crate::spool_folder::SpoolFolder;
use crate::sys::file::identity;

/// Refuses an output that cannot be replaced.
pub fn check(output: &Output) -> io::Result<()> {
    if !output.is_regular() {
        return Err(io::Error::other("--keep-last needs a regular file"));
    }
    let made = output.sibling().map(drop);
    made.map_err(|error| {
        io::Error::other(format!("--keep-last must make files in its folder: {error}"))
    })
}

struct Segment {
    start_ns: u64,
    /// All that its samples refer to and that came before, as blocks that are numbered from 0.
    opening: Vec<u8>,
    opening_blocks: u64,
    /// The number of its first block in the present file.
    first_block: u64,
}

pub struct Newest {
    recording: u128,
    length_ns: u64,
    /// Those after the one that opens the file.
    segments: VecDeque<Segment>,
    last_start_ns: u64,
}

impl Newest {
    pub fn new(recording: u128, length: Duration) -> Self {
        let length_ns = length.as_nanos().try_into().unwrap_or(u64::MAX);
        Self { recording, length_ns, segments: VecDeque::new(), last_start_ns: 0 }
    }

    pub fn is_segment_due(&self, now_ns: u64) -> bool {
        now_ns - self.last_start_ns >= self.length_ns / u64::from(Retention::TRIMS)
    }

    /// All events so far must have been stored.
    pub fn begin_segment(&mut self, now_ns: u64, opening: Vec<Event>, journal: &Journal) {
        let (mut encoder, mut bytes) = (Encoder::new(self.recording, 0), Vec::new());
        for mut event in opening {
            if let Event::Begin(begin) = &mut event {
                begin.kept_from_ns = Some(now_ns);
            }
            if encoder.pending_bytes() > file::FLUSH_BYTES {
                bytes.extend(encoder.take_blocks().1);
            }
            encoder.push(&event);
        }
        bytes.extend(encoder.take_blocks().1);
        self.last_start_ns = now_ns;
        self.segments.push_back(Segment {
            start_ns: now_ns,
            opening: bytes,
            opening_blocks: encoder.next_sequence(),
            first_block: journal.next_block(),
        });
    }

    /// Drops the segments that are too old, and says whether there were any. All events so far must have
    /// been stored.
    pub fn trim(
        &mut self,
        now_ns: u64,
        journal: &mut Journal,
        output: &Output,
        folder: &SpoolFolder,
    ) -> io::Result<bool> {
        let old =
            self.segments.iter().take_while(|it| now_ns - it.start_ns >= self.length_ns).count();
        let Some(first) = self.segments.drain(..old).next_back() else { return Ok(false) };
        let (mut source, new) = (journal.file(), output.sibling()?);
        if is_shared(source, self.recording) {
            return Err(io::Error::other(
                "another softstep is recording to it; give this one its own file",
            ));
        } else if std::fs::File::open(&output.path).map(|it| identity(&it))? != identity(source) {
            return Err(io::Error::other("another file has taken its name"));
        }
        let mut sink = BufWriter::new(new.as_file());
        sink.write_all(&first.opening)?;
        source.rewind()?;
        file::copy_from_block(
            source,
            (self.recording, first.first_block),
            first.opening_blocks,
            &mut sink,
        )?;
        sink.into_inner().map_err(io::IntoInnerError::into_error)?;
        let new_identity = identity(new.as_file());
        folder.note_files(identity(source), new_identity)?;
        let renumbered = |block: u64| block - first.first_block + first.opening_blocks;
        journal.move_to(new.persist(&output.path)?, renumbered(journal.next_block()));
        self.segments.iter_mut().for_each(|it| it.first_block = renumbered(it.first_block));
        folder.note_files(new_identity, new_identity).map(|()| true)
    }
}
