//! Has the tasks of one image polled together with its threads.

use std::sync::Arc;

use softstep_spool::{End, Frame, State};

use super::ledger::{Share, Trace, Wait};
use super::poll::{ProcessState, Results, Thread};
use crate::sources::remote::{AddressSpace, Walker};
use crate::sources::tasks::{Interest, Poll, TaskShare, WatchedThread};
use crate::sys;
use crate::time::MILLISECOND;

/// A process whose ticks have tasks is searched for their runtime so often, while none of them is found.
const MAX_SEARCHES: u8 = 6;
/// The first pause between two of those. Each is four times the last.
const SEARCH_PAUSE_NS: u64 = 10 * MILLISECOND;

/// What the ticks of one image have told of its tasks.
#[derive(Default)]
pub struct TaskTicks {
    /// The last thread that had one.
    carrier: Option<u64>,
    is_new: bool,
    searches: u8,
    next_search_ns: u64,
}

impl TaskTicks {
    pub fn note(&mut self, thread: u64, frames: &[Frame]) {
        if frames.iter().rev().any(|frame| matches!(frame, Frame::Task(_))) {
            (self.carrier, self.is_new) = (Some(thread), true);
        }
    }
}

/// Whether a sleep is that of an event loop which has nothing to run.
fn is_for_events(wait: &Wait) -> bool {
    let State::Blocked(Some(call)) = wait.state else { return false };
    let state = softstep_profile::model::State::blocked_in_number(call);
    state.system_call().is_some_and(|name| name.starts_with("epoll_"))
        && !wait.trace.frames.iter().any(|frame| matches!(frame, Frame::Task(_)))
}

impl ProcessState {
    fn search_for_runtimes(&mut self, walker: &mut Walker) {
        self.open_space();
        self.space.iter_mut().for_each(|space| walker.search_for_runtimes(space));
    }

    pub(super) fn set_interest_in_tasks(
        &mut self,
        interest: Option<Interest>,
        walker: &mut Walker,
        results: &mut Results,
    ) {
        if interest == self.tasks.interest {
            return;
        }
        if interest.is_none() || self.tasks.interest.is_none() {
            self.tasks.stop(self.origin.elapsed_ns());
        }
        self.tasks.interest = interest;
        if interest == Some(Interest::Close)
            && !self.space.as_ref().is_some_and(AddressSpace::may_have_tasks)
        {
            self.search_for_runtimes(walker);
        }
        self.tasks.note_run();
        self.announce_findings(walker, results);
        self.collect_tasks(results);
    }

    pub(super) fn poll_tasks<'a>(
        &mut self,
        now_ns: u64,
        threads: impl Iterator<Item = (&'a u64, &'a Thread)> + Clone,
        ticks: &mut TaskTicks,
        (walker, results): (&mut Walker, &mut Results),
    ) {
        // No walk has met the runtime of a process that never sleeps.
        if std::mem::take(&mut ticks.is_new)
            && self.tasks.is_empty()
            && self.tasks.interest.is_some()
            && ticks.searches < MAX_SEARCHES
            && now_ns >= ticks.next_search_ns
        {
            (ticks.searches, ticks.next_search_ns) =
                (ticks.searches + 1, now_ns + (SEARCH_PAUSE_NS << (2 * ticks.searches)));
            self.search_for_runtimes(walker);
            self.announce_findings(walker, results);
        }
        // A thread that has slept for long is polled seldom, and its tasks would seem to wake late.
        if !self.tasks.is_empty() {
            self.tasks.note_cpu_time(sys::process::cpu_ns(self.pid));
        }
        let is_due = self
            .tasks
            .is_due(now_ns, self.space.as_ref().is_some_and(AddressSpace::may_have_tasks));
        let Some(space) = self.space.as_ref().filter(|_| is_due) else { return };

        let carrier = threads.clone().max_by_key(|&(&id, _)| (Some(id) == ticks.carrier, id));
        let threads = threads.map(|(&id, Thread { tid, ledger, .. })| {
            let sleep = ledger.sleep().map(|wait| (&wait.trace.frames[..], is_for_events(wait)));
            (*tid, WatchedThread { id, labels: ledger.labels, sleep })
        });
        let (pid, origin) = (self.inner_pid, self.origin);
        let carrier = carrier.map_or(0, |(_, thread)| thread.tid);
        self.tasks
            .poll(now_ns, Poll { walker, space, pid, threads: threads.collect(), carrier, origin });
        self.announce_findings(walker, results);
        self.collect_tasks(results);
    }

    fn announce_findings(&self, walker: &mut Walker, results: &mut Results) {
        // The agent sets them.
        walker.findings().flags.clear();
        results.outbox.announce(self.author(self.origin.elapsed_ns()), walker.findings());
    }

    pub(super) fn collect_tasks(&mut self, results: &mut Results) {
        for TaskShare { thread, labels, state, frames, time_ns, weight_ns } in
            std::mem::take(&mut self.tasks.shares)
        {
            let wait = Wait::new(state, Arc::new(Trace { frames, end: End::Root }));
            results.outbox.add_wait(
                self.author(time_ns),
                thread,
                Share { wait, time_ns, weight_ns, labels },
            );
        }
    }
}
