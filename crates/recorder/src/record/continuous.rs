//! Recording without end: handing over the samples at intervals, and keeping the file small.

use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use softstep_profile::Profile;
use softstep_profile::file::event::{Event, Notice, Thread};
use softstep_profile::file::{self, Catalog};

use super::listener::ProgressListener;
use super::newest::Newest;
use crate::output::{Output, check_is_profile};
use crate::recording::Recording;
use crate::settings::Retention;
use crate::sinks::journal::Journal;
use crate::spool_folder::SpoolFolder;
use crate::time::SECOND;
use crate::{Continuous, spool_folder};

/// Nothing more is heard of a process this long after its end.
const SETTLED_NS: u64 = 10 * SECOND;
/// The same for its samples. A file that keeps the newest time should list no process from long before.
const SAMPLED_NS: u64 = SECOND;
/// Even if the file is not rotated, the recorder forgets its stacks once it holds this many
/// definitions.
const MAX_DEFINITIONS: usize = 1 << 21;

/// Follows one recording, whose journal must keep its events.
pub struct Intervals<'a> {
    settings: Continuous,
    output: &'a Output,
    folder: &'a SpoolFolder,
    recording_id: u128,
    newest: Option<Newest>,
    catalog: Catalog,
    start_ns: u64,
    size_after_forgetting: usize,
    has_warned: bool,
    /// Whether the file has lost its oldest samples.
    pub has_dropped: bool,
}

impl<'a> Intervals<'a> {
    pub fn new(
        settings: Continuous,
        output: &'a Output,
        folder: &'a SpoolFolder,
        recording_id: u128,
    ) -> Self {
        Self {
            settings,
            output,
            folder,
            newest: match settings.retention {
                Retention::KeepLast(length) => Some(Newest::new(recording_id, length)),
                Retention::Rotate { .. } => None,
            },
            recording_id,
            catalog: Catalog::default(),
            start_ns: 0,
            size_after_forgetting: 0,
            has_warned: false,
            has_dropped: false,
        }
    }

    /// Does whatever is due.
    pub fn step(
        &mut self,
        recording: &mut Recording,
        now_ns: u64,
        listener: &dyn ProgressListener,
    ) {
        self.catch_up(recording);
        if Duration::from_nanos(now_ns - self.start_ns) < self.settings.every {
            return;
        }
        recording.settle_waits();
        recording.builder.name(&|_| {});
        recording.store();
        self.hand_over(recording, now_ns, listener);

        let is_full = |bytes| {
            self.output.is_regular()
                && self.output.file.metadata().is_ok_and(|it| it.len() >= bytes)
        };
        let (result, verb) = match self.settings.retention {
            _ if recording.failure().is_some() => (Ok(()), ""),
            Retention::Rotate { bytes, keep } if is_full(bytes) => {
                (self.rotate(recording, now_ns, keep), "rotated")
            }
            Retention::Rotate { .. } => (Ok(()), ""),
            Retention::KeepLast(_) => (self.trim(recording, now_ns), "trimmed"),
        };
        if let Err(error) = result
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let path = self.output.path.display();
            recording.add_notice(true, format!("{path} could not be {verb}, so it grew: {error}"));
        }
        if self.catalog.size() > MAX_DEFINITIONS + self.size_after_forgetting {
            self.forget(recording, now_ns);
        }
    }

    /// Gives the listener the samples since the last time. Their frames should have been named.
    pub fn hand_over(
        &mut self,
        recording: &mut Recording,
        end_ns: u64,
        listener: &dyn ProgressListener,
    ) {
        self.catch_up(recording);
        let span_ns: Range<u64> = std::mem::replace(&mut self.start_ns, end_ns)..end_ns;
        listener.interval(&Profile::from_stored(self.catalog.take_samples(end_ns).into()), span_ns);
    }

    fn catch_up(&mut self, recording: &mut Recording) {
        if let Some(journal) = recording.journal() {
            journal.take_kept_events().into_iter().for_each(|event| self.catalog.add(event));
            journal.keep_events();
        }
    }

    fn forget(&mut self, recording: &mut Recording, now_ns: u64) -> Vec<Event> {
        let builder = &mut recording.builder;
        builder.forget_stacks();
        builder.tree.forget_resident();
        let is_strict = self.newest.is_some();
        let past_ns = now_ns.saturating_sub(if is_strict { SAMPLED_NS } else { SETTLED_NS });
        let has_process =
            |thread: &Thread| !is_strict || builder.tree.address_of(thread.image).is_some();
        let families = builder.tree.families();
        let kept = self.catalog.forget(
            past_ns,
            |thread| builder.threads.record(thread).is_some_and(has_process),
            |set| builder.labels.describe(set).is_some(),
            |function| {
                builder.functions.family_of(function).is_none_or(|it| families.contains(&it))
            },
        );
        self.size_after_forgetting = self.catalog.size();
        kept
    }

    fn trim(&mut self, recording: &mut Recording, now_ns: u64) -> io::Result<()> {
        let is_due = self.newest.as_ref().is_some_and(|it| it.is_segment_due(now_ns));
        let opening = is_due.then(|| self.forget(recording, now_ns));
        let Some((newest, journal)) = self.newest.as_mut().zip(recording.journal()) else {
            return Ok(());
        };
        if let Some(mut opening) = opening {
            let text =
                "only the end of this recording was kept, and its times count from there".into();
            opening.push(Event::Notice(Notice { warning: false, text }));
            newest.begin_segment(now_ns, opening, journal);
        }
        self.has_dropped |= newest.trim(now_ns, journal, self.output, self.folder)?;
        Ok(())
    }

    /// The file is copied and then emptied, not renamed, since the spool knows it by its inode.
    fn rotate(&mut self, recording: &mut Recording, now_ns: u64, keep: u32) -> io::Result<()> {
        let shared =
            || io::Error::other("it holds other recordings too; give this one its own file");
        if self.output.is_shared(self.recording_id) {
            return Err(shared());
        }
        let Some(journal) = recording.journal() else { return Ok(()) };
        let (bytes, new_id) = (journal.read_all()?, spool_folder::random_id());
        let copy =
            file::closed_copy(&bytes, self.recording_id, new_id, now_ns).ok_or_else(shared)?;
        if keep > 0 {
            self.set_aside(&copy, keep)?;
        }
        let opening = self.forget(recording, now_ns);
        self.output.clear()?;
        recording.journal().into_iter().for_each(Journal::restart);
        recording.builder.events.extend(opening);
        recording.add_notice(
            false,
            "this file was rotated; earlier samples are in FILE.1 and on".into(),
        );
        recording.store();
        self.has_dropped = true;
        Ok(())
    }

    fn set_aside(&self, copy: &[u8], keep: u32) -> io::Result<()> {
        let path = &self.output.path;
        let mut new = self.output.sibling()?;
        new.write_all(copy)?;
        let numbered = |number: u32| -> PathBuf { path.with_added_extension(number.to_string()) };

        let last = (1..keep).find(|&number| !numbered(number).exists()).unwrap_or(keep);
        for path in (1..=last).map(numbered) {
            check_is_profile(&path)
                .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        }
        for number in (1..last).rev() {
            fs::rename(numbered(number), numbered(number + 1))?;
        }
        new.persist(numbered(1))?;
        Ok(())
    }
}
