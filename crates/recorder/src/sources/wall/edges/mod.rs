//! Finds out who ends each sleep that the observer sees.
//!
//! When a [`sleep`] is first seen, its channels go on the [`watch_list`], and the agents report the calls
//! that use them. Once it is over and those reports have been read, its [`verdict`] is reached from
//! these [`wakes`], or else from what the [`roster`] knows of who ran and who ended.
//! `docs/waits.md` has the method.

mod end_finder;
mod ends;
mod roster;
mod sleep;
mod verdict;
mod wakes;
mod watch_list;

use std::collections::VecDeque;
use std::sync::Arc;

use softstep_profile::file::event::{ObjectKind, State};
use softstep_runtimes::Queued;
use softstep_spool::{self as spool, Channel, TaskFrames, Watches};

use super::ledger::Trace;
use crate::events::{EventBuilder, Object, PendingSample, PendingWait, root_marker, stored_state};
use crate::time::{MILLISECOND, SECOND};
use end_finder::EndFinder;
pub use roster::{Member, Roster};
pub use sleep::{Ending, Sleep};
use verdict::{Edge, Judge};
pub use wakes::Wakes;
use watch_list::WatchList;

/// A sleep is judged this long after its end. By then each thread that ran has been polled, and a
/// parent has reaped the child that woke it.
const DELAY_NS: u64 = 30 * MILLISECOND;
/// Evidence is kept for at least this long.
const MEMORY_NS: u64 = SECOND / 2;

#[derive(Default)]
pub struct Edges {
    /// False where only scopes measure waits. Samples then say which lock they wait for, and no more.
    pub is_on: bool,
    pub roster: Roster,
    pub wakes: Wakes,
    /// What samples are about to refer to.
    pub objects: Vec<Object>,
    watch_list: WatchList,
    finder: EndFinder,
    ended: VecDeque<(Sleep, Ending)>,
    judge: Judge,
    forgotten_ns: u64,
}

impl Edges {
    /// Call it before each round of polls.
    pub fn prepare(&mut self, watches: Option<Watches>) {
        let Some(watches) = watches.filter(|_| self.is_on) else { return };
        // A signal can end any sleep, so those channels are always watched.
        if self.watch_list.is_empty() {
            (0..Channel::SIGNALS)
                .for_each(|pid| self.watch_list.add(watches, Channel::signal(pid).key(), None));
        }
        self.watch_list.renew(watches);
    }

    /// Has the channels of a sleep watched. Descriptors cost more, so they may have to wait for a
    /// later poll that finds the same sleep.
    pub fn watch(
        &mut self,
        sleep: &mut Sleep,
        memory: &impl softstep_elf::Memory,
        watches: Option<Watches>,
    ) {
        let channels = match sleep.futex_channel() {
            Some(channel) if sleep.keys.is_empty() => vec![channel.key()],
            None if self.is_on && self.finder.update(sleep, memory, &mut self.roster) => {
                sleep.ends.iter().flat_map(|ends| ends.keys()).collect()
            }
            _ => return,
        };
        let Some(watches) = watches.filter(|_| self.is_on) else { return };
        let stack_at_ns = sleep.futex_channel().map(|_| sleep.first_seen_ns);
        channels.iter().for_each(|&key| self.watch_list.add(watches, key, stack_at_ns));
        self.forget(sleep);
        sleep.keys = channels;
    }

    /// For a sleep that turns out not to have been seen whole.
    pub fn forget(&mut self, sleep: &Sleep) {
        sleep.keys.iter().for_each(|&key| self.watch_list.remove(key));
    }

    pub fn end(&mut self, mut sleep: Sleep, ending: Ending) {
        sleep.has_company = sleep.keys.iter().any(|&key| self.watch_list.is_shared(key));
        self.forget(&sleep);
        if self.is_on && ending.counts {
            self.ended.push_back((sleep, ending));
        }
    }

    /// Ends a sleep at the time when it became a wait for an interpreter's lock, which goes on.
    pub fn queue_for_lock(&mut self, sleep: &mut Sleep, queued: Queued) {
        let earlier = sleep.split(queued, Object::named(ObjectKind::InterpreterLock, None));
        self.objects.extend(sleep.object.clone());
        self.ended.extend(self.is_on.then_some(earlier));
    }

    /// Stores the sleeps that ended long enough before the spool was last read, at `read_ns`.
    pub fn store(&mut self, read_ns: u64, builder: &mut EventBuilder) {
        let until_ns = read_ns.saturating_sub(DELAY_NS);
        for (thread, creator, time_ns) in self.roster.take_starts(until_ns) {
            let sleep = sample(thread, time_ns, None);
            let waker = Some((sample(creator, time_ns, None), false));
            builder.add_wait(&PendingWait { sleep, is_brief: false, waker });
        }
        while let Some((sleep, ending)) = self.ended.pop_front_if(|it| it.1.found_ns <= until_ns) {
            let edge = self.judge.judge(&sleep, ending, &self.wakes, &self.roster);
            store(&sleep, edge, builder);
        }
        if read_ns.saturating_sub(self.forgotten_ns) > MEMORY_NS {
            let before_ns =
                std::mem::replace(&mut self.forgotten_ns, read_ns).saturating_sub(MEMORY_NS);
            self.wakes.forget(before_ns);
            self.roster.forget(before_ns, &builder.tree);
            self.judge.forget(before_ns);
        }
    }
}

fn sample(member: Member, time_ns: u64, trace: Option<&Trace>) -> PendingSample<'_> {
    PendingSample {
        image: member.image,
        thread: member.thread,
        time_ns,
        value: 0,
        block: None,
        state: State::Running,
        labels: 0,
        object: 0,
        refused: false,
        frames: trace.map_or(&[], |trace| TaskFrames::split(&trace.frames).0),
        task: TaskFrames::default(),
        is_suspended: false,
        root: root_marker(trace.map_or(spool::End::Root, |trace| trace.end)),
    }
}

fn store(sleep: &Sleep, Edge { time_ns, object, waker }: Edge, builder: &mut EventBuilder) {
    if time_ns.is_empty() {
        return;
    }
    let whole = PendingSample {
        value: time_ns.end - time_ns.start,
        state: stored_state(sleep.wait.state),
        object: object.as_ref().map_or(0, |object| object.id),
        ..sample(sleep.sleeper, time_ns.end, Some(&sleep.wait.trace))
    };
    object.into_iter().for_each(|object| builder.objects.add(object));
    let trace: Option<Arc<Trace>> = waker.as_ref().and_then(|waker| waker.trace.clone());
    let waker = waker.map(|it| (sample(it.member, time_ns.end, trace.as_deref()), it.is_guess));
    builder.add_wait(&PendingWait { sleep: whole, is_brief: sleep.is_brief(), waker });
}
