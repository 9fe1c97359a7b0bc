//! Names a stored recording's frames from the files that are on this machine now.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{Event, Module, Place};
use softstep_symbols::{Binary, Identity, KERNEL};

use crate::namer::{Modules, Namer, SYMBOLIZER, Site};

/// A stored recording's modules, which are opened by their paths.
struct StoredModules<'a> {
    records: FxHashMap<u64, &'a Module>,
    /// The recording's time zero.
    began: SystemTime,
}

impl<'a> StoredModules<'a> {
    fn of(stored: &'a StoredRecording, began: SystemTime) -> Self {
        let records = stored.events.iter().filter_map(|event| match event {
            Event::Module(module) => Some((module.id, module)),
            _ => None,
        });
        Self { records: records.collect(), began }
    }
}

impl Modules for StoredModules<'_> {
    fn record(&self, id: u64) -> Option<&Module> {
        self.records.get(&id).copied()
    }

    fn file_identity(&self, _: u64) -> Option<(u64, u64)> {
        None
    }

    fn with_binary<T>(&self, id: u64, work: impl FnOnce(&Binary) -> T) -> Option<T> {
        let Module { path, build_id, seen_ns, .. } = self.record(id)?;
        let seen = self.began + Duration::from_nanos(*seen_ns);
        let identity = Identity { path: path.into(), build_id: build_id.clone(), seen };
        Some(work(&Binary::own_vdso(&identity).unwrap_or_else(|| Binary::open(&identity, None))))
    }
}

/// How well a module's frames are named.
#[derive(Default)]
struct Naming {
    sites: Vec<Site>,
    has_files: bool,
    lacks_names: bool,
}

/// Names every native frame, for a format that holds only addresses. A file that has no build id and
/// has changed since `written` is not used.
pub fn name_frames(stored: &mut StoredRecording, written: SystemTime) {
    let sites = survey(stored).into_iter().map(|(module, naming)| (module, naming.sites));
    let events = name(stored, sites.collect(), &StoredModules::of(stored, written));
    stored.extend(events);
}

/// Adds names and lines for the modules that had no debug information and have some now.
pub fn improve_names(stored: &mut StoredRecording) {
    // An import has no host, and its addresses need not be those of the ELF file.
    let Some(begin) = stored.begin().filter(|begin| !begin.host.is_empty()) else { return };
    let modules = StoredModules::of(
        stored,
        SystemTime::UNIX_EPOCH + Duration::from_nanos(begin.unix_time_ns),
    );
    let can_improve = |(module, naming): &(u64, Naming)| {
        let knows_more = |binary: &Binary| SYMBOLIZER.knows_more(binary, naming.lacks_names);
        !naming.has_files
            && modules.record(*module).is_some_and(|record| record.path != KERNEL)
            && modules.with_binary(*module, knows_more) == Some(true)
    };
    let sites =
        survey(stored).into_iter().filter(can_improve).map(|(id, naming)| (id, naming.sites));

    // Where the binary itself has gone, the old name may be the only one.
    let mut nameless = FxHashSet::default();
    for event in name(stored, sites.collect(), &modules) {
        match &event {
            Event::Function(it) if it.is_unnamed => _ = nameless.insert(it.id),
            Event::Name { lines, .. } if lines.iter().any(|it| nameless.contains(&it.function)) => {
            }
            _ => stored.push(event),
        }
    }
}

fn name(
    stored: &StoredRecording,
    sites: BTreeMap<u64, Vec<Site>>,
    modules: &StoredModules<'_>,
) -> Vec<Event> {
    let (mut namer, mut events) = (Namer::default(), Vec::new());
    namer.restore(stored);
    namer.name(sites, modules, &|_| {}, &mut events);
    events
}

fn survey(stored: &StoredRecording) -> BTreeMap<u64, Naming> {
    let (mut functions, mut names) = (FxHashMap::default(), FxHashMap::default());
    for event in &stored.events {
        match event {
            Event::Function(function) => _ = functions.insert(function.id, function),
            Event::Name { location, lines } => _ = names.insert(*location, lines),
            _ => {}
        }
    }
    let mut modules = BTreeMap::<u64, Naming>::new();
    for event in &stored.events {
        if let Event::Location { id, place: Place::Native { module, address } } = event {
            let naming = modules.entry(*module).or_default();
            let line = names.get(id).and_then(|lines| lines.last());
            let function = line.and_then(|line| functions.get(&line.function));
            naming.sites.push((*id, *address));
            naming.has_files |= function.is_some_and(|it| it.file.is_some())
                || line.is_some_and(|it| it.file.is_some());
            naming.lacks_names |= function.is_none_or(|it| it.is_unnamed);
        }
    }
    modules
}
