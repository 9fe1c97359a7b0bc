//! Wall time, divided by what each thread was doing or waiting for.

mod classifier;
mod reason;

pub(super) use classifier::Classifier;
use classifier::ThreadFacts;
pub use reason::{Reason, Relevance};

use super::sums::sum_by;
use crate::model::{Profile, StackId, State, Table, Thread, ThreadId};

/// All the time that one thread spent in one state with one stack.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The thread.
    pub thread: ThreadId,
    /// Its state.
    pub state: State,
    /// Its stack.
    pub stack: StackId,
    /// What the two say that it was doing.
    pub reason: Reason,
    /// The time.
    pub ns: u64,
}

/// The parts of a wall profile.
pub struct WallTime {
    /// Heaviest first.
    pub parts: Vec<Part>,
    /// Whether each thread is a runtime's own, which never runs the program's code.
    pub is_housekeeping: Table<ThreadId, bool>,
}

impl WallTime {
    /// Divides a profile.
    pub fn of(profile: &Profile) -> Self {
        let samples = profile.samples();
        let sums =
            sum_by(samples.map(|it| ((it.thread, it.state, it.stack, it.is_suspended), it.value)));
        let classifier = Classifier::new(profile);
        let mut has_own_code = profile.images.map(|_| false);
        let (mut serves_runtime, mut serves_program) =
            (profile.threads.map(|_| false), profile.threads.map(|_| false));
        for &((thread, _, stack, _), _) in &sums {
            let contents = classifier.contents(stack);
            has_own_code[profile.threads[thread].image] |= contents.has_own_code;
            serves_runtime[thread] |= contents.is_housekeeping();
            serves_program[thread] |= contents.has_program();
        }
        let parts = sums.into_iter().map(|((thread, state, stack, is_suspended), ns)| {
            let Thread { image, tid, .. } = profile.threads[thread];
            let is_main = tid == profile.processes[profile.images[image].process].pid;
            let facts = ThreadFacts { is_main, program_has_own_code: has_own_code[image] };
            let state = profile.states[state];
            let reason = match state {
                _ if !is_suspended => classifier.reason(state, stack, facts),
                State::Queued => Reason::Ready,
                _ if facts.program_has_own_code && !classifier.contents(stack).has_own_code => {
                    Reason::Events
                }
                _ => Reason::Suspended,
            };
            Part { thread, state, stack, reason, ns }
        });
        let threads = profile.threads.ids();
        let is_housekeeping = threads.map(|id| serves_runtime[id] && !serves_program[id]).collect();
        Self { parts: parts.collect(), is_housekeeping }
    }

    /// The time of each stack, in the parts that are at least this relevant. If there are none, in
    /// all of them.
    pub fn by_stack(&self, profile: &Profile, least: Relevance) -> Table<StackId, u64> {
        let mut wanted = self.parts.iter().filter(|it| it.reason.relevance() <= least).peekable();
        if wanted.peek().is_none() {
            return profile.sums().by_stack.clone();
        }
        let mut times_ns = profile.stacks.map(|_| 0);
        wanted.for_each(|part| times_ns[part.stack] += part.ns);
        times_ns
    }
}
