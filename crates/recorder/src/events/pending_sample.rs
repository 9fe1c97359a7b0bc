//! A sample before it is stored.

use softstep_profile::file::event::{Marker, Sample, State};
use softstep_spool::{self as spool, Batch, End, Frame, SampleEntry};

use crate::time::Origin;

/// Some of one thread's time, spent under one stack.
#[derive(Clone, Copy)]
pub struct PendingSample<'a> {
    pub image: u64,
    pub thread: u64,
    /// When it ended.
    pub time_ns: u64,
    pub weight_ns: u64,
    pub state: State,
    pub labels: u64,
    /// Whether its process's filter refused it.
    pub refused: bool,
    /// Leaf first.
    pub frames: &'a [Frame],
    /// Why those do not reach the thread's root, if they do not.
    pub root: Option<Marker>,
}

fn root_marker(end: End) -> Option<Marker> {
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
    }
}

impl<'a> PendingSample<'a> {
    /// One of a batch's samples.
    pub fn of(batch: &'a Batch, record: &SampleEntry, origin: Origin) -> Self {
        let header = record.header;
        Self {
            image: record.author.image,
            thread: header.thread,
            time_ns: origin.since(record.author.time_ns),
            weight_ns: header.value,
            state: match header.state {
                spool::State::Running | spool::State::InKernel => State::Running,
                spool::State::Queued => State::Queued,
                spool::State::InterpreterLock => State::InterpreterLock,
                spool::State::Blocked(call) => {
                    call.map_or(State::Blocked(None), State::blocked_in_number)
                }
            },
            labels: header.labels,
            refused: header.refused,
            frames: batch.stack(record),
            root: match header.state {
                spool::State::InKernel => Some(Marker::InKernel),
                _ => root_marker(header.end),
            },
        }
    }

    pub fn to_sample(self, stack: u64) -> Sample {
        let Self { time_ns, thread, weight_ns, state, labels, .. } = self;
        Sample { time_ns, thread, value: weight_ns, state, labels, stack, ..Sample::default() }
    }
}
