//! What is known of one image's memory.

use std::cell::{Cell, LazyCell, OnceCell, RefCell};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_runtimes::{Flag, Queued, Runtimes, ThreadStates};
use softstep_unwind::Memory;

use super::blocks::Copying;
use super::known_frames::KnownFrames;
use super::regions::Regions;
use super::snapshot::Snapshots;
use crate::procfs::{self, Mapping, living_thread};
use crate::time::{MILLISECOND, cost_ns, monotonic_ns};

/// Reading a process's mappings takes at most one part in this many of the time.
const REREAD_DIVISOR: u64 = 50;
/// So many readings may come in a row, since a program often loads several libraries and then sleeps.
const REREAD_BURST: u64 = 8;
/// Past this many, the threads are forgotten and found again, so those that have ended do not add up.
const MAX_THREADS: usize = 1 << 14;

pub struct AddressSpace {
    pub(super) pid: u32,
    memory: OnceCell<io::Result<File>>,
    pub(super) regions: Regions,
    /// `None` where it is told of each new mapping.
    may_reread_ns: Option<u64>,
    first_stack_pointer: OnceCell<Option<u64>>,
    pub(super) walks: u64,
    pub(super) runtimes: Box<Runtimes>,
    /// Tells its functions from those of other images.
    pub(super) salt: u64,
    /// The key and bias of each module that has been searched for a runtime.
    pub(super) searched: RefCell<FxHashSet<(u64, u64)>>,
    /// Whether all of its present regions have been.
    pub(super) is_all_searched: Cell<bool>,
    /// Whether it is expected to have an agent that writes to this recorder's spool.
    pub has_agent: bool,
    pub(super) known_frames: RefCell<KnownFrames>,
    /// The words of its agent that have been found set.
    pub(super) agent_words: RefCell<FxHashMap<&'static str, u64>>,
    /// By the id that each thread knows itself by.
    threads: FxHashMap<u32, Box<ThreadStates>>,
    /// Begun when a walk first needs one.
    snapshots: OnceCell<Option<Arc<Snapshots>>>,
}

impl AddressSpace {
    /// One with nothing in it, which is to be told of each mapping.
    pub fn empty(pid: u32) -> Self {
        Self {
            pid,
            memory: OnceCell::new(),
            regions: Regions::default(),
            may_reread_ns: None,
            first_stack_pointer: OnceCell::new(),
            walks: 0,
            runtimes: Box::default(),
            salt: crate::spool_folder::random_id() as u64,
            searched: RefCell::default(),
            is_all_searched: Cell::new(false),
            has_agent: false,
            known_frames: RefCell::default(),
            agent_words: RefCell::default(),
            threads: FxHashMap::default(),
            snapshots: OnceCell::new(),
        }
    }

    /// One that finds mappings by itself. `None` if its memory may not be read.
    pub fn open(pid: u32) -> Option<Self> {
        let mut space = Self { may_reread_ns: Some(0), ..Self::empty(pid) };
        space.memory()?;
        space.read_regions();
        Some(space)
    }

    /// That of a child which it has just forked.
    pub fn copy_for(&self, pid: u32) -> Self {
        let first_stack_pointer = self.first_stack_pointer.clone();
        Self { regions: self.regions.clone(), first_stack_pointer, ..Self::empty(pid) }
    }

    pub(super) fn is_told_of_mappings(&self) -> bool {
        self.may_reread_ns.is_none()
    }

    /// Whether it finds mappings by itself, and has not spent too long on that lately.
    pub(super) fn may_reread_regions(&self) -> bool {
        self.may_reread_ns.is_some_and(|time_ns| monotonic_ns() >= time_ns)
    }

    /// Notes a mapping of code that was made at a time since 1970.
    pub fn map(&mut self, mapping: Mapping, unix_ns: u64) {
        self.regions.map(mapping, Some(unix_ns));
        self.is_all_searched.set(false);
    }

    pub fn read_regions(&mut self) {
        let cost_ns = cost_ns(|| self.regions = Regions::read(living_thread(self.pid)));
        self.is_all_searched.set(false);
        let pause_ns = MILLISECOND.max(cost_ns * REREAD_DIVISOR);
        let earliest_ns = monotonic_ns().saturating_sub(REREAD_BURST * pause_ns);
        self.may_reread_ns =
            self.may_reread_ns.map(|before_ns| before_ns.max(earliest_ns) + pause_ns);
    }

    /// The files that it has code from.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.regions.iter().map(|region| region.mapping.path.as_path())
    }

    pub fn path_at(&self, address: u64) -> Option<&Path> {
        self.regions.at(address).map(|region| region.mapping.path.as_path())
    }

    pub(super) fn memory(&self) -> Option<&File> {
        let open = || File::open(format!("/proc/{}/mem", living_thread(self.pid)));
        self.memory.get_or_init(open).as_ref().ok()
    }

    /// Its memory, for many small reads within a moment.
    pub fn copying(&self) -> Option<Copying<'_>> {
        Some(Copying::new(self.memory()?, self.pid))
    }

    /// Whether any of the runtimes that have been found in it can have tasks.
    pub fn may_have_tasks(&self) -> bool {
        self.runtimes.find_map(|runtime| runtime.tasks().map(drop)).is_some()
    }

    /// Whether any of them keeps its frames where they can be read without a thread's registers.
    pub fn has_interpreter(&self) -> bool {
        self.runtimes.find_map(|runtime| runtime.heap_frames().map(drop)).is_some()
    }

    /// The id, in its own PID namespace, of the thread that holds an interpreter's lock.
    pub fn lock_holder(&self) -> Option<u32> {
        self.runtimes.find_map(|runtime| runtime.heap_frames()?.lock_holder(self))
    }

    /// Turns on a flag of a runtime's.
    pub fn set_flag(&self, flag: Flag) -> io::Result<()> {
        let path = format!("/proc/{}/mem", living_thread(self.pid));
        File::options().write(true).open(path)?.write_all_at(&[1], flag.address())
    }

    /// Its snapshots, if any of its walks has needed one.
    pub fn snapshots(&self) -> Option<&Arc<Snapshots>> {
        self.snapshots.get()?.as_ref()
    }

    pub(super) fn begin_snapshots(&self) -> Option<&Arc<Snapshots>> {
        let begin = || Some(Arc::new(Snapshots::new(self.memory()?.try_clone().ok()?)));
        self.snapshots.get_or_init(begin).as_ref()
    }

    /// Whether a walk has wanted its memory, and been refused.
    pub fn is_memory_denied(&self) -> bool {
        let error = self.memory.get().and_then(|opened| opened.as_ref().err());
        error.is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    /// Call it early: the answer goes with the process.
    pub fn first_stack_pointer(&self) -> Option<u64> {
        *self
            .first_stack_pointer
            .get_or_init(|| procfs::first_stack_pointer(living_thread(self.pid)))
    }

    /// Whether a walk needs more than the stack, and so must not be delayed.
    pub fn needs_prompt_walks(&self) -> bool {
        self.runtimes.find_map(|runtime| runtime.reads_changing_memory().then_some(())).is_some()
    }

    /// Whether a sleeper that has been walked is in the queue for an interpreter's lock now.
    pub fn queued(&self, tid: u32) -> Option<Queued> {
        let states = self.threads.get(&tid)?;
        self.runtimes.find_map(|runtime| runtime.queued(states, self))
    }

    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.memory()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    /// Its memory around an address, which takes one read where each word would take its own.
    pub fn around(&self, address: u64) -> impl Memory {
        const REACH: u64 = 32;
        let start = (address & !7).saturating_sub(REACH);
        Around {
            space: self,
            start,
            copy: LazyCell::new(move || self.bytes(start, 2 * REACH as usize)),
        }
    }

    /// Lends what the runtimes keep for a thread.
    pub(super) fn with_thread<T>(
        &mut self,
        tid: u32,
        work: impl FnOnce(&Self, &ThreadStates) -> T,
    ) -> T {
        let states = self.threads.remove(&tid).unwrap_or_default();
        let result = work(self, &states);
        if self.threads.len() >= MAX_THREADS {
            self.threads.clear();
        }
        if self.runtimes.generation() != 0 {
            self.threads.insert(tid, states);
        }
        result
    }
}

impl Memory for AddressSpace {
    fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.memory()?.read_exact_at(&mut word, address).ok().map(|()| u64::from_le_bytes(word))
    }
}

struct Around<'a, F> {
    space: &'a AddressSpace,
    start: u64,
    copy: LazyCell<Option<Vec<u8>>, F>,
}

impl<F: FnOnce() -> Option<Vec<u8>>> Memory for Around<'_, F> {
    fn word(&self, address: u64) -> Option<u64> {
        let copied = || {
            self.copy
                .as_ref()?
                .get(address.checked_sub(self.start)? as usize..)?
                .first_chunk()
                .copied()
        };
        copied().map(u64::from_le_bytes).or_else(|| self.space.word(address))
    }
}
