//! Samples, and the stream that yields them from their packed blocks.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::definitions::{
    LabelSetId, ObjectId, ProcessId, RecordingId, Stack, StackId, StateId, TaskId, Thread, ThreadId,
};
use super::id_map::IdMap;
use crate::file::event::{self, State};
use crate::file::{StoredRecording, Unreadable};
use crate::table::{Id, Table};

/// One observation of the profile's measure. A sample of time covers the time just before `time_ns`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When it was taken.
    pub time_ns: u64,
    /// How much it stands for, in the unit of the measure.
    pub value: u64,
    /// The thread.
    pub thread: ThreadId,
    /// The task that the thread was running or working for.
    pub task: Option<TaskId>,
    /// That task's frames, under those of the tasks that await it.
    pub task_stack: Option<StackId>,
    /// Whether it is of a task that was on no thread. Only a profile that is by task has such samples.
    pub is_suspended: bool,
    /// What the thread was doing.
    pub state: StateId,
    /// Its labels.
    pub labels: LabelSetId,
    /// Its stack.
    pub stack: StackId,
    /// What a [`Lifetime`] of its recording calls it, or 0 if none does.
    pub id: u64,
    /// For a measure of the heap, the part of the value that is the sampled block itself.
    pub size: u64,
    /// The lock that the thread waited for, or if it was running, held.
    pub object: Option<ObjectId>,
}

/// How long a sampled allocation lived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lifetime {
    /// The recording of the allocation.
    pub recording: RecordingId,
    /// The [`Sample::id`] of the allocation.
    pub allocation: u64,
    /// When it was freed, if it was.
    pub freed_ns: Option<u64>,
}

/// One sleep of a thread; or in the state of running, its start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wait {
    /// The thread that waited.
    pub thread: ThreadId,
    /// When it began to wait.
    pub start_ns: u64,
    /// When it stopped.
    pub end_ns: u64,
    /// How it waited.
    pub state: StateId,
    /// Where it waited.
    pub stack: Option<StackId>,
    /// What it waited for.
    pub object: Option<ObjectId>,
    /// Whether it stands for the sleeps around it too, as a sample does.
    pub is_brief: bool,
    /// Who ended the wait, held the lock, or created the thread.
    pub waker: Option<Waker>,
}

/// The thread that another has waited for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waker {
    /// The thread.
    pub thread: ThreadId,
    /// Its stack as it woke the other.
    pub stack: Option<StackId>,
    /// Whether it is only the likeliest of several.
    pub is_guess: bool,
}

impl Wait {
    /// Whether it is no sleep, but the thread's start.
    pub fn is_start(&self) -> bool {
        self.state == StateId::running()
    }

    /// A sample that stands for all of it, with this stack.
    pub(crate) fn to_sample(self, stack: StackId) -> Sample {
        let Self { thread, start_ns, end_ns: time_ns, state, object, .. } = self;
        Sample {
            time_ns,
            value: time_ns.saturating_sub(start_ns),
            state,
            object,
            ..Sample::awake(thread, stack)
        }
    }
}

/// A process's resident size, from this time until its next one or its end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resident {
    /// The process.
    pub process: ProcessId,
    /// When it was read.
    pub time_ns: u64,
    /// All of the process's memory that was in RAM, shared pages too.
    pub bytes: u64,
}

impl StateId {
    /// That of [`State::Running`], which is every profile's first state.
    pub fn running() -> Self {
        Self::from_index(0)
    }
}

impl Sample {
    /// One of a running thread, which as yet stands for nothing.
    pub(crate) fn awake(thread: ThreadId, stack: StackId) -> Self {
        let (state, labels) = (StateId::running(), LabelSetId::from_index(0));
        Self {
            time_ns: 0,
            value: 0,
            thread,
            task: None,
            task_stack: None,
            is_suspended: false,
            state,
            labels,
            stack,
            id: 0,
            size: 0,
            object: None,
        }
    }

    /// For one of time, when the time that it stands for began.
    pub fn start_ns(&self) -> u64 {
        self.time_ns.saturating_sub(self.value)
    }

    /// Whether the thread was on a CPU.
    pub fn is_running(&self) -> bool {
        self.state == StateId::running()
    }

    /// For a measure of the heap, what it adds to the variance of a sum.
    pub fn variance(&self) -> f64 {
        self.value as f64 * self.value.saturating_sub(self.size) as f64
    }
}

/// A count of samples, and the sum of their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub samples: u64,
    /// The sum of their values.
    pub value: u64,
    /// The part of that from threads that were on a CPU.
    pub running: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.value += other.value;
        self.running += other.running;
    }
}

/// The samples, summed in the ways that most reports need.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sums {
    /// All of them.
    pub all: Tally,
    /// Those of each thread.
    pub by_thread: Table<ThreadId, Tally>,
    /// The values of those that have exactly each stack.
    pub by_stack: Table<StackId, u64>,
}

impl Sums {
    pub(crate) fn sized_for(
        stacks: &Table<StackId, Stack>,
        threads: &Table<ThreadId, Thread>,
    ) -> Self {
        let mut sums = Self::default();
        sums.grow_to(stacks, threads);
        sums
    }

    pub(crate) fn grow_to(
        &mut self,
        stacks: &Table<StackId, Stack>,
        threads: &Table<ThreadId, Thread>,
    ) {
        stacks.ids().next_back().map(|last| self.by_stack.extend_to(last));
        threads.ids().next_back().map(|last| self.by_thread.extend_to(last));
    }

    #[inline]
    pub(crate) fn add(&mut self, sample: &Sample) {
        let running = if sample.is_running() { sample.value } else { 0 };
        let tally = Tally { samples: 1, value: sample.value, running };
        self.all += tally;
        self.by_thread[sample.thread] += tally;
        self.by_stack[sample.stack] += sample.value;
    }
}

/// The model's ids for those of one recording.
#[derive(Default)]
pub struct Ids {
    /// Where the recording's times lie on the profile's.
    pub axis: Axis,
    pub processes: IdMap<ProcessId>,
    pub threads: IdMap<ThreadId>,
    pub tasks: IdMap<Option<TaskId>>,
    pub label_sets: IdMap<LabelSetId>,
    pub stacks: IdMap<StackId>,
    pub objects: FxHashMap<u64, ObjectId>,
    pub states: FxHashMap<State, StateId>,
}

impl Ids {
    fn state(&self, state: &State) -> Option<StateId> {
        match state {
            State::Running => Some(StateId::running()),
            other => self.states.get(other).copied(),
        }
    }

    /// `None` if it refers to something that is not here. `room` is what is left of the limit on
    /// the sum of all values, and the sample's value is taken from it.
    #[inline]
    pub fn sample(&self, stored: &event::Sample, room: &mut u64) -> Option<Sample> {
        let sample = Sample {
            time_ns: self.axis.place(stored.time_ns),
            value: stored.value.min(*room),
            thread: self.threads.get(stored.thread)?,
            task: if stored.task == 0 { None } else { self.tasks.get(stored.task)? },
            task_stack: if stored.task_stack == 0 {
                None
            } else {
                Some(self.stacks.get(stored.task_stack)?)
            },
            is_suspended: stored.measure == event::Measure::SUSPENDED_ID,
            state: self.state(&stored.state)?,
            labels: self.label_sets.get(stored.labels)?,
            stack: self.stacks.get(stored.stack)?,
            id: stored.id,
            size: stored.size,
            object: if stored.object == 0 {
                None
            } else {
                self.objects.get(&stored.object).copied()
            },
        };
        *room -= sample.value;
        Some(sample)
    }

    fn stack_if_any(&self, id: u64) -> Option<StackId> {
        self.stacks.get(id).filter(|_| id != 0)
    }

    fn wait(&self, stored: event::Wait) -> Option<Wait> {
        let waker = match stored.waker {
            Some(event::Waker { thread, stack, is_guess }) => Some(Waker {
                thread: self.threads.get(thread)?,
                stack: self.stack_if_any(stack),
                is_guess,
            }),
            None => None,
        };
        Some(Wait {
            thread: self.threads.get(stored.thread)?,
            start_ns: self.axis.place(stored.start_ns),
            end_ns: self.axis.place(stored.end_ns),
            state: self.state(&stored.state)?,
            stack: self.stack_if_any(stored.stack),
            object: self.objects.get(&stored.object).copied(),
            is_brief: stored.is_brief,
            waker,
        })
    }
}

/// One recording's packed rows. Loading has put every id that they use into `ids`.
pub struct Source {
    pub recording: RecordingId,
    /// It has neither definitions nor stacks left.
    pub rows: StoredRecording,
    /// The recording's id for the profile's measure, if it has that.
    pub measure: Option<u32>,
    pub ids: Ids,
    /// What the recordings before it have left of the limit on the sum of all values.
    pub room: u64,
    /// How many of its blocks were unreadable from the start.
    pub known_failures: usize,
}

impl Source {
    /// Its samples of the profile's measure, and perhaps then those of suspended tasks.
    pub fn stored(&self, with_suspended: bool) -> impl Iterator<Item = event::Sample> {
        let own = self.measure.into_iter().flat_map(|it| self.rows.samples.of_measure(it));
        let suspended = (with_suspended && self.measure == Some(0))
            .then(|| self.rows.samples.of_measure(event::Measure::SUSPENDED_ID));
        own.chain(suspended.into_iter().flatten())
    }
}

pub type Step = Arc<dyn Fn(Sample) -> Option<Sample> + Send + Sync>;

#[inline]
fn take_steps(steps: &[Step], sample: Sample) -> Option<Sample> {
    steps.iter().try_fold(sample, |sample, step| step(sample))
}

/// The samples of all recordings, and the filters that they pass through.
#[derive(Clone, Default)]
pub struct SampleStream {
    sources: Vec<Arc<Source>>,
    steps: Vec<Step>,
    /// Those of the steps that only hide frames.
    frame_steps: Vec<Step>,
    /// What takes the place of the sources' samples.
    derived: Option<Arc<Vec<Sample>>>,
    /// If the samples are by task, the step that makes them so. It comes before all others.
    by_task: Option<Step>,
}

impl SampleStream {
    pub fn add_source(&mut self, source: Arc<Source>) {
        self.sources.push(source);
    }

    pub fn add_step(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn add_frame_step(&mut self, step: Step) {
        self.frame_steps.push(step.clone());
        self.add_step(step);
    }

    pub fn replace_samples(&mut self, samples: Vec<Sample>) {
        (self.derived, self.steps) = (Some(Arc::new(samples)), Vec::new());
    }

    pub fn show_by_task(&mut self, step: Step) {
        self.by_task = Some(step);
    }

    pub fn is_by_task(&self) -> bool {
        self.by_task.is_some()
    }

    /// The samples as they are stored, and perhaps those of suspended tasks too.
    pub fn stored_samples(&self, with_suspended: bool) -> impl Iterator<Item = Sample> {
        self.sources.iter().flat_map(move |source| {
            let mut room = source.room;
            source.stored(with_suspended).filter_map(move |it| source.ids.sample(&it, &mut room))
        })
    }

    fn first_samples(&self) -> impl Iterator<Item = Sample> {
        self.stored_samples(self.is_by_task()).filter_map(|sample| self.as_shown(sample))
    }

    /// A stored sample, by task if the samples are so.
    pub fn as_shown(&self, sample: Sample) -> Option<Sample> {
        take_steps(self.by_task.as_slice(), sample)
    }

    pub fn samples(&self) -> impl Iterator<Item = Sample> {
        let stored = self.derived.is_none().then(|| self.first_samples());
        let all = stored
            .into_iter()
            .flatten()
            .chain(self.derived.iter().flat_map(|it| it.iter().copied()));
        all.filter_map(|sample| take_steps(&self.steps, sample))
    }

    pub fn unfiltered_samples(&self) -> impl Iterator<Item = Sample> {
        self.first_samples().map(|sample| self.with_frames_hidden(sample))
    }

    pub fn lifetimes(&self) -> impl Iterator<Item = Lifetime> {
        self.sources.iter().flat_map(|source| {
            source.rows.lifetimes.iter().map(|stored| Lifetime {
                recording: source.recording,
                allocation: stored.allocation,
                freed_ns: stored.freed_ns.map(|ns| source.ids.axis.place(ns)),
            })
        })
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> {
        let sources = self.sources.iter();
        sources.flat_map(|source| source.rows.waits.iter().filter_map(|wait| source.ids.wait(wait)))
    }

    pub fn with_frames_hidden(&self, sample: Sample) -> Sample {
        take_steps(&self.frame_steps, sample).unwrap_or(sample)
    }

    /// Those of a process whose definition was lost are left out.
    pub fn resident(&self) -> impl Iterator<Item = Resident> {
        self.sources.iter().flat_map(|source| {
            source.rows.resident.iter().filter_map(|stored| {
                Some(Resident {
                    process: source.ids.processes.get(stored.process)?,
                    time_ns: source.ids.axis.place(stored.time_ns),
                    bytes: stored.bytes,
                })
            })
        })
    }

    pub fn check_unchanged(&self) -> Result<(), Unreadable> {
        let has_new = |source: &Arc<Source>| source.rows.failures().count() > source.known_failures;
        if self.sources.iter().any(has_new) { Err(Unreadable::Changed) } else { Ok(()) }
    }
}

impl fmt::Debug for SampleStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.samples()).finish()
    }
}

/// Puts a recording's times on the profile's axis.
#[derive(Clone, Copy, Debug, Default)]
pub struct Axis {
    /// Where the recording starts on it.
    pub start_ns: u64,
    /// The recording's own time there.
    pub kept_from_ns: u64,
}

impl Axis {
    #[inline]
    pub fn place(self, time_ns: u64) -> u64 {
        time_ns.saturating_sub(self.kept_from_ns).saturating_add(self.start_ns)
    }
}
