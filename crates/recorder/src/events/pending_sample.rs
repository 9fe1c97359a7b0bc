//! A sample or a wait before it is stored.

use softstep_profile::file::event::{Lifetime, Marker, Measure, Sample, State};
use softstep_spool::{
    self as spool, Batch, Block, End, Frame, Free, SampleEntry, TaskFrames, TaskPart,
};

use crate::time::Origin;

/// Some of one thread's time, or of the bytes that it allocated, under one stack.
#[derive(Clone, Copy)]
pub struct PendingSample<'a> {
    pub image: u64,
    pub thread: u64,
    /// When it ended.
    pub time_ns: u64,
    /// Nanoseconds, or bytes if it has a block.
    pub value: u64,
    /// For an allocation, the block that was sampled.
    pub block: Option<Block>,
    pub state: State,
    pub labels: u64,
    /// The id of what the thread waited for or held, or 0.
    pub object: u64,
    /// Whether its process's filter refused it.
    pub refused: bool,
    /// Leaf first.
    pub frames: &'a [Frame],
    /// Why those do not reach the thread's root, if they do not.
    pub root: Option<Marker>,
    /// What follows those frames.
    pub task: TaskFrames<'a>,
    /// Whether it is of a task that is on no thread.
    pub is_suspended: bool,
}

/// A wait before it is stored.
pub struct PendingWait<'a> {
    /// The whole of it, as one sample.
    pub sleep: PendingSample<'a>,
    pub is_brief: bool,
    /// The waker's thread, with its stack if that is known, and whether it is a guess.
    pub waker: Option<(PendingSample<'a>, bool)>,
}

pub fn stored_state(state: spool::State) -> State {
    match state {
        spool::State::Running | spool::State::InKernel => State::Running,
        spool::State::Queued | spool::State::Ready => State::Queued,
        spool::State::Suspended => State::Blocked(None),
        spool::State::AwaitsTask => State::AwaitsTask,
        spool::State::InterpreterLock => State::InterpreterLock,
        spool::State::Blocked(call) => call.map_or(State::Blocked(None), State::blocked_in_number),
    }
}

pub fn root_marker(end: End) -> Option<Marker> {
    match end {
        End::Root => None,
        End::Guessed => Some(Marker::Guessed),
        End::NoUnwindInfo => Some(Marker::NoUnwindInfo),
        End::BadUnwindInfo => Some(Marker::BadUnwindInfo),
        End::Unreadable => Some(Marker::UnreadableStack),
        End::TooDeep => Some(Marker::TooDeep),
        End::PastCopy => Some(Marker::PastCopy),
        End::Incomplete => Some(Marker::Incomplete),
        End::Late => Some(Marker::Late),
        End::Denied => Some(Marker::ProcDenied),
        End::NoRegisters => Some(Marker::NoRegisters),
    }
}

impl<'a> PendingSample<'a> {
    /// One of a batch's samples.
    pub fn of(batch: &'a Batch, record: &SampleEntry, origin: Origin) -> Self {
        let (header, (frames, task)) = (record.header, TaskFrames::split(batch.stack(record)));
        Self {
            image: record.author.image,
            thread: header.thread,
            time_ns: origin.since(record.author.time_ns),
            value: header.value,
            block: match header.measure {
                spool::Measure::Time | spool::Measure::Wake(_) => None,
                spool::Measure::Allocated(block) => Some(block),
            },
            state: stored_state(header.state),
            object: header.object,
            labels: header.labels,
            refused: header.refused,
            frames,
            task,
            is_suspended: header.state.is_of_task(),
            root: match header.state {
                spool::State::InKernel => Some(Marker::InKernel),
                _ => root_marker(header.end),
            },
        }
    }

    /// The id in the file of one of its tasks.
    pub fn task_id(&self, task: &TaskPart) -> u64 {
        spool::task_id(softstep_runtimes::mix(self.image, task.id))
    }

    /// `stacks` are the ids of its thread's and its task's.
    pub fn to_sample(self, [stack, task_stack]: [u64; 2]) -> Sample {
        let Self { time_ns, thread, value, state, labels, block, object, .. } = self;
        let measure = match block {
            Some(_) => Measure::ALLOCATED_ID,
            None if self.is_suspended => Measure::SUSPENDED_ID,
            None => 0,
        };
        let task = self.task.tasks().next().map_or(0, |task| self.task_id(&task));
        let Block { id, size } = block.unwrap_or_default();
        Sample {
            measure,
            time_ns,
            thread,
            value,
            state,
            labels,
            stack,
            task,
            task_stack,
            id,
            size,
            object,
        }
    }
}

/// What a free says in a recording that began at `origin`.
pub fn lifetime(free: Free, origin: Origin) -> Lifetime {
    Lifetime { allocation: free.id, freed_ns: Some(origin.since(free.time_ns)) }
}
