//! Finishing a recording whose recorder did not.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use softstep_profile::file::{self, Stored, StoredRecording};
use softstep_spool::{Batch, Reader};

use crate::events::{EventBuilder, PendingSample, lifetime};
use crate::recording::Recording;
use crate::sinks::journal::Journal;
use crate::sinks::{FileFilter, FileSink};
use crate::spool_folder::{Owner, SpoolFolder};
use crate::time::Origin;
use crate::{Threads, sys};

/// A spool whose profile is not where it was is kept this long, in case that was only moved.
const ORPHAN_LIFE: Duration = Duration::from_secs(3600);

/// Adds to what was read from the profile at `path` all that its recorders had not stored yet: the
/// samples in a dead recorder's spool, and the names of frames. What is recovered is added to the
/// file too, if that can be written.
pub fn recover(path: &Path, mut stored: Stored) -> Stored {
    let unfinished = stored.recordings.iter().filter(|recording| !recording.is_finished());
    let folders =
        unfinished.filter_map(|recording| Some((recording.id, recording.begin()?.spool.clone()?)));
    // In one order, since readers wait for each other.
    let folders = std::collections::BTreeMap::from_iter(folders.map(|(id, folder)| (folder, id)));
    if folders.is_empty() {
        return stored;
    }
    let adopted = folders.iter().filter_map(|(folder, &id)| {
        SpoolFolder::adopt(folder).filter(|(_, owner)| owner.recording == id)
    });
    let adopted: Vec<_> = adopted.collect();
    // Its recorder, or another reader, may have added to it since.
    stored = read_path(path).unwrap_or(stored);
    let is_damaged = !stored.damage.is_empty();
    for recording in stored.recordings.iter_mut().filter(|recording| !recording.is_finished()) {
        match adopted.iter().find(|(_, owner)| owner.recording == recording.id) {
            Some((folder, owner)) => recover_spool(folder, owner, path, recording),
            None if is_damaged && !recording.begin().is_some_and(has_spool) => {}
            None => name_in_memory(recording),
        }
    }
    stored
}

fn has_spool(begin: &file::event::Begin) -> bool {
    begin.spool.as_deref().is_some_and(Path::exists)
}

/// Reads the regular file at `path`.
pub fn read_path(path: &Path) -> Result<Stored, file::Error> {
    file::read_file(&File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?)
}

/// Names the frames that have no name yet, from this machine's files.
fn name_in_memory(stored: &mut StoredRecording) {
    let unix_ns = stored.begin().map_or(0, |begin| begin.unix_time_ns);
    let mut builder =
        EventBuilder::resume(Origin { monotonic_ns: 0, unix_ns }, Threads::All, stored);
    builder.name(&|_| {});
    builder.events.into_iter().for_each(|event| stored.push(event));
}

/// The profile that a spool belongs to, and not a copy of it, open for adding to.
fn open_original(path: &Path, owner: &Owner) -> Option<File> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let file = OpenOptions::new().read(true).append(true).custom_flags(flags).open(path).ok()?;
    owner.writes_to(sys::file::identity(&file)).then_some(file)
}

fn recover_spool(folder: &SpoolFolder, owner: &Owner, path: &Path, stored: &mut StoredRecording) {
    let mut builder = EventBuilder::resume(owner.origin, owner.threads.clone(), stored);
    builder.skip_stored(stored, folder.spool());
    let control = folder.spool().control();
    let Some(file) = open_original(path, owner) else {
        // The spool is left as it is, for whoever can write to the profile.
        let (mut batch, spool) = (Batch::default(), folder.spool());
        Reader::new(spool, stored.next_sequence).read(spool, &mut batch);
        builder.add_records(&mut batch, control);
        let filter = FileFilter::new(control);
        for entry in batch.all_samples() {
            filter.add_sample(&PendingSample::of(&batch, entry, owner.origin), &mut builder);
        }
        for &free in &batch.frees {
            filter.add_free(lifetime(free, owner.origin), &mut builder);
        }
        builder.tree.settle_launches(u64::MAX, &mut builder.events);
        builder.name(&|_| {});
        return builder.events.into_iter().for_each(|event| stored.push(event));
    };
    let mut journal = Journal::new(file, stored.id, stored.next_sequence);
    journal.keep_events();
    let file = FileSink::new(journal, control);
    let mut recording =
        Recording::new(folder, builder, Some(file), stored.next_sequence).for_recovery();
    let is_stopped = control.finished.load(Relaxed) != 0 || control.options().outside_only;
    if is_stopped || recording.tree_has_ended() {
        recording.read();
        let last_ns = stored.samples.last_time_ns();
        let end_ns = last_ns.max(recording.builder.latest_ns);
        recording.stop(end_ns);
        let text =
            "the recorder did not finish this recording; the rest was recovered from its spool"
                .into();
        recording.add_notice(false, text);
        let tree = &recording.builder.tree;
        recording.finish(tree.knows_all_cpu_time().then(|| tree.cpu_ns()), end_ns, &|_| {});
    } else {
        recording.read();
        let EventBuilder { tree, events, .. } = &mut recording.builder;
        tree.settle_launches(owner.origin.elapsed_ns(), events);
        recording.builder.name(&|_| {});
        recording.store();
    }
    recording
        .journal()
        .into_iter()
        .flat_map(Journal::take_kept_events)
        .for_each(|event| stored.push(event));
}

/// Recovers abandoned spools into their profiles, and removes those that no profile needs.
/// `replaced` is the file that the caller has just begun to record to.
pub fn sweep(folders: &[PathBuf], replaced: (u64, u64)) {
    for (folder, owner) in folders.iter().filter_map(|folder| SpoolFolder::adopt(folder)) {
        if folder.is_mapped() && !owner.writes_to(replaced) {
            continue;
        }
        let read = |file: File| match file::read_file(&file) {
            Err(file::Error::Io(_)) => None,
            read => Some(read.map(|stored| stored.recordings).unwrap_or_default()),
        };
        let is_needed = match open_original(&owner.path, &owner).and_then(read) {
            None if owner.path.as_os_str().is_empty() => false,
            None => owner.origin.elapsed_ns() < ORPHAN_LIFE.as_nanos() as u64,
            Some(mut recordings) => {
                let own = recordings
                    .iter_mut()
                    .find(|found| found.id == owner.recording && !found.is_finished());
                own.map(|own| recover_spool(&folder, &owner, &owner.path, own)).is_some()
            }
        };
        if !is_needed {
            folder.stop_agents();
            folder.remove();
        }
    }
}
