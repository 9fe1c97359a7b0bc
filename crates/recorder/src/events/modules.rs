//! The files that code was loaded from. Each is opened as soon as it is met, while it is still
//! there and still the one that ran.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Event};
use softstep_spool::{Opening, Record, RecordEntry};
use softstep_symbols::{Binary, Identity};

use super::module_files::{Loaded, open};
use crate::procfs;
use crate::time::Origin;

const MAX_OPEN_FILES: u64 = 4096;
const MAX_BYTES_HELD: usize = 128 << 20;

#[derive(Clone)]
pub struct Known {
    pub record: event::Module,
    identity: Identity,
    binary: Option<Arc<Binary>>,
    /// The process that last announced it.
    pid: Option<u32>,
}

pub struct Modules {
    origin: Origin,
    modules: FxHashMap<u64, Known>,
    agents: Vec<u64>,
    /// By key: files that are known to be those of modules which are about to be met.
    pub offered: FxHashMap<u64, File>,
    /// By key and process id: where agents have mapped such files.
    pub file_addresses: FxHashMap<(u64, u32), u64>,
    open_files: u64,
    bytes_held: usize,
    /// Those whose files have been opened or closed since the agents were last told.
    changed: Vec<u64>,
}

impl Modules {
    pub fn new(origin: Origin) -> Self {
        let (modules, agents, offered, file_addresses, changed) = Default::default();
        Self {
            origin,
            modules,
            agents,
            offered,
            file_addresses,
            open_files: 0,
            bytes_held: 0,
            changed,
        }
    }

    pub fn restore(&mut self, stored: &StoredRecording) {
        for event in &stored.events {
            if let Event::Module(record) = event {
                let path = Path::new(&record.path);
                self.insert(record.clone(), path, softstep_embed::is_agent_path(path));
            }
        }
    }

    fn insert(&mut self, record: event::Module, path: &Path, is_agent: bool) -> &mut Known {
        const MAX_AGENTS: usize = 8;
        if is_agent && self.agents.len() < MAX_AGENTS {
            self.agents.push(record.id);
        }
        let seen = self.origin.system_time(record.seen_ns);
        let identity = Identity { path: path.into(), build_id: record.build_id.clone(), seen };
        self.modules
            .entry(record.id)
            .insert_entry(Known { record, identity, binary: None, pid: None })
            .into_mut()
    }

    /// Takes in a module's record. `pid` is that of its author, if the recorder can see it.
    pub fn add(&mut self, record: &RecordEntry, pid: Option<u32>, events: &mut Vec<Event>) {
        let Record::Module { key, start, loaded_by_ns, build_id_bytes, is_agent } = record.body
        else {
            return;
        };
        let Some((build_id, path)) = record.text.split_at_checked(build_id_bytes.into()) else {
            return;
        };
        let path: &PathBuf = &Path::new(OsStr::from_bytes(path)).components().collect();
        let seen_ns = self.origin.since(loaded_by_ns);
        if !self.modules.contains_key(&key) {
            let text = path.to_string_lossy().into_owned();
            let module = event::Module {
                id: key,
                path: text,
                build_id: build_id.to_vec(),
                seen_ns,
                advice: None,
            };
            events.push(Event::Module(module.clone()));
            self.insert(module, path, is_agent);
        }
        let (offered, file_address) = (
            self.offered.remove(&key),
            pid.and_then(|pid| self.file_addresses.remove(&(key, pid))),
        );
        let Some(known) = self.modules.get_mut(&key) else { return };
        known.pid = pid.or(known.pid);
        if known.is_whole() {
            return;
        }
        let binary = Arc::new(match offered {
            Some(file) => Binary::from_file(&known.identity, file),
            None => open(&known.identity, pid.map(|pid| Loaded { pid, start, file_address })),
        });
        self.open_files += u64::from(binary.file().is_some());
        self.bytes_held += binary.bytes_held();
        if binary.is_the_one_that_ran() || known.binary.is_none() {
            known.binary = Some(binary);
        }
        self.changed.push(key);
        self.share(build_id);
    }

    /// The agent and the recorder's own walks know one module by different keys, and only one of
    /// them may have come by its file.
    fn share(&mut self, build_id: &[u8]) {
        let is_twin = |known: &Known| !build_id.is_empty() && known.record.build_id == build_id;
        let whole = self.modules.values().find(|known| is_twin(known) && known.is_whole());
        if let Some(binary) = whole.map(|known| known.binary.clone()) {
            let lacking = self.modules.values_mut().filter(|it| is_twin(it) && !it.is_whole());
            lacking.for_each(|known| known.binary.clone_from(&binary));
        }
    }

    /// Tells the agents which modules' files the recorder has open. An agent that is exiting waits
    /// until its files have been opened, so this also releases each that has asked by `request`.
    pub fn publish(&mut self, opening: &Opening, request: u32) {
        for key in self.changed.drain(..) {
            opening.set_held(key, self.modules.get(&key).is_some_and(Known::is_whole));
        }
        if opening.served.swap(request, SeqCst) != request {
            let _ = futex::wake(&opening.served, futex::Flags::empty(), i32::MAX as u32);
        }
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// A copy that has only these modules, for another thread to name frames with.
    pub fn subset(&self, keys: impl Iterator<Item = u64>) -> Self {
        let modules = keys.filter_map(|key| Some((key, self.modules.get(&key)?.clone()))).collect();
        Self { modules, ..Self::new(self.origin) }
    }

    pub fn is_agent(&self, key: u64) -> bool {
        self.agents.contains(&key)
    }

    pub fn get(&self, key: u64) -> Option<&Known> {
        self.modules.get(&key)
    }

    pub fn is_crowded(&self) -> bool {
        let limit = || getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.bytes_held > MAX_BYTES_HELD
            || self.open_files > 64 && self.open_files > MAX_OPEN_FILES.min(limit() / 4)
    }

    /// Closes the modules' files, which are opened again by their paths if they are needed. A file
    /// that no path leads to stays open while the process that last announced it still runs.
    pub fn close_files(&mut self) {
        for (&key, known) in self.modules.iter_mut().filter(|(_, known)| known.binary.is_some()) {
            let is_in_use = known.pid.is_some_and(|pid| procfs::is_running(pid, u64::MAX));
            if !is_in_use || Binary::open(&known.identity, None).is_whole() {
                known.binary = None;
                self.changed.push(key);
            }
        }
        (self.open_files, self.bytes_held) = (0, 0);
    }
}

impl Known {
    fn is_whole(&self) -> bool {
        self.binary.as_ref().is_some_and(|binary| binary.is_whole())
    }
}

impl softstep_naming::Modules for Modules {
    fn record(&self, key: u64) -> Option<&event::Module> {
        self.get(key).map(|known| &known.record)
    }

    fn file_identity(&self, key: u64) -> Option<(u64, u64)> {
        self.get(key)?.binary.as_ref()?.file().map(crate::sys::file::identity)
    }

    fn with_binary<T>(&self, key: u64, work: impl FnOnce(&Binary) -> T) -> Option<T> {
        let known = self.get(key)?;
        Some(match &known.binary {
            Some(binary) => work(binary),
            None => work(&open(&known.identity, None)),
        })
    }
}
