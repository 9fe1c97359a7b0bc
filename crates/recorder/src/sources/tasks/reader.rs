//! Asks the runtimes of one process about its tasks.

use std::sync::Arc;

use softstep_runtimes::{
    Listing, Loaded, Process, Runtimes, TaskHandle, TaskReading, TaskState, TaskView, Tasks,
};
use softstep_spool::{Frame, TaskWriter};

use super::witnesses::{Noting, Witnesses};
use crate::sources::remote::{AddressSpace, Copying, Streaming, Walker};

/// What keeps a thread from its ready tasks is told by no more frames than these.
const MAX_BLOCKER_FRAMES: usize = 64;

/// A runtime, by the address of its module.
pub type Source = u64;
/// A task that has been listed.
pub type Key = (Source, TaskHandle);

/// One task at one moment.
#[derive(Clone, PartialEq, Eq)]
pub struct Sighting {
    pub reading: TaskReading,
    /// Its labels, its frames and its awaiters, as they follow a thread's root in a stack.
    pub frames: Arc<[Frame]>,
}

/// One reading of a task. Its words were read at several moments, so it needs a second look.
pub struct Draft {
    pub sighting: Option<Sighting>,
    pub witnesses: Witnesses,
    /// The other words that were read. They stay the same while the task does, but may be those of
    /// whatever was there a moment before.
    others: Witnesses,
}

impl Draft {
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.witnesses.addresses().chain(self.others.addresses())
    }

    /// For memory that has been read since.
    pub fn is_confirmed_by(&self, memory: &Copying) -> bool {
        self.witnesses.are_unchanged(memory) && self.others.are_unchanged(memory)
    }
}

/// It reads each part of the memory once, until it is refreshed.
pub struct Reader<'a> {
    space: &'a AddressSpace,
    runtimes: &'a Runtimes,
    process: &'a dyn Process,
    /// The process's id in its own PID namespace.
    pid: u32,
    pub memory: Copying<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(
        space: &'a AddressSpace,
        runtimes: &'a Runtimes,
        process: &'a dyn Process,
        pid: u32,
    ) -> Option<Self> {
        Some(Self { space, runtimes, process, pid, memory: space.copying()? })
    }

    /// Forgets what has been read, and reads at these addresses in one call.
    pub fn refresh(&mut self, addresses: impl IntoIterator<Item = u64>) {
        if let Some(memory) = self.space.copying() {
            self.memory = memory;
        }
        self.memory.read_ahead(addresses);
    }

    pub fn sources(&self) -> Vec<Source> {
        let mut sources = Vec::new();
        self.runtimes.for_each(|it| sources.extend(it.tasks().map(|_| it.module().bias)));
        sources
    }

    /// Gives the answer, and the words that it depends on.
    fn ask<T>(
        &self,
        source: Source,
        [changing, memory]: [&dyn softstep_elf::Memory; 2],
        mut ask: impl FnMut(&dyn Tasks, &TaskView) -> Option<T>,
    ) -> (Option<T>, Witnesses) {
        let changing = Noting::new(changing);
        let view = TaskView { changing: &changing, memory, process: self.process, pid: self.pid };
        let of_source =
            |it: &Loaded| (it.module().bias == source).then(|| ask(it.tasks()?, &view))?;
        (self.runtimes.find_map(of_source), changing.finish())
    }

    /// As [`Tasks::list`].
    pub fn list(
        &self,
        source: Source,
        cursor: &mut u64,
        visit: &mut dyn FnMut(TaskHandle) -> bool,
    ) -> (Option<Listing>, Witnesses) {
        let memory = Streaming::new(self.space);
        self.ask(source, [&memory, &memory], |tasks, view| tasks.list(view, cursor, visit))
    }

    pub fn read(&mut self, (source, handle): Key) -> Draft {
        if self.memory.is_crowded() {
            self.refresh([]);
        }
        let others = Noting::new(&self.memory);
        let (sighting, witnesses) = self.ask(source, [&self.memory, &others], |tasks, view| {
            let mut frames = Vec::new();
            let reading =
                tasks.read(view, handle, &mut TaskWriter::new(&mut |it| frames.push(it)))?;
            Some(Sighting { reading, frames: frames.into() })
        });
        Draft { sighting, witnesses, others: others.finish() }
    }

    /// As [`Tasks::job_owner`].
    pub fn job_owner(&self, tid: u32) -> Option<u64> {
        let view = TaskView {
            changing: &self.memory,
            memory: &self.memory,
            process: self.process,
            pid: self.pid,
        };
        self.runtimes.find_map(|runtime| runtime.tasks()?.job_owner(&view, tid))
    }

    /// The innermost functions that an interpreter has for a thread, which may be running.
    pub fn functions_of(&self, tid: u32) -> Option<Arc<[Frame]>> {
        self.runtimes.find_map(|runtime| {
            let (heap, names, mut calls) =
                (runtime.heap_frames()?, runtime.names(self.process), Vec::new());
            heap.calls(&self.memory, tid, 0, &mut |call| calls.push(call)).ok()??;
            let frames = calls
                .iter()
                .take(MAX_BLOCKER_FRAMES)
                .map(|&it| heap.describe(&self.memory, it, &names));
            let without_line = |frame| match frame {
                Frame::Runtime { function, .. } => Frame::Runtime { function, line: 0, tier: None },
                other => other,
            };
            frames.filter_map(Result::transpose).map(|frame| frame.ok().map(without_line)).collect()
        })
    }
}

/// Every task of a process that is suspended or ready now. `pid` is its id in its own PID namespace.
pub fn read_all(walker: &mut Walker, space: &mut AddressSpace, pid: u32) -> Vec<Sighting> {
    /// A task that moves during each of so many readings counts as running.
    const TRIES: usize = 4;

    if !space.may_have_tasks() {
        return Vec::new();
    }
    let read = |runtimes: &Runtimes, process: &dyn Process| {
        let (mut reader, mut keys) = (Reader::new(space, runtimes, process, pid)?, Vec::new());
        for source in reader.sources() {
            reader.list(source, &mut 0, &mut |handle| {
                keys.push((source, handle));
                true
            });
        }
        keys.sort_unstable_by_key(|key| key.1.address);
        keys.dedup();
        let read_steadily = |key| {
            (0..TRIES).find_map(|_| {
                let (draft, now) = (reader.read(key), space.copying()?);
                now.read_ahead(draft.addresses());
                draft.is_confirmed_by(&now).then_some(draft.sighting).flatten().or_else(|| {
                    reader.refresh([]);
                    None
                })
            })
        };
        Some(Vec::from_iter(keys.into_iter().filter_map(read_steadily)))
    };
    let mut all = walker.with_runtimes(space, read).unwrap_or_default();
    all.retain(|it| matches!(it.reading.state, TaskState::Suspended { .. } | TaskState::Ready));
    all
}
