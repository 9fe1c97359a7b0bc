//! Each task's samples in the order of time, and the id under which it counts as a thread.

use std::cmp::Reverse;
use std::ops::Range;

use crate::model::*;

/// What one poll finds has the same time, and a tick is no further than this from the polls around it.
pub const SLACK_NS: u64 = 2_000_000;
/// Awaiters that are further out are not looked for. In a damaged file they may form a cycle.
const MAX_AWAITERS: usize = 64;

/// One task that has samples.
pub struct Life {
    /// The thread that schedules it.
    pub thread: ThreadId,
    pub time_ns: Range<u64>,
    /// They have its stack with all frames, and include those in which it awaits another task.
    pub samples: Vec<Sample>,
}

/// The default has none, and is for a path that goes through threads only.
#[derive(Default)]
pub struct TaskLives {
    /// The tasks' ids as threads follow so many real ones.
    thread_count: usize,
    pub lives: Table<TaskId, Option<Life>>,
    /// The times of each thread's ticks that have no task, in order.
    other_ticks: Table<ThreadId, Vec<u64>>,
}

impl TaskLives {
    /// It is empty unless the profile is by task.
    pub fn of(profile: &Profile) -> Self {
        if !profile.is_by_task() {
            return Self::default();
        }
        let mut samples: Table<TaskId, Vec<Sample>> = profile.tasks.map(|_| Vec::new());
        let mut other_ticks: Table<ThreadId, Vec<u64>> = profile.threads.map(|_| Vec::new());
        for sample in profile.stream.stored_samples(true) {
            other_ticks[sample.thread]
                .extend((sample.task.is_none() && sample.is_running()).then_some(sample.time_ns));
            let shown = profile.stream.as_shown(Sample { state: StateId::running(), ..sample });
            if let Some((task, shown)) = sample.task.zip(shown) {
                samples[task].push(Sample { stack: shown.stack, ..sample });
            }
        }
        other_ticks.values_mut().for_each(|ticks| ticks.sort_unstable());
        let life = |own: &mut Vec<Sample>| {
            // A thread's wait for a CPU may go to a tick long after it, and says nothing of when the task lived.
            own.retain(|it| it.is_suspended || profile.states[it.state] != State::Queued);
            // A long wait is stored in parts.
            own.sort_by_key(|sample| (sample.is_suspended, sample.time_ns));
            own.dedup_by(|later, earlier| {
                let goes_on = is_continued(earlier, later);
                if goes_on {
                    (earlier.time_ns, earlier.value) = (later.time_ns, earlier.value + later.value);
                }
                goes_on
            });
            own.sort_by_key(|sample| sample.time_ns);
            let start_ns = own.iter().map(Sample::start_ns).min()?;
            let thread = own.iter().find(|it| it.is_suspended).unwrap_or(&own[0]).thread;
            Some(Life {
                thread,
                time_ns: start_ns..own.last()?.time_ns,
                samples: std::mem::take(own),
            })
        };
        Self {
            thread_count: profile.threads.len(),
            other_ticks,
            lives: samples.values_mut().map(life).collect(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (TaskId, &Life)> {
        self.lives.iter().filter_map(|(task, life)| Some((task, life.as_ref()?)))
    }

    /// A task's id as a thread.
    pub fn id_of(&self, task: TaskId) -> ThreadId {
        ThreadId::from_index(self.thread_count + task.index())
    }

    /// The task that has this id as a thread, if it is no real one.
    pub fn task_of(&self, id: ThreadId) -> Option<TaskId> {
        let index = id.index().checked_sub(self.thread_count)?;
        (index < self.lives.len()).then(|| TaskId::from_index(index))
    }

    /// The real thread for either kind of id.
    pub fn thread_of(&self, id: ThreadId) -> ThreadId {
        self.task_of(id).and_then(|task| self.lives[task].as_ref()).map_or(id, |life| life.thread)
    }

    /// The ids of the thread and of the task whose time a sample is.
    pub fn owners_of(&self, sample: &Sample) -> impl Iterator<Item = ThreadId> + use<> {
        let task = sample.task.filter(|_| !self.lives.is_empty()).map(|task| self.id_of(task));
        (!sample.is_suspended).then_some(sample.thread).into_iter().chain(task)
    }

    /// How many ticks without a task a thread has had between two times.
    pub fn other_ticks_between(&self, thread: ThreadId, times_ns: [u64; 2]) -> usize {
        let [one, other] =
            times_ns.map(|time_ns| self.other_ticks[thread].partition_point(|&it| it < time_ns));
        one.abs_diff(other)
    }

    /// The tasks that a thread's loop was run for, one after the other, as that of `asyncio.run` is. A
    /// server's first task is none, since it only idles beside the requests. `waited_ns` gives a task's
    /// time in waits that a known thread or task has ended.
    pub fn main_tasks(
        &self,
        profile: &Profile,
        thread: ThreadId,
        waited_ns: impl Fn(TaskId) -> u64,
    ) -> Vec<(TaskId, Range<u64>)> {
        let mut own = Vec::from_iter(self.iter().filter(|(_, life)| life.thread == thread));
        own.sort_by_key(|(task, life)| {
            (
                life.time_ns.start,
                profile.tasks[*task].awaited_by.is_some(),
                Reverse(life.time_ns.end),
            )
        });
        let (mut found, mut rest) = (Vec::new(), &own[..]);
        while let [(main, life), ..] = rest {
            let end_ns = life.time_ns.end;
            // What the loop runs next may seem to begin a little early.
            let last_start_ns = end_ns - (10 * SLACK_NS).min((end_ns - life.time_ns.start) / 10);
            let count =
                rest.iter().take_while(|it| it.1.time_ns.start < last_start_ns).count().max(1);
            let during;
            (during, rest) = rest.split_at(count);

            let mut running_ns = [0u64; 2];
            for (task, life) in during {
                let awaiters =
                    std::iter::successors(Some(*task), |&it| profile.tasks[it].awaited_by);
                let sum_ns =
                    &mut running_ns[usize::from(awaiters.take(MAX_AWAITERS).any(|it| it == *main))];
                *sum_ns += life
                    .samples
                    .iter()
                    .filter(|it| it.is_running())
                    .map(|it| it.value)
                    .sum::<u64>();
            }
            let is_last =
                during.iter().all(|it| it.1.time_ns.end <= end_ns.saturating_add(10 * SLACK_NS));
            let leads = running_ns[1] >= running_ns[0]
                || waited_ns(*main) >= (end_ns - life.time_ns.start) / 2;
            // Only asyncio's tasks have both a name and a thread of their own.
            if is_last && leads && !profile.tasks[*main].name.is_empty() {
                found.push((*main, life.time_ns.clone()));
            }
        }
        found
    }
}

fn is_continued(sample: &Sample, next: &Sample) -> bool {
    let what = |it: &Sample| (it.is_suspended, it.state, it.stack, it.labels);
    sample.is_suspended && what(sample) == what(next) && sample.time_ns == next.start_ns()
}
