//! Keeping open the file that a program ran.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::OFlags;

use crate::elf::{Elf, Source};
use crate::{loaded, regular_file};

/// What is known of a module from inside the process that loaded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its path as the program saw it, or `[vdso]`.
    pub path: PathBuf,
    /// Its GNU build id; empty if it has none.
    pub build_id: Vec<u8>,
    /// When it was met. Without a build id, a file changed later than this is another file.
    pub seen: SystemTime,
}

/// Why the file that ran cannot be read. The most specific reason compares as the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Absence {
    Gone,
    Denied,
    Rebuilt,
}

/// A module's file, kept open so that deleting it or renaming another over it loses no names.
#[derive(Debug)]
pub struct Binary {
    pub(crate) identity: Identity,
    pub(crate) root: Option<PathBuf>,
    source: Result<Source, Absence>,
    stamp_at_open: Option<Stamp>,
    /// The file's bytes, in case it is written over.
    copy: Option<Source>,
    /// Whether it is only what was loaded of the file.
    pub(crate) is_partial: bool,
}

/// What changes when a file is written in place.
type Stamp = (u64, SystemTime);

impl Binary {
    /// Opens the module's file, under `root` first if one is given, and checks that it is the one
    /// that ran. Only headers are read. If it is not there, debug files may still name it.
    pub fn open(identity: &Identity, root: Option<&Path>) -> Self {
        let source = match root {
            None => open_checked(&identity.path, identity),
            Some(root) => open_checked(&regular_file::under(root, &identity.path), identity)
                .or_else(|first| {
                    open_checked(&identity.path, identity).map_err(|second| first.max(second))
                }),
        };
        let mut binary = Self {
            identity: identity.clone(),
            root: root.map(Path::to_owned),
            source,
            stamp_at_open: None,
            copy: None,
            is_partial: false,
        };
        binary.stamp_at_open = binary.stamp();
        binary
    }

    /// Tries another path for the file, if it has not been found yet.
    pub fn try_path(&mut self, path: &Path) {
        if self.source.is_err()
            && let Ok(source) = open_checked(path, &self.identity)
        {
            self.source = Ok(source);
            self.stamp_at_open = self.stamp();
        }
    }

    fn from_source(identity: &Identity, source: Source) -> Self {
        let identity = identity.clone();
        let binary = Self {
            identity,
            root: None,
            source: Ok(source),
            stamp_at_open: None,
            copy: None,
            is_partial: false,
        };
        Self { stamp_at_open: binary.stamp(), ..binary }
    }

    /// A module whose file is known to be the one that ran.
    pub fn from_file(identity: &Identity, file: File) -> Self {
        Self::from_source(identity, Source::File(Arc::new(file)))
    }

    /// A module that has no file, such as the vDSO.
    pub fn from_bytes(identity: &Identity, bytes: Vec<u8>) -> Self {
        Self::from_source(identity, Source::Memory(Arc::new(bytes)))
    }

    /// The vDSO of this process, if that is the module. Every process of a machine has the same.
    pub fn own_vdso(identity: &Identity) -> Option<Self> {
        const VDSO: &str = "[vdso]";
        let maps =
            (identity.path == Path::new(VDSO)).then(|| std::fs::read("/proc/self/maps"))?.ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let (range, _) = maps.lines().find(|line| line.ends_with(VDSO))?.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|address| u64::from_str_radix(address, 16).ok());
        let mut bytes = vec![0; end?.checked_sub(start?)? as usize];
        File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start?).ok()?;
        Some(Self::from_bytes(identity, bytes)).filter(Self::is_the_one_that_ran)
    }

    /// The exported names and the bounds of functions of a module that is loaded at `start` in a
    /// process's `memory`.
    pub fn from_memory(identity: &Identity, memory: &File, start: u64) -> Option<Self> {
        let binary = Self::from_bytes(identity, loaded::rebuild(memory, start)?);
        Some(Self { is_partial: true, ..binary }).filter(Self::is_the_one_that_ran)
    }

    /// Whether it can be read, and has the right build id.
    pub fn is_the_one_that_ran(&self) -> bool {
        self.elf().is_ok()
    }

    /// Whether all of its file was found.
    pub fn is_whole(&self) -> bool {
        self.source.is_ok() && !self.is_partial
    }

    /// Reads its file into memory, so that writing over that loses no names either.
    pub fn keep_copy(&mut self) {
        let (Some(file), Some((length, _))) = (self.file(), self.stamp_at_open) else { return };
        let mut bytes = vec![0; length as usize];
        if file.read_exact_at(&mut bytes, 0).is_ok() && self.stamp() == self.stamp_at_open {
            self.copy = Some(Source::Memory(Arc::new(bytes)));
        }
    }

    /// How much of it is in memory.
    pub fn bytes_held(&self) -> usize {
        match self.copy.as_ref().or(self.source.as_ref().ok()) {
            Some(Source::Memory(bytes)) => bytes.len(),
            _ => 0,
        }
    }

    /// The file, if it was the right one when it was opened.
    pub fn file(&self) -> Option<&File> {
        match &self.source {
            Ok(Source::File(file)) => Some(file),
            _ => None,
        }
    }

    /// When its file was last written before it was opened.
    pub fn modified(&self) -> Option<SystemTime> {
        self.stamp_at_open.map(|(_, modified)| modified)
    }

    /// The file's headers as they are now, if it is still the one that ran.
    pub(crate) fn elf(&self) -> Result<Elf, Absence> {
        let elf = Elf::parse(self.copy.clone().map_or_else(|| self.source.clone(), Ok)?)
            .ok_or(Absence::Rebuilt)?;
        let same = match self.identity.build_id.as_slice() {
            [] => self.copy.is_some() || self.stamp() == self.stamp_at_open,
            build_id => build_id == elf.build_id,
        };
        if same { Ok(elf) } else { Err(Absence::Rebuilt) }
    }

    pub(crate) fn stamp(&self) -> Option<Stamp> {
        let metadata = self.file().filter(|_| self.copy.is_none())?.metadata().ok()?;
        Some((metadata.len(), metadata.modified().ok()?))
    }

    pub(crate) fn is_vdso(&self) -> bool {
        self.identity.path == Path::new("[vdso]")
    }

    /// The last part of its path.
    pub(crate) fn short_name(&self) -> String {
        let path = &self.identity.path;
        path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
    }
}

fn open_checked(path: &Path, identity: &Identity) -> Result<Source, Absence> {
    let file = regular_file::open(path, OFlags::empty()).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => Absence::Denied,
        _ => Absence::Gone,
    })?;
    let changed = file.metadata().ok().as_ref().and_then(last_change);
    let source = Source::File(Arc::new(file));
    let same = match identity.build_id.as_slice() {
        [] => changed.is_some_and(|time| time <= identity.seen),
        build_id => Elf::parse(source.clone()).is_some_and(|elf| elf.build_id == build_id),
    };
    if same { Ok(source) } else { Err(Absence::Rebuilt) }
}

/// The status change counts too: `mv` and `cp -p` put a file in place with an old time on it.
fn last_change(metadata: &Metadata) -> Option<SystemTime> {
    let since_1970 = Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32);
    Some(metadata.modified().ok()?.max(SystemTime::UNIX_EPOCH.checked_add(since_1970)?))
}
