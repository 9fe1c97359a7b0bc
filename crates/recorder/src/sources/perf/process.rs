//! One process under the perf events, and whether its samples are the engine's to take.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use softstep_spool::{Author, Obstacle, Record};

use super::ceiling::Ceiling;
use super::perf_events::AttachId;
use crate::procfs::{self, Mapping, living_thread};
use crate::sources::remote::AddressSpace;
use crate::sources::writer::SpoolWriter;
use crate::sys;
use crate::time::{MILLISECOND, monotonic_ns};
use crate::well_known::is_loader;

/// How long after `exec` a program is taken to have all that it will load before it starts.
const STATIC_START_NS: u64 = MILLISECOND;
const DYNAMIC_START_NS: u64 = 200 * MILLISECOND;

/// Who samples the image that a process runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sampler {
    /// Its agent, or as far as the engine is concerned, anyone else.
    Agent,
    /// It may yet load the agent.
    Undecided,
    /// This engine.
    Outside { image: u64 },
    /// Nobody, and the engine has said why.
    Nobody { image: u64 },
}

pub struct Thread {
    /// A thread can have both inherited events and its own. Only the records of this attach count.
    pub attach_id: AttachId,
    pub name: Vec<u8>,
    /// The ids that its samples carry, and that it knows itself by, once it has been announced.
    pub ids: Option<(u64, u32)>,
    /// The image, if that is an agent's and this thread alone is the engine's to sample.
    pub covered_in: Option<u64>,
    /// Counts from when the kernel's name last changed until a runtime has given its own.
    pub samples_without_full_name: u16,
}

pub struct Process {
    pub pid: u32,
    parent_pid: u32,
    pub sampler: Sampler,
    pub space: AddressSpace,
    pub threads: FxHashMap<u32, Thread>,
    /// When this image began, or was first looked at. Earlier records are not about it.
    pub since_ns: u64,
    /// Whether the engine saw it begin. If so, the file that was run, once that is mapped.
    program: Option<Option<PathBuf>>,
    command: Vec<u8>,
    /// The id that the tree has for the program that it is starting, and when that was given.
    pub expected_image: Option<(u64, u64)>,
    /// Whether it has an agent that is not told of the programs which it starts.
    pub spawns_without_libc: bool,
    /// Whether only some of its threads have events.
    pub is_partial: bool,
    pub earlier_cpu_ns: u64,
    pub sampled_ns: u64,
    pub ceiling: Ceiling,
    /// Whether it was not there at the last check.
    pub is_missing: bool,
    /// During a pause: what it ran when that began, unless it had gone.
    pub paused_in: Option<Option<procfs::Program>>,
}

impl Thread {
    pub fn new(attach_id: AttachId, name: Vec<u8>) -> Self {
        Self { attach_id, name, ids: None, covered_in: None, samples_without_full_name: 0 }
    }
}

impl Process {
    fn new(pid: u32, parent_pid: u32, space: AddressSpace, since_ns: u64) -> Self {
        Self {
            pid,
            parent_pid,
            sampler: Sampler::Undecided,
            space,
            threads: FxHashMap::default(),
            since_ns,
            program: None,
            command: Vec::new(),
            expected_image: None,
            spawns_without_libc: false,
            is_partial: false,
            earlier_cpu_ns: 0,
            sampled_ns: 0,
            ceiling: Ceiling::default(),
            is_missing: false,
            paused_in: None,
        }
    }

    /// A process as it is now.
    pub fn look_at(pid: u32, threads: FxHashMap<u32, Thread>, writer: &SpoolWriter) -> Self {
        let since_ns = monotonic_ns();
        let mut space = AddressSpace::empty(pid);
        space.read_regions();
        let parent_pid = procfs::parent(pid).unwrap_or(0);
        let mut process = Self { threads, ..Self::new(pid, parent_pid, space, since_ns) };
        if process.is_agents(writer) {
            process.sampler = Sampler::Agent;
        }
        process
    }

    pub fn was_seen_to_begin(&self) -> bool {
        self.program.is_some()
    }

    fn is_agents(&self, writer: &SpoolWriter) -> bool {
        self.space.paths().any(softstep_embed::is_agent_path) && self.heeds_agent(writer)
    }

    /// Whether an agent that it loads takes it over. Under Valgrind the agent stays idle.
    fn heeds_agent(&self, writer: &SpoolWriter) -> bool {
        let is_valgrinds = |name: &OsStr| name.as_bytes().starts_with(b"vgpreload_core-");
        !writer.policy.covers_all
            && !self.space.paths().any(|path| path.file_name().is_some_and(is_valgrinds))
    }

    fn image(&self) -> Option<u64> {
        match self.sampler {
            Sampler::Outside { image } | Sampler::Nobody { image } => Some(image),
            Sampler::Agent | Sampler::Undecided => None,
        }
    }

    /// The child that one of its threads has just forked.
    pub fn fork(&mut self, pid: u32, thread: Thread, time_ns: u64, writer: &SpoolWriter) -> Self {
        self.decide(writer);
        let mut child = Self::new(pid, self.pid, self.space.copy_for(pid), time_ns);
        child.threads.insert(pid, thread);
        child.command = self.command.clone();
        child.sampler = Sampler::Agent;
        if self.image().is_some() && !self.is_agents(writer) {
            let image = child.announce(self.image(), writer);
            match writer.policy.follows_children {
                true => child.cover(image, time_ns, writer),
                false => child.refuse(image, Obstacle::NotAsked, writer),
            }
        }
        child
    }

    /// Begins another image, in which only the thread that called `exec` is left.
    pub fn exec(&mut self, thread: Thread, time_ns: u64, writer: &SpoolWriter) {
        // One that was looked at in the middle of this `exec` is no image of its own.
        if self.program.is_some() {
            self.decide(writer);
        }
        (self.sampler, self.since_ns, self.spawns_without_libc) =
            (Sampler::Undecided, time_ns, false);
        (self.space, self.program) = (AddressSpace::empty(self.pid), Some(None));
        self.is_partial = false;
        self.threads = FxHashMap::from_iter([(self.pid, thread)]);
    }

    /// The same for an `exec` that the kernel has not told of. Its threads are yet to be found.
    pub fn begin_unseen_image(&mut self, writer: &SpoolWriter) {
        let Self { expected_image, earlier_cpu_ns, sampled_ns, .. } = *self;
        *self = Self {
            expected_image,
            earlier_cpu_ns,
            sampled_ns,
            ..Self::look_at(self.pid, FxHashMap::default(), writer)
        };
    }

    pub fn map(&mut self, mapping: Mapping, time_ns: u64, writer: &SpoolWriter) {
        if let Some(program @ None) = &mut self.program {
            *program = Some(mapping.path.clone());
        }
        if softstep_embed::is_agent_path(&mapping.path) && self.heeds_agent(writer) {
            (self.sampler, self.expected_image) = (Sampler::Agent, None);
        }
        self.space.map(mapping, writer.origin.unix_ns + writer.origin.since(time_ns));
    }

    /// Whether a program that has had no sample yet must have started by now.
    pub fn is_overdue(&self, now_ns: u64, writer: &SpoolWriter) -> bool {
        let may_load_agent = !writer.policy.covers_all && self.space.paths().any(is_loader);
        let is_mapped = self.space.paths().any(|path| path.as_os_str() == procfs::VDSO);
        let patience_ns =
            if is_mapped && !may_load_agent { STATIC_START_NS } else { DYNAMIC_START_NS };
        now_ns >= self.since_ns + patience_ns
    }

    /// Takes on an image that has started without an agent.
    pub fn decide(&mut self, writer: &SpoolWriter) {
        if self.sampler == Sampler::Undecided {
            self.command = self.read_command();
            self.space.first_stack_pointer();
            let image = self.announce(None, writer);
            self.cover(image, self.since_ns, writer);
        }
    }

    /// The process may have ended, or gone on to another program.
    fn read_command(&self) -> Vec<u8> {
        let command =
            Some(procfs::command(living_thread(self.pid))).filter(|command| !command.is_empty());
        let Some(Some(program)) = &self.program else { return command.unwrap_or_default() };
        let running = std::fs::read_link(format!("/proc/{}/exe", self.pid));
        let is_same = running.is_ok_and(|running| running.file_name() == program.file_name());
        command.filter(|_| is_same).unwrap_or_else(|| program.as_os_str().as_bytes().into())
    }

    fn announce(&mut self, forked_from: Option<u64>, writer: &SpoolWriter) -> u64 {
        let image = self.expected_image.take().map_or_else(|| writer.new_id(), |(image, _)| image);
        let Self { pid, parent_pid, earlier_cpu_ns, .. } = *self;
        let record = Record::FoundFromOutside { pid, parent_pid, forked_from, earlier_cpu_ns };
        writer.emit(Author { image, time_ns: self.since_ns }, record, &[&self.command]);
        image
    }

    /// Samples an image that the tree knows of.
    pub fn cover(&mut self, image: u64, time_ns: u64, writer: &SpoolWriter) {
        self.sampler = Sampler::Outside { image };
        writer.note_coverage(image);
        writer.emit(Author { image, time_ns }, Record::SampledFromOutside {}, &[]);
        for tid in Vec::from_iter(self.threads.keys().copied()) {
            self.watch(tid, None, writer);
        }
    }

    pub fn refuse(&mut self, image: u64, obstacle: Obstacle, writer: &SpoolWriter) {
        self.sampler = Sampler::Nobody { image };
        writer.emit(Author { image, time_ns: monotonic_ns() }, Record::Declined { obstacle }, &[]);
    }

    /// Lists a process that has no events, unless the tree has it already.
    pub fn list_as(mut self, obstacle: Obstacle, writer: &SpoolWriter) {
        if self.expected_image.is_none() {
            self.command = procfs::command(self.pid);
            let image = self.announce(None, writer);
            self.refuse(image, obstacle, writer);
        }
    }

    /// The image that a thread's samples belong to, if they are the engine's to take.
    pub fn sampled_image(&self, tid: u32) -> Option<u64> {
        match self.sampler {
            Sampler::Outside { image } => Some(image),
            _ => self.threads.get(&tid)?.covered_in,
        }
    }

    /// The ids of a thread, which is announced if it has not been.
    pub fn identify(&mut self, tid: u32, time_ns: u64, writer: &SpoolWriter) -> Option<(u64, u32)> {
        let image = self.sampled_image(tid)?;
        let Thread { ids, name, .. } = self.threads.get_mut(&tid)?;
        Some(*ids.get_or_insert_with(|| {
            let thread = writer.new_id();
            writer.emit(Author { image, time_ns }, Record::Thread { thread, tid }, &[name]);
            (thread, procfs::innermost_id(tid).unwrap_or(tid))
        }))
    }

    /// In wall mode, has the observer watch a thread from its birth, or else from now.
    pub fn watch(&mut self, tid: u32, born_ns: Option<u64>, writer: &SpoolWriter) {
        let Some(image) = self.image().filter(|_| writer.policy.is_wall) else { return };
        let Some((thread, _)) = self.identify(tid, born_ns.unwrap_or(self.since_ns), writer) else {
            return;
        };
        let cpu_ns = born_ns.map(|_| 0).or_else(|| procfs::thread_cpu_ns(self.pid, tid));
        let author = Author { image, time_ns: born_ns.unwrap_or_else(monotonic_ns) };
        writer.emit(author, Record::Mark { thread, cpu_ns }, &[]);
    }

    pub fn rename(&mut self, tid: u32, name: &[u8], time_ns: u64, writer: &SpoolWriter) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        (thread.name, thread.samples_without_full_name) = (name.into(), 0);
        let Some(((thread, _), image)) = thread.ids.zip(self.image()) else { return };
        writer.emit(Author { image, time_ns }, Record::Thread { thread, tid }, &[name]);
    }

    pub fn end_thread(&mut self, tid: u32, time_ns: u64, writer: &SpoolWriter) {
        self.space.snapshots().inspect(|snapshots| snapshots.forget_thread(tid));
        let ids = self.threads.remove(&tid).and_then(|thread| thread.ids);
        let Some(((thread, _), image)) = ids.zip(self.image()) else { return };
        writer.emit(Author { image, time_ns }, Record::ThreadEnded { thread }, &[]);
    }

    pub fn end(mut self, time_ns: u64, writer: &SpoolWriter) {
        if self.program.is_some() {
            self.decide(writer);
        }
        if let Some(image) = self.image() {
            // Until its parent waits for it, the kernel still has its figure.
            let used_ns = sys::process::cpu_ns(self.pid).unwrap_or(0);
            let cpu_ns = used_ns.saturating_sub(self.earlier_cpu_ns).max(self.sampled_ns);
            writer.emit(Author { image, time_ns }, Record::Ended { cpu_ns }, &[]);
        }
    }
}
