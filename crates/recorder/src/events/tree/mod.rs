//! The process tree, put together from what each process says of itself and of its children.

mod launch;
mod outside;
mod records;
mod resident;
mod unsampled;
mod upkeep;

use launch::Launch;
pub use outside::{AttachReason, AttachRequest, is_for_outside};
use resident::Residency;
use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Event};
use unsampled::Causes;

use crate::procfs;
use crate::time::Origin;

/// A PID namespace, or 0 for the recorder's, and a process id in it.
type Address = (u64, u32);

/// What is needed to find the perf map that names an image's generated code.
#[derive(Clone, Debug, Default)]
pub struct Lineage {
    /// Its own process id, and those of the processes that it is a forked copy of.
    pub pids: Vec<u32>,
    pub user: Option<u32>,
}

struct Process {
    record: event::Process,
    /// The program that it runs now.
    image: Option<event::Image>,
    /// Every image that it has had.
    images: Vec<u64>,
    /// The process ids of those that its image is a forked copy of, nearest first.
    copy_of: Vec<u32>,
    /// Its CPU time when it was last looked at.
    seen_cpu_ns: u64,
    /// The CPU time that it had used before the recording. `seen_cpu_ns` leaves that out.
    earlier_cpu_ns: u64,
    sampled_ns: u64,
    causes: Causes,
    resident: Residency,
    /// Whether the outside engine samples the program that it runs now.
    is_outside: bool,
    /// Whether an agent has been loaded into that program since it was found from outside.
    is_attached: bool,
    /// The CPU time of its children that have ended, with theirs.
    children_cpu_ns: u64,
    /// What it has added to its parent's `children_cpu_ns`.
    passed_up_ns: u64,
    /// When it was found to be gone. Entries about it may still be in the spool, but no more are
    /// written.
    gone_ns: Option<u64>,
}

impl Process {
    fn new(record: event::Process) -> Self {
        Self {
            record,
            image: None,
            images: Vec::new(),
            copy_of: Vec::new(),
            seen_cpu_ns: 0,
            earlier_cpu_ns: 0,
            sampled_ns: 0,
            causes: Causes::default(),
            resident: Residency::default(),
            is_outside: false,
            is_attached: false,
            children_cpu_ns: 0,
            passed_up_ns: 0,
            gone_ns: None,
        }
    }

    /// Its own process id, and then those of `copy_of`.
    fn lineage_pids(&self) -> Vec<u32> {
        [&[self.record.pid], &self.copy_of[..]].concat()
    }

    fn address(&self) -> Address {
        (self.record.namespace, self.record.pid)
    }

    fn has_ended(&self) -> bool {
        self.record.end_ns.is_some()
    }

    /// The kernel's figure, or where nobody got that, the most that it is known to have used.
    fn cpu_ns(&self) -> u64 {
        self.record.cpu_ns.unwrap_or(self.seen_cpu_ns.max(self.sampled_ns))
    }
}

pub struct Tree {
    origin: Origin,
    /// The recorder's own child.
    first: u64,
    processes: FxHashMap<u64, Process>,
    by_address: FxHashMap<Address, u64>,
    by_image: FxHashMap<u64, u64>,
    /// By process: the program that it is starting, and that has not reported in.
    launches: FxHashMap<u64, Launch>,
    /// By parent: the children that it knows by other ids than they know themselves by.
    in_new_namespaces: FxHashMap<u64, Vec<u64>>,
    /// Such a child, by its parent and the process id that the parent knows it by. Only the
    /// children that a parent has announced are here.
    nested: FxHashMap<(u64, u32), u64>,
    changed: FxHashSet<u64>,
    forgotten_cpu_ns: u64,
    is_paused: bool,
    /// For each image that is a forked copy, the one that began its program.
    originals: FxHashMap<u64, u64>,
}

impl Tree {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            first: 0,
            processes: FxHashMap::default(),
            by_address: FxHashMap::default(),
            by_image: FxHashMap::default(),
            launches: FxHashMap::default(),
            in_new_namespaces: FxHashMap::default(),
            nested: FxHashMap::default(),
            changed: FxHashSet::default(),
            forgotten_cpu_ns: 0,
            is_paused: false,
            originals: FxHashMap::default(),
        }
    }

    pub fn restore(&mut self, stored: &StoredRecording) {
        let mut thread_images = FxHashMap::default();
        for event in &stored.events {
            if let Event::Process(record) = event {
                let process = self.processes.entry(record.id).or_insert_with(|| {
                    self.by_address.insert((record.namespace, record.pid), record.id);
                    Process::new(record.clone())
                });
                process.record = record.clone();
            }
        }
        for event in &stored.events {
            match event {
                Event::Image(image) => self.set_image(image.clone()),
                Event::Outside { image, .. } => self.note_outside(*image),
                Event::Thread(thread) => _ = thread_images.insert(thread.id, thread.image),
                _ => {}
            }
        }
        for sample in
            stored.samples.of_measure(0).filter(|sample| sample.state == event::State::Running)
        {
            self.count_sample(*thread_images.get(&sample.thread).unwrap_or(&0), sample.value);
        }
    }

    fn set_image(&mut self, image: event::Image) {
        if let Some(process) = self.processes.get_mut(&image.process) {
            if self.by_image.insert(image.id, image.process).is_none() {
                process.images.push(image.id);
                (process.is_outside, process.is_attached) = (false, false);
            }
            process.image = Some(image);
        }
    }

    fn process_of(&self, image: u64) -> Option<&Process> {
        self.processes.get(self.by_image.get(&image)?)
    }

    fn at(&self, address: Address) -> Option<&Process> {
        self.processes.get(self.by_address.get(&address)?)
    }

    /// For a change that has to be stored.
    fn change(&mut self, id: u64) -> Option<&mut Process> {
        self.changed.insert(id);
        self.processes.get_mut(&id)
    }

    /// Stores each process that has changed, once however often it did.
    pub fn flush(&mut self, events: &mut Vec<Event>) {
        let mut changed = Vec::from_iter(self.changed.drain());
        changed.sort_unstable();
        let changed = changed.iter().filter_map(|id| self.processes.get(id));
        for Process { record, causes, .. } in changed {
            events.push(Event::Process(record.clone()));
            // The causes of unsampled time mean nothing until the process's CPU time is known.
            if record.cpu_ns.is_some() || record.end_ns.is_some() {
                events.extend(causes.events(record.id));
            }
        }
    }

    pub fn count_sample(&mut self, image: u64, weight_ns: u64) {
        if let Some(process) = self.by_image.get(&image).and_then(|id| self.processes.get_mut(id)) {
            process.sampled_ns = process.sampled_ns.saturating_add(weight_ns);
        }
    }

    /// Whether an image can write no more.
    pub fn has_ended(&self, image: u64) -> bool {
        self.process_of(image).is_none_or(|process| {
            process.gone_ns.is_some() || process.image.as_ref().is_none_or(|now| now.id != image)
        })
    }

    /// The same, but false for an image that has not been heard of yet.
    pub fn is_known_dead(&self, image: u64) -> bool {
        self.by_image.contains_key(&image) && self.has_ended(image)
    }

    /// The id by which the recorder can look at an image's process.
    pub fn visible_pid(&self, image: u64) -> Option<u32> {
        let process = self.process_of(image).filter(|process| process.record.namespace == 0)?;
        (!self.has_ended(image)).then_some(process.record.pid)
    }

    /// Each image that a preloaded agent should be sampling and that the recorder can look at, with its
    /// process id and the time that has been sampled in that process.
    pub fn agents(&self) -> impl Iterator<Item = (u64, u32, u64)> {
        self.processes.values().filter_map(|process| {
            let image = process.image.as_ref().filter(|image| image.unfollowed.is_none())?;
            let is_there = !process.has_ended() && process.gone_ns.is_none();
            let is_agents = !process.is_outside
                && !process.is_attached
                && !self.launches.contains_key(&process.record.id);
            (is_there && is_agents && process.record.namespace == 0).then_some((
                image.id,
                process.record.pid,
                process.sampled_ns,
            ))
        })
    }

    pub fn is_attached(&self, image: u64) -> bool {
        self.process_of(image).is_some_and(|process| process.is_attached)
    }

    pub fn has_agent(&self, image: u64) -> bool {
        self.process_of(image).is_some_and(|process| process.is_attached || !process.is_outside)
    }

    /// Is the same for an image and its forked copies, which share the ids of their functions.
    pub fn family(&self, image: u64) -> u64 {
        *self.originals.get(&image).unwrap_or(&image)
    }

    /// Those that may still have samples.
    pub fn families(&self) -> FxHashSet<u64> {
        self.by_image.keys().map(|&image| self.family(image)).collect()
    }

    pub fn address_of(&self, image: u64) -> Option<Address> {
        self.process_of(image).map(Process::address)
    }

    /// What is known of an image's process.
    pub fn process_record(&self, image: u64) -> Option<&event::Process> {
        self.process_of(image).map(|process| &process.record)
    }

    /// What is known of an image, for as long as its process runs it.
    pub fn image_record(&self, image: u64) -> Option<&event::Image> {
        self.process_of(image)?.image.as_ref().filter(|now| now.id == image)
    }

    pub fn lineage(&self, image: u64) -> Lineage {
        Lineage {
            pids: self.process_of(image).map_or(Vec::new(), Process::lineage_pids),
            user: self.visible_pid(image).and_then(procfs::effective_user),
        }
    }

    /// The CPU time of every process that was ever in the tree, as far as it is known.
    pub fn cpu_ns(&self) -> u64 {
        self.processes
            .values()
            .map(Process::cpu_ns)
            .fold(self.forgotten_cpu_ns, u64::saturating_add)
    }

    /// Whether the kernel's figure is known for each process that is remembered.
    pub fn knows_all_cpu_time(&self) -> bool {
        self.processes.values().all(|process| process.record.cpu_ns.is_some())
    }
}
