//! The files that code was loaded from. Each is opened as soon as it is met, while it is still
//! there and still the one that ran.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Event};
use softstep_spool::{Fact, FactRecord};
use softstep_symbols::{Binary, Identity};

use crate::time::Origin;
use crate::{procfs, sys};

const MAX_OPEN_FILES: u64 = 4096;

/// A module, as it was found in a process.
pub struct Sighting<'a> {
    pub key: u64,
    pub path: &'a Path,
    pub build_id: &'a [u8],
    /// A time by which it had been loaded.
    pub seen_ns: u64,
    pub is_agent: bool,
    /// The process, if the recorder can see it, and the module's address there.
    pub pid: Option<u32>,
    pub start: u64,
}

#[derive(Clone)]
pub struct Known {
    pub record: event::Module,
    identity: Identity,
    binary: Option<Arc<Binary>>,
}

pub struct Modules {
    origin: Origin,
    modules: FxHashMap<u64, Known>,
    agents: Vec<u64>,
    /// By key: files that are known to be those of modules which are about to be met.
    pub offered: FxHashMap<u64, File>,
    open_files: u64,
}

impl Modules {
    pub fn new(origin: Origin) -> Self {
        let (modules, agents, offered) = Default::default();
        Self { origin, modules, agents, offered, open_files: 0 }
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
            .insert_entry(Known { record, identity, binary: None })
            .into_mut()
    }

    /// Takes in a module's fact. `pid` is that of its author, if the recorder can see it.
    pub fn add(
        &mut self,
        record: &FactRecord,
        pid: Option<u32>,
        events: &mut Vec<Event>,
    ) -> Option<()> {
        let Fact::Module { key, start, loaded_by_ns, build_id_bytes, is_agent } = record.fact
        else {
            return None;
        };
        let (build_id, path) = record.text.split_at_checked(build_id_bytes.into())?;
        let path: PathBuf = Path::new(OsStr::from_bytes(path)).components().collect();
        let seen_ns = self.origin.since(loaded_by_ns);
        self.meet(Sighting { key, path: &path, build_id, seen_ns, is_agent, pid, start }, events);
        Some(())
    }

    pub fn meet(&mut self, sighting: Sighting, events: &mut Vec<Event>) {
        let Sighting { key, path, build_id, seen_ns, is_agent, pid, start } = sighting;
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
        let offered = self.offered.remove(&key);
        if let Some(known) =
            self.modules.get_mut(&key).filter(|known| known.file_identity().is_none())
        {
            let binary = known.binary.insert(Arc::new(match offered {
                Some(file) => Binary::from_file(&known.identity, file),
                None => open(&known.identity, pid, start),
            }));
            self.open_files += u64::from(binary.file().is_some());
        }
    }

    /// Some of them, for another thread to name.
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

    pub fn set_advice(&mut self, key: u64, advice: String) -> Option<Event> {
        let record = &mut self.modules.get_mut(&key)?.record;
        record.advice = Some(advice);
        Some(Event::Module(record.clone()))
    }

    pub fn is_crowded(&self) -> bool {
        let limit = || getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        self.open_files > 64 && self.open_files > MAX_OPEN_FILES.min(limit() / 4)
    }

    /// They are opened again by their paths if they are needed.
    pub fn close_files(&mut self) {
        self.modules.values_mut().for_each(|known| known.binary = None);
        self.open_files = 0;
    }
}

impl Known {
    /// The device and inode of its file, if that is open.
    pub fn file_identity(&self) -> Option<(u64, u64)> {
        self.binary.as_ref()?.file().map(crate::output::identity)
    }

    pub fn with_binary<T>(&self, work: impl FnOnce(&Binary) -> T) -> T {
        match &self.binary {
            Some(binary) => work(binary),
            None => work(&open(&self.identity, None, 0)),
        }
    }
}

fn open(identity: &Identity, pid: Option<u32>, start: u64) -> Binary {
    if identity.path == Path::new(procfs::VDSO) {
        return Binary::from_bytes(identity, sys::memory::vdso().to_vec());
    }
    let binary = Binary::open(identity, None);
    let Some(pid) = pid.filter(|_| binary.file().is_none()) else { return binary };

    // The path means something else to that process, or the file has been moved or deleted.
    let process = PathBuf::from(format!("/proc/{pid}"));
    let mut binary = Binary::open(identity, Some(&process.join("root")));
    if binary.file().is_none() && !identity.build_id.is_empty() {
        binary.try_path(&process.join("exe"));
        if let Ok(own) = identity.path.strip_prefix("/proc/self") {
            binary.try_path(&process.join(own));
        }
        if let Some(found) =
            procfs::mappings(pid).iter().find(|found| found.addresses.contains(&start))
        {
            binary.try_path(&found.path);
            let range = &found.addresses;
            binary.try_path(&process.join(format!("map_files/{:x}-{:x}", range.start, range.end)));
        }
    }
    binary
}
