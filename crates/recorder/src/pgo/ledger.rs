//! Puts the agents' pieces together, and adds each process's counts for each module exactly once.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_llvm::{Counts, Instrumented, Layout, Memory};
use softstep_spool::{Record, RecordEntry};

use crate::mapped_file::MappedFile;

/// A file's device, inode, size and time of change.
type FileVersion = (u64, u64, u64, i64, i64);

#[derive(Default)]
struct Transfer {
    pieces: Vec<(u64, Vec<u8>)>,
    bytes: u64,
}

/// The record that closes a transfer. It may be read before the last of the pieces.
struct Closing {
    record: RecordEntry,
    pid: Option<u32>,
}

/// A record cannot be dealt with yet, because one that it needs has not been read.
struct Incomplete;

/// One loading of a file, which forked copies share.
struct Load {
    bias: u64,
    /// `None` if its counters cannot be read, which has been said.
    layout: Option<usize>,
}

/// Where one image's counts for one load stand.
#[derive(Default)]
enum Account {
    #[default]
    Awaited,
    /// A later copy may yet take this one's place.
    Provisional(u64, Transfer),
    Added,
}

#[derive(Default)]
pub struct Ledger {
    counts: Counts,
    transfers: FxHashMap<u64, Transfer>,
    closings: Vec<Closing>,
    files: FxHashMap<FileVersion, Option<usize>>,
    layouts: Vec<Layout>,
    loads: FxHashMap<u64, Load>,
    /// By image and load.
    accounts: FxHashMap<(u64, u64), Account>,
    held_since: FxHashMap<(u64, u64), u64>,
    kept: FxHashSet<u64>,
    active: FxHashSet<u64>,
    warnings: Vec<String>,
}

/// The closed books. Sets are of images.
pub struct Balance {
    pub counts: Counts,
    /// Those that had counters at all.
    pub instrumented: FxHashSet<u64>,
    pub saved: FxHashSet<u64>,
    /// Those for which some counts never came.
    pub lost: FxHashSet<u64>,
    pub kept: FxHashSet<u64>,
    pub warnings: Vec<String>,
}

impl Ledger {
    /// `pid` is the id under which the recorder can look at the record's author.
    pub fn add(&mut self, record: RecordEntry, pid: Option<u32>) {
        let image = record.author.image;
        match record.body {
            Record::Piece { transfer, address } => {
                let transfer = self.transfers.entry(transfer).or_default();
                transfer.bytes += record.text.len() as u64;
                transfer.pieces.push((address, record.text));
                self.active.insert(image);
            }
            Record::Instrumented { .. } | Record::Counted { .. } => {
                self.closings.push(Closing { record, pid });
            }
            Record::Holding { load, since } => {
                self.accounts.entry((image, load)).or_default();
                self.held_since.insert((image, load), since);
            }
            Record::Unreadable {} => {
                let name = if record.text.is_empty() { b"a program" } else { &record.text[..] };
                let why = "its file or its section table cannot be read; make it readable to the \
                           program's user, do not use sstrip, and load at most 2,048 such files";
                self.refuse(OsStr::from_bytes(name).as_ref(), why);
            }
            _ => {}
        }
    }

    pub fn note_kept(&mut self, image: u64) {
        self.kept.insert(image);
    }

    /// Whether an image has sent anything since this was last asked.
    pub fn take_activity(&mut self, image: u64) -> bool {
        self.active.remove(&image)
    }

    /// Deals with each transfer that is now whole.
    pub fn settle(&mut self) {
        for closing in std::mem::take(&mut self.closings) {
            if self.settle_one(&closing).is_err() {
                self.closings.push(closing);
            }
        }
    }

    fn take_whole(&mut self, id: u64, bytes: u64) -> Result<Transfer, Incomplete> {
        let is_whole = self.transfers.get(&id).map_or(0, |transfer| transfer.bytes) == bytes;
        is_whole.then(|| self.transfers.remove(&id).unwrap_or_default()).ok_or(Incomplete)
    }

    fn settle_one(&mut self, Closing { record, pid }: &Closing) -> Result<(), Incomplete> {
        match record.body {
            Record::Instrumented { load, bytes, bias, inode } => {
                let records = self.take_whole(load, bytes)?;
                let memory = Memory { bias, pieces: &records.pieces };
                let path = Path::new(OsStr::from_bytes(&record.text));
                let layout = self.layout_of(path, inode, *pid, &memory);
                self.loads.insert(load, Load { bias, layout });
            }
            Record::Counted { load, transfer: id, bytes, is_final } => {
                self.loads.get(&load).ok_or(Incomplete)?;
                let transfer = self.take_whole(id, bytes)?;
                let account = self.accounts.entry((record.author.image, load)).or_default();
                match account {
                    Account::Added => {}
                    _ if is_final => {
                        *account = Account::Added;
                        self.count(load, &transfer);
                    }
                    Account::Provisional(newer, _) if *newer > id => {}
                    _ => *account = Account::Provisional(id, transfer),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn count(&mut self, load: u64, transfer: &Transfer) {
        if let Some(&Load { bias, layout: Some(layout) }) = self.loads.get(&load) {
            self.counts.add(&self.layouts[layout], &Memory { bias, pieces: &transfer.pieces });
        }
    }

    fn layout_of(
        &mut self,
        path: &Path,
        inode: u64,
        pid: Option<u32>,
        records: &Memory,
    ) -> Option<usize> {
        let Some((file, version)) = open(path, inode, pid) else {
            self.refuse(
                path,
                "softstep cannot open that file; run softstep where the program runs",
            );
            return None;
        };
        let unknown = match self.files.entry(version) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(unknown) => unknown.insert(None),
        };
        match Instrumented::read(&file).and_then(|file| self.counts.learn(&file, records)) {
            Ok(layout) => {
                let path = path.display();
                let left_out = layout.left_out.iter();
                self.warnings.extend(
                    left_out.map(|what| format!("{path}: its counts were saved, but not {what}")),
                );
                self.layouts.push(layout);
                *unknown = Some(self.layouts.len() - 1);
                *unknown
            }
            Err(error) => {
                self.refuse(path, &error.to_string());
                None
            }
        }
    }

    fn refuse(&mut self, path: &Path, why: &str) {
        let warning = format!("the counts of {} were not saved: {why}", path.display());
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn close(mut self) -> Balance {
        let [mut instrumented, mut saved, mut lost] = <[FxHashSet<u64>; 3]>::default();
        for ((image, load), account) in std::mem::take(&mut self.accounts) {
            instrumented.insert(image);
            let is_refused = self.loads.get(&load).is_some_and(|load| load.layout.is_none());
            match account {
                _ if is_refused => continue,
                Account::Awaited => lost.insert(image),
                Account::Provisional(id, transfer) => {
                    if self.held_since.get(&(image, load)).is_some_and(|&since| since > id) {
                        lost.insert(image);
                    }
                    self.count(load, &transfer);
                    saved.insert(image)
                }
                Account::Added => saved.insert(image),
            };
        }
        let Self { counts, kept, warnings, .. } = self;
        Balance { counts, instrumented, saved, lost, kept, warnings }
    }
}

/// Opens the regular file with this inode that a process knows by this path.
fn open(path: &Path, inode: u64, pid: Option<u32>) -> Option<(File, FileVersion)> {
    let file = MappedFile { pid, path, inode, addresses: None, mapped_ns: None }.open()?;
    let found = file.metadata().ok()?;
    Some((file, (found.dev(), inode, found.len(), found.ctime(), found.ctime_nsec())))
}
