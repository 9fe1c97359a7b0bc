//! Names the locations that the recorder has met.

use std::path::Path;

use rustc_hash::FxHashMap;
use softstep_naming::{Namer, Progress, SourceFiles};
use softstep_profile::file::event::{Event, Language, Notice};
use softstep_symbols::{Frame, PerfMap, PerfMapError};

use super::modules::Modules;
use super::stacks::{Generated, Unnamed};

/// Names native code from its modules, and generated code from what its compiler has written.
/// Returns the source files of the native code.
pub fn name(
    namer: &mut Namer,
    unnamed: Unnamed,
    modules: &Modules,
    progress: &(dyn Fn(Progress) + Sync),
    events: &mut Vec<Event>,
) -> SourceFiles {
    let files = namer.name(unnamed.native, modules, progress, events);
    let mut maps = FxHashMap::default();
    for generated in unnamed.generated.into_values() {
        generated.dumps.catch_up(&generated.lineage, modules.origin());
        name_generated(namer, &generated, &mut maps, events);
    }
    namer.forget_functions();
    files
}

/// A forked child runs code that its ancestors generated, so their maps count too.
fn name_generated(
    namer: &mut Namer,
    Generated { lineage, dumps, sites }: &Generated,
    maps: &mut FxHashMap<u32, Option<PerfMap>>,
    events: &mut Vec<Event>,
) {
    for &pid in &lineage.pids {
        maps.entry(pid).or_insert_with(|| read_perf_map(pid, lineage.user, events));
    }
    for &((location, address), time_ns) in sites {
        let in_map = || {
            let name = lineage.pids.iter().find_map(|pid| maps[pid].as_ref()?.lookup(address))?;
            Some(Frame { name: name.into(), ..Frame::default() })
        };
        if let Some(frame) = dumps.frame(address, time_ns).or_else(in_map) {
            namer.name_location(location, vec![frame], Language::JIT, events);
        }
    }
}

fn read_perf_map(pid: u32, user: Option<u32>, events: &mut Vec<Event>) -> Option<PerfMap> {
    let path = format!("/tmp/perf-{pid}.map");
    let user = user.unwrap_or(rustix::process::geteuid().as_raw());
    let read = PerfMap::read(Path::new(&path), Some(user));
    if let Err(error) = &read
        && !matches!(error, PerfMapError::Missing)
    {
        events.push(Event::Notice(Notice {
            warning: true,
            text: format!("{path} was not used: {error}"),
        }));
    }
    read.ok()
}
