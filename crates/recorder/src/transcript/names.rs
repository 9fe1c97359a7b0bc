//! Names locations, many modules at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::thread;

use rustc_hash::FxHashMap;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{Event, Function, FunctionKind, Line, Notice};
use softstep_symbols::{Frame, Named, PerfMap, PerfMapError, Symbolizer};

use super::Modules;
use super::functions::FIRST_ID;
use super::stacks::{Generated, Site, Unnamed};

/// Each may hold the debug information of a large program.
const MAX_WORKERS: usize = 8;
const MAX_CACHED: usize = 1 << 17;

pub(super) static SYMBOLIZER: LazyLock<Symbolizer> = LazyLock::new(Symbolizer::from_environment);

/// How far naming has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The path of the module that is being started on.
    pub module: &'a str,
    /// How many were started before it.
    pub started: usize,
    /// How many there are.
    pub total: usize,
}

#[derive(Default)]
pub struct Namer {
    /// The keys have the id 0.
    functions: FxHashMap<Function, u64>,
    last_function: u64,
    /// By module and address.
    cache: Option<FxHashMap<(u64, u64), Vec<Frame>>>,
}

/// The sites in one file, each with its module; never empty.
type Job = Vec<(u64, Site)>;

impl Namer {
    /// For naming many profiles of the same code.
    pub fn remembering() -> Self {
        Self { cache: Some(FxHashMap::default()), ..Self::default() }
    }

    pub fn restore(&mut self, stored: &StoredRecording) {
        for event in &stored.events {
            if let Event::Function(function @ Function { id: ..FIRST_ID, .. }) = event {
                self.last_function = self.last_function.max(function.id);
            }
        }
    }

    pub fn name(
        &mut self,
        unnamed: Unnamed,
        modules: &mut Modules,
        progress: &(dyn Fn(Progress) + Sync),
        events: &mut Vec<Event>,
    ) {
        let jobs = self.plan(unnamed.native, modules, events);
        for (job, named) in jobs.iter().zip(symbolize(&jobs, modules, progress)) {
            let Some(Named { frames, advice }) = named else { continue };
            for (&(module, (location, address)), frames) in job.iter().zip(frames) {
                if let Some(cache) = self.cache.as_mut().filter(|cache| cache.len() < MAX_CACHED) {
                    cache.insert((module, address), frames.clone());
                }
                self.name_location(location, frames, events);
            }
            for module in job.chunk_by(|a, b| a.0 == b.0).map(|sites| sites[0].0) {
                events.extend(advice.clone().and_then(|advice| modules.set_advice(module, advice)));
            }
        }
        let mut maps = FxHashMap::default();
        for generated in unnamed.generated.into_values() {
            generated.dumps.catch_up(&generated.lineage, modules.origin());
            self.name_generated(&generated, &mut maps, events);
        }
        self.functions = FxHashMap::default();
    }

    /// Names what it remembers, and sorts the rest by file, since one file may be known by
    /// several paths. The largest job comes first.
    fn plan(
        &mut self,
        native: BTreeMap<u64, Vec<Site>>,
        modules: &Modules,
        events: &mut Vec<Event>,
    ) -> Vec<Job> {
        let mut jobs: BTreeMap<_, Job> = BTreeMap::new();
        for (module, sites) in native {
            let file = modules
                .get(module)
                .and_then(|known| Some((known.file_identity()?, &known.record.build_id)));
            let file = file.filter(|(_, build_id)| !build_id.is_empty()).ok_or(module);
            for site @ (location, address) in sites {
                match self.cache.as_ref().and_then(|cache| cache.get(&(module, address))) {
                    Some(frames) => self.name_location(location, frames.clone(), events),
                    None => jobs.entry(file).or_default().push((module, site)),
                }
            }
        }
        let mut jobs = Vec::from_iter(jobs.into_values());
        jobs.sort_by_key(|job| std::cmp::Reverse(job.len()));
        jobs
    }

    fn name_location(&mut self, location: u64, frames: Vec<Frame>, events: &mut Vec<Event>) {
        let lines = frames.into_iter().map(|frame| self.line(frame, events)).collect();
        events.push(Event::Name { location, lines });
    }

    fn line(&mut self, frame: Frame, events: &mut Vec<Event>) -> Line {
        let Frame { name, linkage_name, file, line, first_line, discriminator, unnamed } = frame;
        let kind = if unnamed { FunctionKind::Unnamed } else { FunctionKind::Native };
        let function = Function { id: 0, name, linkage_name, file, first_line, kind };
        Line { function: self.function(function, events), line, discriminator }
    }

    fn function(&mut self, function: Function, events: &mut Vec<Event>) -> u64 {
        *self.functions.entry(function).or_insert_with_key(|function| {
            self.last_function = self.last_function.wrapping_add(1);
            events.push(Event::Function(Function { id: self.last_function, ..function.clone() }));
            self.last_function
        })
    }

    /// A forked child runs code that its ancestors generated, so their maps count too.
    fn name_generated(
        &mut self,
        Generated { lineage, dumps, sites }: &Generated,
        maps: &mut FxHashMap<u32, Option<PerfMap>>,
        events: &mut Vec<Event>,
    ) {
        for &pid in &lineage.pids {
            maps.entry(pid).or_insert_with(|| read_perf_map(pid, lineage.user, events));
        }
        for &((location, address), time_ns) in sites {
            let in_map = || {
                let name =
                    lineage.pids.iter().find_map(|pid| maps[pid].as_ref()?.lookup(address))?;
                Some(Frame { name: name.into(), ..Frame::default() })
            };
            let Some(Frame { name, file, line, .. }) =
                dumps.frame(address, time_ns).or_else(in_map)
            else {
                continue;
            };
            let kind = FunctionKind::Jit;
            let function = Function { id: 0, name, linkage_name: None, file, first_line: 0, kind };
            let line = Line { function: self.function(function, events), line, discriminator: 0 };
            events.push(Event::Name { location, lines: vec![line] });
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

fn symbolize(
    jobs: &[Job],
    modules: &Modules,
    progress: &(dyn Fn(Progress) + Sync),
) -> Vec<Option<Named>> {
    let results = Mutex::new(vec![None; jobs.len()]);
    let next = AtomicUsize::new(0);
    let work = || {
        while let started = next.fetch_add(1, Relaxed)
            && let Some(job) = jobs.get(started)
        {
            let Some(module) = modules.get(job[0].0) else { continue };
            progress(Progress { module: &module.record.path, started, total: jobs.len() });
            let addresses: Vec<u64> = job.iter().map(|&(_, (_, address))| address).collect();
            let named = module.with_binary(|binary| SYMBOLIZER.name(binary, &addresses));
            results.lock().expect("no worker panics while it holds this")[started] = Some(named);
        }
    };
    let workers =
        thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS).min(jobs.len());
    thread::scope(|scope| {
        for _ in 1..workers {
            // If no thread can be had, this one does it all.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    results.into_inner().expect("no worker panics while it holds this")
}
