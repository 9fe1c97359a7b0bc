//! One task's time, as a series of things that it was seen to do.

use std::sync::Arc;

use softstep_spool::{Frame, State};

/// What a task that is on no thread is doing.
#[derive(Clone, PartialEq, Eq)]
pub struct Doing {
    pub state: State,
    /// The id of its thread, and the key of that one's labels.
    pub thread: u64,
    pub labels: u64,
    /// See [`Sighting::frames`](super::Sighting::frames).
    pub frames: Arc<[Frame]>,
    /// If it is ready, what its thread is busy with.
    pub blocker: Option<Arc<[Frame]>>,
}

/// Some of a task's time, which ended at `time_ns`.
pub struct TaskShare {
    pub thread: u64,
    pub labels: u64,
    pub state: State,
    pub frames: Vec<Frame>,
    pub time_ns: u64,
    pub weight_ns: u64,
}

#[derive(Default)]
pub struct Account {
    /// `None` while its time is a thread's, or nobody's.
    doing: Option<Doing>,
    /// All earlier time has been given out.
    since_ns: u64,
}

impl Account {
    /// For a task that has done something else since a time.
    pub fn change(&mut self, doing: Option<Doing>, time_ns: u64, shares: &mut Vec<TaskShare>) {
        if doing != self.doing {
            self.give_until(time_ns, shares);
            self.doing = doing;
        }
    }

    pub fn give_until(&mut self, time_ns: u64, shares: &mut Vec<TaskShare>) {
        let weight_ns = time_ns.saturating_sub(self.since_ns);
        self.since_ns += weight_ns;
        if let Some(&Doing { state, thread, labels, ref frames, ref blocker }) = self.doing.as_ref()
            && weight_ns != 0
        {
            let frames = [blocker.as_deref().unwrap_or_default(), frames].concat();
            shares.push(TaskShare { thread, labels, state, frames, time_ns, weight_ns });
        }
    }
}
