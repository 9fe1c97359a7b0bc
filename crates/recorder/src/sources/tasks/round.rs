//! Decides for one poll what each task is doing, from its reading and from the threads.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_runtimes::{TaskReading, TaskState};
use softstep_spool::{Frame, State, TaskFrames};

use super::account::{Doing, TaskShare};
use super::reader::{Key, Reader, Sighting};
use super::task::Task;
use crate::time::{Origin, SECOND};

/// A timer that was due longer ago than this, when it is first seen, is on another clock.
const STALE_TIMER_NS: u64 = 10 * SECOND;

/// A thread whose waits are measured.
pub struct WatchedThread<'a> {
    pub id: u64,
    pub labels: u64,
    /// Its stack if it is asleep, and whether that sleep is an event loop's wait for events.
    pub sleep: Option<(&'a [Frame], bool)>,
}

/// One poll, with what it has found out about the threads.
pub struct Round<'a> {
    pub reader: Reader<'a>,
    pub threads: FxHashMap<u32, WatchedThread<'a>>,
    pub carrier: u32,
    pub origin: Origin,
    pub now_ns: u64,
    /// By the id of a thread that has ready tasks.
    pub blockers: FxHashMap<u32, Option<Arc<[Frame]>>>,
    /// The tasks for which a watched thread is running a job.
    pub job_owners: Option<FxHashSet<u64>>,
}

impl Round<'_> {
    /// When a task's timer is due, in the recording's time.
    fn timer_of(&self, reading: &TaskReading) -> Option<u64> {
        let TaskState::Suspended { until_ns: Some(until_ns) } = reading.state else { return None };
        let is_on_our_clock =
            until_ns.saturating_add(STALE_TIMER_NS) > self.origin.monotonic_ns + self.now_ns;
        is_on_our_clock.then(|| self.origin.since(until_ns))
    }

    /// Brings each task's account up to its last sighting. Gives the time of the next timer.
    pub fn update(
        &mut self,
        tasks: &mut FxHashMap<Key, Task>,
        awaiting: &FxHashMap<u64, u32>,
        change_ns: u64,
        shares: &mut Vec<TaskShare>,
    ) -> Option<u64> {
        tasks.values_mut().for_each(|task| self.update_one(task, awaiting, change_ns, shares));
        tasks.values().filter_map(|task| task.timer_ns).min()
    }

    pub fn update_one(
        &mut self,
        task: &mut Task,
        awaiting: &FxHashMap<u64, u32>,
        change_ns: u64,
        shares: &mut Vec<TaskShare>,
    ) {
        let doing = task.sighting.as_ref().and_then(|it| self.doing(it, awaiting));
        task.account.change(doing, task.woken_ns.take().unwrap_or(change_ns), shares);
        task.timer_ns =
            task.reading().and_then(|it| self.timer_of(it)).filter(|&it| it > self.now_ns);
    }

    fn doing(
        &mut self,
        Sighting { reading, frames }: &Sighting,
        awaiting: &FxHashMap<u64, u32>,
    ) -> Option<Doing> {
        let tid = if reading.tid == 0 { self.carrier } else { reading.tid };
        let &WatchedThread { id: thread, labels, .. } = self.threads.get(&tid)?;
        let state = match reading.state {
            TaskState::Ended | TaskState::Running | TaskState::Dormant => return None,
            TaskState::Ready => State::Ready,
            _ if self.timer_of(reading).is_some_and(|it| it <= self.now_ns) => State::Ready,
            TaskState::Suspended { until_ns: Some(_) } => State::Suspended,
            _ if awaiting.contains_key(&reading.id) => State::AwaitsTask,
            _ if reading.tid != 0 && self.is_job_owner(reading) => return None,
            TaskState::Suspended { until_ns: None } => State::Suspended,
        };
        let blocker = (state == State::Ready).then(|| self.blocker_of(tid)).flatten();
        let labels = if reading.tid == 0 { 0 } else { labels };
        Some(Doing { state, thread, labels, frames: frames.clone(), blocker })
    }

    fn blocker_of(&mut self, tid: u32) -> Option<Arc<[Frame]>> {
        let is_idle = self.threads[&tid].sleep.is_some_and(|(_, is_for_events)| is_for_events);
        let read = || (!is_idle).then(|| self.reader.functions_of(tid)).flatten();
        self.blockers.entry(tid).or_insert_with(read).clone()
    }

    fn is_job_owner(&mut self, reading: &TaskReading) -> bool {
        let owners = self.job_owners.get_or_insert_with(|| {
            // A sleeper's stack shows whether it had a job, which it may have finished since.
            let has_task = |frames| TaskFrames::split(frames).1.tasks().next().is_some();
            let others = self.threads.iter().filter(|it| *it.0 != reading.tid);
            let busy = others.filter(|(_, it)| it.sleep.is_none_or(|(frames, _)| has_task(frames)));
            busy.filter_map(|(&tid, _)| self.reader.job_owner(tid)).collect()
        });
        owners.contains(&reading.id)
    }
}
