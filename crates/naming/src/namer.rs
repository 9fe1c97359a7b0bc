//! Names locations, many modules at a time.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::thread;

use rustc_hash::FxHashMap;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{Event, Function, Language, Line, Module};
use softstep_symbols::{Binary, Frame, Named, Symbolizer};

/// The functions that a [`Namer`] defines have ids below this. The rest are free for runtimes.
pub const FUNCTION_ID_LIMIT: u64 = 1 << 40;

/// Each worker may hold the debug information of a large program.
const MAX_WORKERS: usize = 8;
const MAX_CACHED: usize = 1 << 17;

pub(crate) static SYMBOLIZER: LazyLock<Symbolizer> = LazyLock::new(Symbolizer::from_environment);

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

/// A location's id, and the address to be named.
pub type Site = (u64, u64);

/// The paths of source files, each with a module's id.
pub type SourceFiles = BTreeMap<String, u64>;

/// A recording's modules, by id.
pub trait Modules: Sync {
    /// How the recording defines a module.
    fn record(&self, id: u64) -> Option<&Module>;
    /// The device and inode of its file, if that is open.
    fn file_identity(&self, id: u64) -> Option<(u64, u64)>;
    /// Does some work with its file. `None` if there is no such module.
    fn with_binary<T>(&self, id: u64, work: impl FnOnce(&Binary) -> T) -> Option<T>;
}

/// Defines the functions and lines at locations.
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

    /// Goes on from a stored recording, whose ids it will not use again.
    pub fn restore(&mut self, stored: &StoredRecording) {
        for event in &stored.events {
            if let Event::Function(function @ Function { id: ..FUNCTION_ID_LIMIT, .. }) = event {
                self.last_function = self.last_function.max(function.id);
            }
        }
    }

    /// Names the sites of each module. A module that has unnamed code is defined again, with advice.
    /// Returns the source files that it has come upon, each with a module that was built from it.
    pub fn name(
        &mut self,
        sites: BTreeMap<u64, Vec<Site>>,
        modules: &impl Modules,
        progress: &(dyn Fn(Progress) + Sync),
        events: &mut Vec<Event>,
    ) -> SourceFiles {
        let jobs = self.plan(sites, modules, events);
        let mut files = SourceFiles::new();
        for (job, named) in jobs.iter().zip(symbolize(&jobs, modules, progress)) {
            let Some(Named { frames, advice }) = named else { continue };
            for (&(module, (location, address)), frames) in job.iter().zip(frames) {
                if let Some(cache) = self.cache.as_mut().filter(|cache| cache.len() < MAX_CACHED) {
                    cache.insert((module, address), frames.clone());
                }
                for file in frames.iter().filter_map(|frame| frame.file.as_ref()) {
                    if !files.contains_key(file) {
                        files.insert(file.clone(), module);
                    }
                }
                self.name_location(location, frames, Language::NATIVE, events);
            }
            for module in job.chunk_by(|a, b| a.0 == b.0).map(|sites| sites[0].0) {
                let record = modules.record(module).filter(|_| advice.is_some());
                events.extend(
                    record.map(|it| Event::Module(Module { advice: advice.clone(), ..it.clone() })),
                );
            }
        }
        files
    }

    /// Frees the memory that it holds to define each function only once.
    pub fn forget_functions(&mut self) {
        self.functions = FxHashMap::default();
    }

    /// Names what it remembers, and sorts the rest by file, since one file may be known by
    /// several paths. The largest job comes first.
    fn plan(
        &mut self,
        native: BTreeMap<u64, Vec<Site>>,
        modules: &impl Modules,
        events: &mut Vec<Event>,
    ) -> Vec<Job> {
        let mut jobs: BTreeMap<_, Job> = BTreeMap::new();
        for (module, sites) in native {
            let file =
                modules.file_identity(module).zip(modules.record(module).map(|it| &it.build_id));
            let file = file.filter(|(_, build_id)| !build_id.is_empty()).ok_or(module);
            for site @ (location, address) in sites {
                match self.cache.as_ref().and_then(|cache| cache.get(&(module, address))) {
                    Some(frames) => {
                        self.name_location(location, frames.clone(), Language::NATIVE, events)
                    }
                    None => jobs.entry(file).or_default().push((module, site)),
                }
            }
        }
        let mut jobs = Vec::from_iter(jobs.into_values());
        jobs.sort_by_key(|job| std::cmp::Reverse(job.len()));
        jobs
    }

    /// Names a location after these frames, the innermost first.
    pub fn name_location(
        &mut self,
        location: u64,
        frames: Vec<Frame>,
        language: Language,
        events: &mut Vec<Event>,
    ) {
        let lines = frames.into_iter().map(|frame| self.line(frame, language, events)).collect();
        events.push(Event::Name { location, lines });
    }

    fn line(&mut self, frame: Frame, language: Language, events: &mut Vec<Event>) -> Line {
        let Frame { name, linkage_name, declared_in, first_line, unnamed: is_unnamed, .. } = frame;
        let file = frame.file.filter(|file| Some(file) != declared_in.as_ref());
        let function = Function {
            id: 0,
            name,
            linkage_name,
            file: declared_in,
            first_line,
            language,
            is_unnamed,
        };
        let function = self.function(function, events);
        Line { file, discriminator: frame.discriminator, ..Line::new(function, frame.line) }
    }

    fn function(&mut self, function: Function, events: &mut Vec<Event>) -> u64 {
        *self.functions.entry(function).or_insert_with_key(|function| {
            self.last_function = self.last_function.wrapping_add(1);
            events.push(Event::Function(Function { id: self.last_function, ..function.clone() }));
            self.last_function
        })
    }
}

fn symbolize(
    jobs: &[Job],
    modules: &impl Modules,
    progress: &(dyn Fn(Progress) + Sync),
) -> Vec<Option<Named>> {
    let results = Mutex::new(vec![None; jobs.len()]);
    let next = AtomicUsize::new(0);
    let work = || {
        while let started = next.fetch_add(1, Relaxed)
            && let Some(job) = jobs.get(started)
        {
            let Some(module) = modules.record(job[0].0) else { continue };
            progress(Progress { module: &module.path, started, total: jobs.len() });
            let addresses: Vec<u64> = job.iter().map(|&(_, (_, address))| address).collect();
            let named =
                modules.with_binary(module.id, |binary| SYMBOLIZER.name(binary, &addresses));
            results.lock().expect("no worker panics while it holds this")[started] = named;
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
