//! Stores one recording's events, and keeps what could not be stored for another try.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use rustix::process::{Resource, getrlimit};
use softstep_profile::file::event::Event;
use softstep_profile::file::{self, Encoder, FLUSH_BYTES, Reader, Stored, StoredRecording};

/// A longer recording is not read back just for its summary.
const MAX_READ_BACK_BYTES: u64 = 256 << 20;

pub struct Journal {
    recording: u128,
    file: File,
    /// Stands in when reading back, for an output such as a pipe.
    copy: Option<File>,
    /// The file's length before this recording.
    start: u64,
    encoder: Encoder,
    sealed: Vec<u8>,
    last_sealed: u64,
    kept: Option<Vec<Event>>,
}

impl Journal {
    pub fn new(file: File, recording: u128, first_block: u64) -> Self {
        let found = file.metadata().ok().filter(|found| found.is_file());
        Self {
            recording,
            file,
            copy: found.is_none().then(tempfile::tempfile).and_then(Result::ok),
            start: found.map_or(0, |found| found.len()),
            encoder: Encoder::new(recording, first_block),
            sealed: Vec::new(),
            last_sealed: 0,
            kept: None,
        }
    }

    /// From now on events are kept in memory too.
    pub fn keep_events(&mut self) {
        self.keep_events_after(Vec::new());
    }

    /// The same, after these that are in the file already.
    pub fn keep_events_after(&mut self, earlier: Vec<Event>) {
        self.kept = Some(earlier);
    }

    pub fn take_kept_events(&mut self) -> Vec<Event> {
        self.kept.take().unwrap_or_default()
    }

    pub fn push(&mut self, event: Event) {
        if self.encoder.pending_bytes() > FLUSH_BYTES {
            self.seal();
        }
        self.encoder.push(&event);
        if let Some(kept) = &mut self.kept {
            kept.push(event);
        }
    }

    /// Whether so much waits that it should be stored now.
    pub fn holds_much(&self) -> bool {
        !self.sealed.is_empty()
    }

    /// Closes the open blocks, and gives the number of the last one that waits to be stored.
    pub fn seal(&mut self) -> Option<u64> {
        if !self.encoder.is_empty() {
            let (number, block) = self.encoder.take_blocks();
            self.sealed.extend(block);
            self.last_sealed = number;
        }
        (!self.sealed.is_empty()).then_some(self.last_sealed)
    }

    /// Stores all sealed blocks, or none.
    pub fn store(&mut self) -> io::Result<()> {
        let length = self.file.metadata()?.len() + self.sealed.len() as u64;
        // Writing past the limit would raise SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| length > limit) {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        file::append_block(&self.file, &self.sealed)?;
        self.copy.take_if(|copy| {
            let length = copy.write_all(&self.sealed).and_then(|()| copy.stream_position());
            !length.is_ok_and(|length| length <= MAX_READ_BACK_BYTES)
        });
        self.sealed = Vec::new();
        Ok(())
    }

    /// Begins again with block 0, in a file that has been emptied. All must have been stored.
    pub fn restart(&mut self) {
        (self.encoder, self.start) = (Encoder::new(self.recording, 0), 0);
    }

    /// Goes on in another file, with the block of this number. All must have been stored.
    pub fn move_to(&mut self, file: File, next_block: u64) {
        (self.file, self.encoder, self.start) = (file, Encoder::new(self.recording, next_block), 0);
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn next_block(&self) -> u64 {
        self.encoder.next_sequence()
    }

    /// All that is in the file, whoever wrote it.
    pub fn read_all(&mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.file.rewind()?;
        self.file.read_to_end(&mut bytes).map(|_| bytes)
    }

    /// This recording, with the sealed blocks that could not be stored.
    pub fn read_back(&self) -> Option<StoredRecording> {
        let source = self.copy.as_ref().unwrap_or(&self.file);
        let length = source.metadata().ok()?.len().checked_sub(self.start)?;
        if length > MAX_READ_BACK_BYTES {
            return None;
        }
        let mut reader = Reader::default();
        reader.add_file(source, self.start).ok()?;
        reader.add_bytes(&self.sealed);
        let Stored { recordings, .. } = reader.finish().ok()?;
        recordings.into_iter().find(|found| found.id == self.recording)
    }
}
