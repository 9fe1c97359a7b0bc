//! Reads one thread after another: its state, its stack, what it waits for and who holds that.

use std::os::unix::fs::MetadataExt;

use rustc_hash::FxHashMap;
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use softstep_profile::file::event::ObjectKind;
use softstep_runtimes::Subject;
use softstep_spool::{Action, Author, End, Frame, RecordEntry, State};
use softstep_unwind::Registers;

use super::Holder;
use crate::events::Object;
use crate::procfs;
use crate::sources::announce::{self, ModuleFiles};
use crate::sources::perf::sample_once;
use crate::sources::remote::{AddressSpace, Request, Walker};
use crate::sources::remote::{Hints, Reading, Walked};
use crate::sources::sleep::{
    Activity, Awaited, Call, Counterparts, Deadline, Descriptors, SchedStat, Task, lock_or_thread,
};
use crate::sources::tasks::{self, Sighting};
use crate::sys::scheduler;
use crate::time::monotonic_ns;

/// A thread that wakes during each of so many walks counts as running.
const TRIES: usize = 8;

/// A process that is looked at. Its id serves as that of its image.
pub struct Target {
    pub pid: u32,
    space: Option<AddressSpace>,
    /// Each thread's id for the caller, and the one that it knows itself by.
    tids: Vec<(u32, u32)>,
}

impl Target {
    pub fn open(pid: u32) -> Self {
        let is_nested = procfs::is_nested(pid);
        let inner =
            |tid: u32| is_nested.then(|| procfs::innermost_id(tid)).flatten().unwrap_or(tid);
        Self {
            pid,
            space: AddressSpace::open(pid),
            tids: procfs::threads(pid).map(|tid| (tid, inner(tid))).collect(),
        }
    }

    pub fn is_readable(&self) -> bool {
        self.space.is_some()
    }
}

pub struct Seen {
    pub pid: u32,
    pub tid: u32,
    pub inner_tid: u32,
    pub name: Vec<u8>,
    pub state: State,
    /// Leaf first.
    pub frames: Vec<Frame>,
    pub end: End,
    pub object: Option<Object>,
    pub holders: Vec<Holder>,
    /// Whether nothing but those can end its wait.
    pub needs_holder: bool,
    /// The scheduler's figures, for a sleep that it is never woken from just to look again.
    reading: Option<SchedStat>,
}

#[derive(Default)]
pub struct Looker {
    walker: Walker,
    counterparts: Counterparts,
    /// The modules and functions that the stacks refer to.
    pub records: Vec<RecordEntry>,
    pub files: ModuleFiles,
}

impl Looker {
    pub fn new(targets: &[Target]) -> Self {
        let mut looker = Self::default();
        targets.iter().for_each(|target| looker.counterparts.add_process(target.pid));
        looker
    }

    pub fn look_at_all(&mut self, targets: &mut [Target]) -> Vec<Seen> {
        let (mut threads, mut running) = (Vec::new(), FxHashMap::default());
        for (place, target) in targets.iter_mut().enumerate() {
            for ids in target.tids.clone() {
                let Some(seen) = self.look(target, ids) else { continue };
                running.extend(
                    (seen.state == State::Running).then_some((seen.tid, (place, threads.len()))),
                );
                threads.push(seen);
            }
        }
        // The kernel shows the registers of a running thread only in a sample.
        if !running.is_empty() {
            sample_once(running.keys().copied(), |at| {
                let (target, seen) =
                    (&mut targets[running[&at.tid].0], &mut threads[running[&at.tid].1]);
                let Some(space) = &mut target.space else { return };
                self.walker.stack.clear();
                let walked = self.walker.walk_copy(space, seen.request(None), at);
                self.take_stack(seen, walked.end, walked.name);
            });
        }
        for &(place, at) in running.values() {
            let (seen, space) = (&mut threads[at], targets[place].space.as_mut());
            if let Some(space) =
                space.filter(|_| seen.frames.is_empty() || seen.end == End::Unreadable)
            {
                self.read_interpreter(seen, space);
            }
        }
        threads
    }

    /// Reads the frames that an interpreter keeps for a running thread. That is done from the thread's own
    /// CPU, so that it holds still.
    fn read_interpreter(&mut self, seen: &mut Seen, space: &mut AddressSpace) {
        self.walker.search_for_runtimes(space);
        if !space.has_interpreter() {
            return;
        }
        let (task, mut hints, own_cpus) =
            (Task::new(seen.pid, seen.tid), Hints::default(), sched_getaffinity(None));
        for _ in 0..TRIES {
            let is_preempted = task.cpu_if_runnable().is_some_and(scheduler::move_to);
            let before = task.reading();
            let is_still = || {
                is_preempted
                    && task.cpu_if_runnable() == Some(sched_getcpu())
                    && task.reading() == before
            };
            let reading = Reading { tid: seen.inner_tid, hints: &mut hints, is_still: &is_still };
            let Some(Walked { end, name, .. }) = self.walker.walk_interpreter(space, reading, true)
            else {
                break;
            };
            self.take_stack(seen, End::Incomplete, name);
            if end == End::Root {
                break;
            }
        }
        let _ = own_cpus.map(|cpus| sched_setaffinity(None, &cpus));
    }

    /// The tasks that are on no thread, each with its process's id and its thread's, or any thread's.
    pub fn look_at_tasks(&mut self, targets: &mut [Target]) -> Vec<(u32, u32, Sighting)> {
        let mut all = Vec::new();
        for Target { pid, space, tids } in targets {
            let Some((space, &(first, inner_pid))) = space.as_mut().zip(tids.first()) else {
                continue;
            };
            let outer_tids =
                FxHashMap::from_iter(tids.iter().map(|&(outer, inner)| (inner, outer)));
            let tasks = tasks::read_all(&mut self.walker, space, inner_pid).into_iter();
            all.extend(
                tasks.map(|it| (*pid, *outer_tids.get(&it.reading.tid).unwrap_or(&first), it)),
            );
            self.announce_findings(*pid);
        }
        all
    }

    /// Whether a thread still waits for the same holders, and has not been awake meanwhile.
    pub fn is_unchanged(&mut self, before: &Seen, targets: &mut [Target]) -> bool {
        let Some(target) = targets.iter_mut().find(|target| target.pid == before.pid) else {
            return false;
        };
        // A runtime's waiter wakes now and then, to look at the lock again.
        let tries = if before.reading.is_some() { 1 } else { TRIES };
        (0..tries).any(|_| {
            let now = self.look(target, (before.tid, before.inner_tid));
            now.is_some_and(|now| (&now.holders, now.reading) == (&before.holders, before.reading))
        })
    }

    /// `None` if it has ended.
    fn look(&mut self, target: &mut Target, (tid, inner_tid): (u32, u32)) -> Option<Seen> {
        let task = Task::new(target.pid, tid);
        let unknown = |state, end| Seen {
            pid: target.pid,
            tid,
            inner_tid,
            name: task.name(),
            state,
            frames: Vec::new(),
            end,
            object: None,
            holders: Vec::new(),
            needs_holder: false,
            reading: None,
        };
        for tries_left in (0..TRIES).rev() {
            let reading = task.reading()?;
            let (call, registers, space) = match (task.activity(), &mut target.space) {
                (Activity::Ended, _) => return None,
                (Activity::Running, _) => break,
                (Activity::Asleep { call, pc, sp }, Some(space)) => {
                    (call, Registers::at(pc, sp), space)
                }
                _ => return Some(unknown(State::Blocked(None), End::Denied)),
            };
            let mut seen = unknown(State::Blocked(call.number), End::Root);
            let Some(mut walked) =
                self.walker.walk_sleeper(space, seen.request(call.futex()), registers)
            else {
                continue;
            };
            self.take_stack(&mut seen, walked.end, walked.name.take());
            let outer_tid = |inner| target.tids.iter().find(|it| it.1 == inner).map(|it| it.0);
            let is_untimed = call.deadline(&*space) == Deadline::Never;
            match lock_or_thread(call.awaited(), (seen.pid.into(), space), &walked, |it| {
                outer_tid(it).is_some()
            }) {
                Some((object, holder)) => {
                    let holder = holder
                        .and_then(outer_tid)
                        .map(|tid| Holder { pid: seen.pid, tid: Some(tid) });
                    // These are waited for in a loop of timed sleeps.
                    let never_gives_up =
                        matches!(object.kind, ObjectKind::Monitor | ObjectKind::InterpreterLock);
                    if object.kind == ObjectKind::InterpreterLock {
                        seen.state = State::InterpreterLock;
                    }
                    seen.reading = (!never_gives_up).then_some(reading);
                    seen.needs_holder = holder.is_some() && (is_untimed || never_gives_up);
                    (seen.object, seen.holders) = (Some(object), holder.into_iter().collect());
                }
                None => {
                    seen.needs_holder = self.find_other_ends(&mut seen, call, space) && is_untimed;
                    seen.reading = Some(reading);
                }
            }
            // A thread that ran while it was being read may have left a stack that never existed.
            if task.reading() == Some(reading) && !(walked.may_improve && tries_left > TRIES / 2) {
                return Some(seen);
            }
        }
        Some(unknown(State::Running, End::NoRegisters))
    }

    fn take_stack(&mut self, seen: &mut Seen, end: End, name: Option<Vec<u8>>) {
        (seen.frames, seen.end) = (self.walker.stack.frames().collect(), end);
        seen.name = name.unwrap_or(std::mem::take(&mut seen.name));
        self.announce_findings(seen.pid);
    }

    fn announce_findings(&mut self, pid: u32) {
        // A dump leaves no trace.
        self.walker.findings().flags.clear();
        let author = Author { image: pid.into(), time_ns: monotonic_ns() };
        self.records.extend(announce::findings(author, self.walker.findings(), &mut self.files));
    }

    /// For a wait for descriptors or for a child. Says whether each thing that could end it has a holder.
    fn find_other_ends(&mut self, seen: &mut Seen, call: Call, space: &AddressSpace) -> bool {
        let (pid, awaited) = (seen.pid, call.awaited());
        seen.object = awaited.plain_object();
        let (mut pids, is_complete) = match awaited {
            Awaited::Child(wanted) => {
                let mut children = procfs::children(pid);
                let is_wanted =
                    |child: &u32| wanted.is_none_or(|it| procfs::innermost_id(*child) == Some(it));
                children.retain(is_wanted);
                (children, true)
            }
            Awaited::Descriptors(descriptors) => {
                let list = descriptors.list(pid, space).into_iter();
                let sources = Vec::from_iter(
                    list.filter_map(|(it, action)| self.counterparts.source(pid, it, action)),
                );
                let is_complete =
                    sources.iter().all(|source| !source.ends.is_empty() && !source.is_pending);
                let mut pids =
                    Vec::from_iter(sources.iter().flat_map(|source| &source.ends).map(|end| end.0));
                if let Descriptors::One(descriptor, Action::Close) = descriptors {
                    pids = lock_holders(pid, descriptor).unwrap_or(pids);
                }
                let only = (sources.len() == 1).then(|| sources[0].object.clone());
                seen.object = only.or_else(|| Some(Object::named(ObjectKind::Events, None)));
                (pids, is_complete)
            }
            _ => return false,
        };
        pids.sort_unstable();
        pids.dedup();
        seen.holders = pids.into_iter().map(|pid| Holder { pid, tid: None }).collect();
        is_complete && !seen.holders.is_empty()
    }
}

impl Seen {
    fn request(&self, futex: Option<u64>) -> Request {
        Request {
            subject: Subject { tid: self.inner_tid, futex, ..Subject::default() },
            wants_name: true,
        }
    }
}

/// The processes that have locked the file behind a descriptor, if the kernel names them all.
fn lock_holders(pid: u32, descriptor: u32) -> Option<Vec<u32>> {
    let inode = std::fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).ok()?.ino();
    let (locks, ending) = (std::fs::read_to_string("/proc/locks").ok()?, format!(":{inode}"));
    // A held lock reads `1: FLOCK ADVISORY WRITE 1234 08:01:5678 0 EOF`. A waiter's has one more word.
    let held = locks.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [_, _, _, _, holder, file, _, _] if file.ends_with(&ending) => Some(holder.parse().ok()),
        _ => None,
    });
    held.collect::<Option<Vec<u32>>>().filter(|pids| !pids.is_empty())
}
