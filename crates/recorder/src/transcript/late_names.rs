//! Names a finished recording's frames again, from debug files that have arrived since.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{Event, FunctionKind, Place};
use softstep_symbols::KERNEL;

use super::names::SYMBOLIZER;
use super::stacks::Site;
use super::{Modules, Namer, Unnamed};
use crate::time::Origin;

/// How well a module's frames are named.
#[derive(Default)]
struct Naming {
    sites: Vec<Site>,
    has_files: bool,
    lacks_names: bool,
}

/// Adds names and lines for the modules that had no debug information and have some now.
pub fn improve_names(stored: &mut StoredRecording) {
    // An import has no host, and its addresses need not be those of the ELF file.
    let Some(begin) = stored.begin().filter(|begin| !begin.host.is_empty()) else { return };
    let mut modules = Modules::new(Origin { monotonic_ns: 0, unix_ns: begin.unix_time_ns });
    modules.restore(stored);
    let mut unnamed = Unnamed::default();
    for (module, naming) in survey(stored).into_iter().filter(|(_, naming)| !naming.has_files) {
        let known = modules.get(module).filter(|known| known.record.path != KERNEL);
        if known.is_some_and(|it| {
            it.with_binary(|binary| SYMBOLIZER.knows_more(binary, naming.lacks_names))
        }) {
            unnamed.native.insert(module, naming.sites);
        }
    }
    let (mut namer, mut events) = (Namer::default(), Vec::new());
    namer.restore(stored);
    namer.name(unnamed, &mut modules, &|_| {}, &mut events);

    // Where the binary itself has gone, the old name may be the only one.
    let mut nameless = FxHashSet::default();
    for event in events {
        match &event {
            Event::Function(it) if it.kind == FunctionKind::Unnamed => _ = nameless.insert(it.id),
            Event::Name { lines, .. } if lines.iter().any(|it| nameless.contains(&it.function)) => {
            }
            _ => stored.push(event),
        }
    }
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
            let function = names.get(id).and_then(|lines| functions.get(&lines.last()?.function));
            naming.sites.push((*id, *address));
            naming.has_files |= function.is_some_and(|function| function.file.is_some());
            naming.lacks_names |= function.is_none_or(|it| it.kind == FunctionKind::Unnamed);
        }
    }
    modules
}
