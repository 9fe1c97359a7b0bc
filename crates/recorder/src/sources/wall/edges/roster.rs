//! The observed processes and threads: who created each, when each has lately run, and who has ended.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::{Record, RecordEntry};

use crate::events::{EventBuilder, Tree};
use crate::sources::sleep::Counterparts;

/// A PID namespace, and a process id in it.
type Address = (u64, u32);

/// A thread, by the ids of the recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub image: u64,
    pub thread: u64,
}

pub struct Image {
    /// The recorder's id for its process.
    pid: u32,
    address: Address,
    pub process: u64,
    pub parent: Option<u64>,
    /// Its threads, by the ids that they know themselves by, each with the time of its end.
    threads: FxHashMap<u32, (u64, Option<u64>)>,
    /// By thread: the times between two polls in which it has had a CPU, oldest first.
    pub runs: FxHashMap<u64, VecDeque<RangeInclusive<u64>>>,
    /// The thread that has called `exit` or `exec`, or until then its first.
    pub last_thread: u64,
    last_marked: u64,
    pub ended_ns: Option<u64>,
}

#[derive(Default)]
pub struct Roster {
    images: FxHashMap<u64, Image>,
    /// The latest image of each process.
    by_address: FxHashMap<Address, u64>,
    /// Those that have not ended, the latest last. The outside engine may announce one after the agent
    /// has announced its successor.
    by_pid: FxHashMap<u32, Vec<u64>>,
    /// The images in which calls may get past the agent's wrappers, or that have no agent.
    unwrapped: FxHashSet<u64>,
    /// Changes whenever a process is added.
    pub generation: u64,
    pub counterparts: Counterparts,
    /// By the thread that has reaped a child: when, and that child's last image.
    reaps: FxHashMap<u64, Vec<(u64, u64)>>,
    /// Who has run a program in a process, and when.
    launches: FxHashMap<Address, Vec<(Member, u64)>>,
    /// The first threads of programs, whose launch may not have been read yet.
    entries: VecDeque<(Address, Member, u64)>,
    /// Each thread with its creator and the time.
    starts: Vec<(Member, Member, u64)>,
}

impl Image {
    /// The id that its process knows itself by.
    pub fn own_pid(&self) -> u32 {
        self.address.1
    }
}

impl Roster {
    pub fn add_image(&mut self, image: u64, pid: u32, builder: &EventBuilder) {
        let Some(record) = builder.tree.process_record(image) else { return };
        let address = (record.namespace, record.pid);
        let (threads, runs, last_thread, last_marked, ended_ns) = Default::default();
        let (process, parent) = (record.id, record.parent);
        self.images.insert(
            image,
            Image {
                pid,
                address,
                process,
                parent,
                threads,
                runs,
                last_thread,
                last_marked,
                ended_ns,
            },
        );
        self.by_address.insert(address, image);
        self.by_pid.entry(pid).or_default().push(image);
        self.counterparts.add_process(pid);
        self.generation += 1;
    }

    pub fn end_image(&mut self, id: u64, time_ns: u64) {
        let Some(image) = self.images.get_mut(&id).filter(|it| it.ended_ns.is_none()) else {
            return;
        };
        image.ended_ns = Some(time_ns);
        let others = self.by_pid.entry(image.pid).or_default();
        others.retain(|&other| other != id);
        if let Some(&latest) = others.last() {
            self.by_address.insert(image.address, latest);
            self.generation += 1;
        } else {
            self.by_pid.remove(&image.pid);
            self.counterparts.remove_process(image.pid);
        }
    }

    /// `tid` is the id that it knows itself by.
    pub fn add_thread(&mut self, member: Member, tid: u32, time_ns: u64) {
        let Some(image) = self.images.get_mut(&member.image) else { return };
        if image.last_thread == 0 {
            image.last_thread = member.thread;
            self.entries.push_back((image.address, member, time_ns));
        }
        image.threads.insert(tid, (member.thread, None));
    }

    pub fn end_thread(&mut self, member: Member, tid: u32, time_ns: u64) {
        if let Some(image) = self.images.get_mut(&member.image) {
            image.threads.insert(tid, (member.thread, Some(time_ns)));
        }
    }

    pub fn note_run(&mut self, member: Member, time_ns: RangeInclusive<u64>) {
        let Some(image) = self.images.get_mut(&member.image) else { return };
        let runs = image.runs.entry(member.thread).or_default();
        match runs.back_mut().filter(|last| last.end() >= time_ns.start()) {
            Some(last) => *last = *last.start()..=*time_ns.end().max(last.end()),
            None => runs.push_back(time_ns),
        }
    }

    pub fn note_record(&mut self, record: &RecordEntry, builder: &EventBuilder) {
        let (id, time_ns) = (record.author.image, builder.origin.since(record.author.time_ns));
        let member = |thread| Member { image: id, thread };
        let namespace = || builder.tree.address_of(id).map_or(0, |(namespace, _)| namespace);
        match (record.body, self.images.get_mut(&id)) {
            (Record::Mark { thread, cpu_ns: Some(_) }, Some(image)) => image.last_marked = thread,
            // The thread that exits has marked itself just before.
            (Record::Exiting { .. }, Some(image)) if image.last_marked != 0 => {
                image.last_thread = image.last_marked
            }
            (Record::Created { thread, creator }, _) => {
                self.starts.push((member(thread), member(creator), time_ns))
            }
            (Record::Launching { pid, thread: Some(thread), .. }, _) => {
                self.launches
                    .entry((namespace(), pid))
                    .or_default()
                    .push((member(thread), time_ns));
            }
            (Record::Reaped { pid, thread: Some(thread), .. }, _) => {
                let child = self.by_address.get(&(namespace(), pid));
                self.reaps.entry(thread).or_default().extend(child.map(|&child| (time_ns, child)));
            }
            (Record::SampledFromOutside {} | Record::SpawnsWithoutLibc {}, _) => {
                _ = self.unwrapped.insert(id)
            }
            _ => {}
        }
    }

    /// The threads that have started, each with its creator and the time. A program's first thread is
    /// created by the one that has run the program.
    pub(super) fn take_starts(&mut self, until_ns: u64) -> Vec<(Member, Member, u64)> {
        while let Some((address, first, entered_ns)) =
            self.entries.pop_front_if(|it| it.2 <= until_ns)
        {
            let launches = self.launches.get_mut(&address).into_iter();
            let earlier =
                launches.flat_map(|list| list.extract_if(.., |launch| launch.1 <= entered_ns));
            let launch = earlier.max_by_key(|&(_, time_ns)| time_ns);
            self.starts.extend(launch.map(|(creator, time_ns)| (first, creator, time_ns)));
        }
        std::mem::take(&mut self.starts)
    }

    pub fn image(&self, id: u64) -> Option<&Image> {
        self.images.get(&id)
    }

    pub fn image_of_pid(&self, pid: u32) -> Option<u64> {
        self.by_pid.get(&pid)?.last().copied()
    }

    /// The latest image of each process, with its id in its own namespace.
    pub fn processes(&self) -> impl Iterator<Item = (u32, u64, &Image)> {
        self.by_address.iter().filter_map(|(&(_, pid), &id)| Some((pid, id, self.images.get(&id)?)))
    }

    pub fn is_wrapped(&self, image: u64) -> bool {
        !self.unwrapped.contains(&image)
    }

    /// The thread that knows itself by this id, and when it ended.
    pub fn thread(&self, image: u64, tid: u32) -> Option<(Member, Option<u64>)> {
        let &(thread, ended_ns) = self.images.get(&image)?.threads.get(&tid)?;
        Some((Member { image, thread }, ended_ns))
    }

    /// When a thread has reaped a child, and that child's last image, oldest first.
    pub fn reaps_by(&self, thread: u64) -> &[(u64, u64)] {
        self.reaps.get(&thread).map_or(&[], Vec::as_slice)
    }

    pub(super) fn forget(&mut self, before_ns: u64, tree: &Tree) {
        /// A large program can take this long to load.
        const LOADING_NS: u64 = 10 * crate::time::SECOND;
        let is_recent = |ended_ns: Option<u64>| ended_ns.is_none_or(|time_ns| time_ns >= before_ns);
        self.images.retain(|_, image| is_recent(image.ended_ns));
        self.unwrapped.retain(|&id| self.images.contains_key(&id) || !tree.has_ended(id));
        self.by_address.retain(|_, id| self.images.contains_key(id));
        for image in self.images.values_mut() {
            image.threads.retain(|_, &mut (_, ended_ns)| is_recent(ended_ns));
            image.runs.retain(|_, runs| {
                runs.retain(|run| *run.end() >= before_ns);
                !runs.is_empty()
            });
        }
        self.reaps.retain(|_, list| {
            list.retain(|&(time_ns, _)| time_ns >= before_ns);
            !list.is_empty()
        });
        self.launches.retain(|_, list| {
            list.retain(|&(_, time_ns)| time_ns.saturating_add(LOADING_NS) >= before_ns);
            !list.is_empty()
        });
    }
}
