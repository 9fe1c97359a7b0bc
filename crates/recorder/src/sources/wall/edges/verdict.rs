//! Decides who or what has ended a sleep, and when.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softstep_profile::file::event::ObjectKind;
use softstep_spool::Channel;

use super::ends::End;
use super::roster::{Image, Member, Roster};
use super::sleep::{Ending, Sleep};
use super::wakes::{Wake, Wakes};
use crate::events::Object;
use crate::sources::sleep::{Awaited, Deadline};
use crate::sources::wall::ledger::Trace;
use crate::time::MILLISECOND;

/// A call is reported just before it is made, and takes effect within this time.
const CALL_NS: u64 = MILLISECOND / 2;
/// The same, if its thread loses its CPU in between; and for a process, from `exit` to its real end.
const SLOW_CALL_NS: u64 = 100 * MILLISECOND;
/// A parent that a child's end has woken reaps that child within this time.
const REAP_NS: u64 = 20 * MILLISECOND;
/// A cold thread's run may go unnoticed for this long.
const COLD_NS: u64 = 20 * MILLISECOND;
/// Polls of one round are at most about this far apart.
const ROUND_NS: u64 = 3 * MILLISECOND;

pub struct Edge {
    pub time_ns: Range<u64>,
    pub object: Option<Object>,
    pub waker: Option<Waker>,
}

pub struct Waker {
    pub member: Member,
    pub trace: Option<Arc<Trace>>,
    pub is_guess: bool,
}

/// One explanation for the end of a sleep.
#[derive(Default)]
struct Cause {
    end_ns: Option<u64>,
    /// What takes the place of the sleep's own object.
    object: Option<Object>,
    waker: Option<Waker>,
}

impl Cause {
    fn thread(member: Member, is_guess: bool) -> Self {
        Self { waker: Some(Waker { member, trace: None, is_guess }), ..Self::default() }
    }
}

/// Is given each thread's sleeps in their order.
#[derive(Default)]
pub struct Judge {
    /// By thread: when its last sleep was found to be over, and how much later than by the ledger's
    /// account that really ended. A sleep that the same poll saw began that much later too.
    corrections: FxHashMap<u64, (u64, i64)>,
}

impl Judge {
    pub fn judge(&mut self, sleep: &Sleep, ending: Ending, wakes: &Wakes, roster: &Roster) -> Edge {
        let correction =
            self.corrections.remove(&sleep.sleeper.thread).filter(|it| it.0 == sleep.first_seen_ns);
        let start_ns = correction.map_or(sleep.start_ns, |(_, shift_ns)| {
            sleep.start_ns.saturating_add_signed(shift_ns).min(sleep.first_seen_ns)
        });
        let cause = Case { sleep, ending, start_ns, wakes, roster }.cause();
        // A brief sleep stands for others too, and must keep its share of the time.
        let exact_ns = cause.end_ns.filter(|_| !sleep.is_brief());
        if let Some(exact_ns) = exact_ns {
            let shift_ns = exact_ns.wrapping_sub(ending.end_ns) as i64;
            self.corrections.insert(sleep.sleeper.thread, (ending.found_ns, shift_ns));
        }
        let object = cause.object.or_else(|| sleep.object.clone());
        // A runtime wakes its own threads through a counter of events, of which the program knows nothing.
        let object = object.filter(|it| it.kind != ObjectKind::Events || cause.waker.is_none());
        Edge { time_ns: start_ns..exact_ns.unwrap_or(ending.end_ns), object, waker: cause.waker }
    }

    pub fn forget(&mut self, before_ns: u64) {
        // The next sleep is judged only once it is over, which may be long after it began.
        if self.corrections.len() > 1 << 14 {
            self.corrections.retain(|_, &mut (found_ns, _)| found_ns >= before_ns);
        }
    }
}

struct Case<'a> {
    sleep: &'a Sleep,
    ending: Ending,
    start_ns: u64,
    wakes: &'a Wakes,
    roster: &'a Roster,
}

impl Case<'_> {
    /// The best evidence comes first.
    fn cause(&self) -> Cause {
        if self.ending.is_exact {
            return self.holder().unwrap_or_default();
        }
        let cause = self
            .first_call()
            .or_else(|| self.reported_call(self.window()))
            .or_else(|| self.holder())
            .or_else(|| self.reaped_child())
            .or_else(|| self.timeout())
            .or_else(|| self.signal())
            .or_else(|| self.process_exit())
            .or_else(|| self.early_call())
            .or_else(|| self.likeliest_runner());
        cause.unwrap_or_else(|| Cause { object: self.only_outside_end(), ..Cause::default() })
    }

    /// The time in which the sleep has ended.
    fn window(&self) -> RangeInclusive<u64> {
        let earliest_ns =
            self.asleep_ns().min(self.sleep.last_seen_ns.saturating_sub(self.ending.queued_ns));
        earliest_ns.max(self.sleep.first_seen_ns).saturating_sub(CALL_NS)..=self.ending.found_ns
    }

    /// The last time at which it is known not to have been woken.
    fn asleep_ns(&self) -> u64 {
        let doubt_ns = if self.sleep.is_cold { self.ending.queued_ns + COLD_NS } else { 0 };
        self.sleep.last_seen_ns.saturating_sub(doubt_ns)
    }

    fn is_for_lock(&self) -> bool {
        self.sleep.object.as_ref().is_some_and(|object| object.kind.is_lock())
    }

    fn ends(&self) -> impl Iterator<Item = &End> + Clone {
        self.sleep.ends.iter().flat_map(|ends| &ends.list)
    }

    /// The earliest and the latest time at which the call can have given up.
    fn deadline_ns(&self) -> Option<(u64, u64)> {
        match self.sleep.deadline {
            Deadline::Never => None,
            Deadline::At(time_ns) => Some((time_ns, time_ns)),
            Deadline::After(ns) => Some((
                self.sleep.unseen_ns.saturating_add(ns),
                self.sleep.first_seen_ns.saturating_add(ns),
            )),
        }
    }

    fn reported_call(&self, time_ns: RangeInclusive<u64>) -> Option<Cause> {
        let Self { sleep, wakes, .. } = *self;
        let time_ns =
            *time_ns.start()..=self.deadline_ns().map_or(u64::MAX, |it| it.1).min(*time_ns.end());
        // Two processes may have one futex at two addresses, but two different ones look the same.
        let is_elsewhere =
            |wake: &Wake| matches!(sleep.awaited, Awaited::Futex(it) if it.address != wake.address);
        let is_possible = |wake: &&Wake| {
            wake.caller != sleep.sleeper
                && !(is_elsewhere(wake) && wake.caller.image == sleep.sleeper.image)
        };
        let calls = || {
            let of_key = |&key| {
                wakes.during(key, &time_ns).iter().filter(is_possible).map(move |wake| (key, wake))
            };
            sleep.keys.iter().flat_map(of_key)
        };
        // The first after it was last known to be asleep, or else the last before that.
        let asleep_ns = self.asleep_ns();
        let (key, wake) = calls().min_by_key(|(_, it)| {
            (is_elsewhere(it), it.time_ns < asleep_ns, it.time_ns.abs_diff(asleep_ns))
        })?;
        // Each call may have woken another thread that sleeps there. Any that unlocks was a holder.
        let is_rival = |(_, it): (u64, &Wake)| it.caller != wake.caller && !is_elsewhere(it);
        let has_rival = matches!(sleep.awaited, Awaited::Futex(_))
            && sleep.has_company
            && !self.is_for_lock()
            && calls().any(is_rival);
        let is_guess = is_elsewhere(wake) || has_rival || sleep.are_ends_assumed;
        let end = self.ends().find(|end| end.keys.contains(&key)).filter(|_| !self.is_for_lock());
        Some(Cause {
            end_ns: Some(wake.time_ns.max(sleep.first_seen_ns)),
            object: end.map(|end| end.object.clone()),
            waker: Some(Waker { member: wake.caller, trace: wake.trace.clone(), is_guess }),
        })
    }

    /// When a call may have been reported whose thread then lost its CPU, until after the last poll.
    fn early_window(&self) -> RangeInclusive<u64> {
        let Sleep { first_seen_ns, last_seen_ns, .. } = *self.sleep;
        last_seen_ns.saturating_sub(SLOW_CALL_NS).max(first_seen_ns)..=last_seen_ns
    }

    /// A call on a private futex wakes its only sleeper, however long the call takes.
    fn first_call(&self) -> Option<Cause> {
        let Awaited::Futex(futex) = self.sleep.awaited else { return None };
        // Of a read-write lock's readers, only the last to leave wakes anyone.
        let has_readers =
            self.sleep.object.as_ref().is_some_and(|it| it.kind == ObjectKind::ReadWriteLock);
        let is_alone =
            !(futex.is_shared || self.sleep.has_company || has_readers || self.ending.is_cut);
        let cause = self.reported_call(self.early_window()).filter(|_| is_alone)?;
        Some(Cause { end_ns: cause.end_ns.max(Some(*self.window().start())), ..cause })
    }

    /// Any other call that was reported well before the sleep ended.
    fn early_call(&self) -> Option<Cause> {
        let cause = self.reported_call(self.early_window()).filter(|_| !self.ending.is_cut)?;
        Some(Cause {
            end_ns: None,
            waker: cause.waker.map(|it| Waker { is_guess: true, ..it }),
            ..cause
        })
    }

    fn holder(&self) -> Option<Cause> {
        let (member, ended_ns) =
            self.roster.thread(self.sleep.sleeper.image, self.sleep.holder?)?;
        let is_joined = self.sleep.object.as_ref().is_some_and(|it| it.kind == ObjectKind::Thread);
        let end_ns = ended_ns.filter(|time_ns| is_joined && self.window().contains(time_ns));
        (member != self.sleep.sleeper).then(|| Cause { end_ns, ..Cause::thread(member, false) })
    }

    /// The signal of a child's end also interrupts a wait for descriptors, as in `make`.
    fn reaped_child(&self) -> Option<Cause> {
        let Sleep { awaited, last_seen_ns, sleeper, .. } = *self.sleep;
        let found_ns = self.ending.found_ns;
        let reaps = self.roster.reaps_by(sleeper.thread);
        let later = reaps[reaps.partition_point(|it| it.0 < last_seen_ns)..].iter();
        let (time_ns, image, child) =
            later.take_while(|it| it.0 <= found_ns + REAP_NS).find_map(|&(time_ns, image)| {
                let child = self.roster.image(image)?;
                let ended_ns = child.ended_ns.unwrap_or(found_ns);
                let is_cause = match awaited {
                    Awaited::Child(_) => ended_ns <= found_ns,
                    Awaited::Signal | Awaited::Descriptors(_) => {
                        self.exit_window().contains(&ended_ns)
                    }
                    _ => false,
                };
                is_cause.then_some((time_ns, image, child))
            })?;
        Some(Cause {
            end_ns: Some(time_ns.min(found_ns)),
            object: (!self.is_for_lock()).then(|| Object::named(ObjectKind::Child, None)),
            ..Cause::thread(Member { image, thread: child.last_thread }, false)
        })
    }

    fn timeout(&self) -> Option<Cause> {
        let found_ns = self.ending.found_ns;
        self.deadline_ns()
            .filter(|it| it.0 <= found_ns && !self.is_for_lock() && !self.ending.is_cut)?;
        let end_ns = match self.sleep.deadline {
            Deadline::After(ns) => self.start_ns.saturating_add(ns),
            Deadline::At(time_ns) => time_ns,
            Deadline::Never => found_ns,
        };
        let end_ns = Some(end_ns.max(self.sleep.last_seen_ns).min(found_ns));
        Some(Cause { end_ns, object: Some(Object::named(ObjectKind::Timer, None)), waker: None })
    }

    /// A signal that was sent to the sleeper's process, or at a guess, to any group.
    fn signal(&self) -> Option<Cause> {
        let pid = self.roster.image(self.sleep.sleeper.image)?.own_pid();
        let sent_to = |pid: u32| {
            let mut calls = self.wakes.during(Channel::signal(pid).key(), &self.window()).iter();
            calls.find(|it| it.address == u64::from(pid) && it.caller != self.sleep.sleeper)
        };
        let wake = sent_to(pid).or_else(|| sent_to(0)).filter(|_| !self.is_for_lock())?;
        Some(Cause {
            end_ns: Some(wake.time_ns.max(self.sleep.first_seen_ns)),
            object: Some(Object::named(ObjectKind::Signal, None)),
            ..Cause::thread(wake.caller, wake.address == 0)
        })
    }

    fn exit_window(&self) -> RangeInclusive<u64> {
        self.window().start().saturating_sub(SLOW_CALL_NS).max(self.start_ns)..=self.ending.found_ns
    }

    /// The images that could have ended the sleep, each with the end through which.
    fn candidates(&self) -> Vec<(u64, &Image, Option<&End>)> {
        let (own, roster) = (self.sleep.sleeper.image, self.roster);
        let image = |id, end| Some((id, roster.image(id)?, end));
        match self.sleep.awaited {
            Awaited::Futex(futex) if futex.is_shared && !self.is_for_lock() => {
                roster.processes().map(|(_, id, image)| (id, image, None)).collect()
            }
            Awaited::Futex(_) => image(own, None).into_iter().collect(),
            Awaited::Descriptors(_) => self
                .ends()
                .flat_map(|end| end.images.iter().filter_map(move |&id| image(id, Some(end))))
                .collect(),
            Awaited::Child(wanted) => {
                let parent = roster.image(own).map(|image| image.process);
                let children = roster
                    .processes()
                    .filter(|it| it.2.parent == parent && wanted.is_none_or(|pid| pid == it.0));
                children.map(|(_, id, image)| (id, image, None)).collect()
            }
            Awaited::Signal | Awaited::Time | Awaited::Unknown => Vec::new(),
        }
    }

    /// A process closes its descriptors as it ends, and as it runs another program.
    fn process_exit(&self) -> Option<Cause> {
        if matches!(self.sleep.awaited, Awaited::Futex(_)) {
            return None;
        }
        let is_in_time =
            |image: &Image| image.ended_ns.is_some_and(|it| self.exit_window().contains(&it));
        let mut ended = self.candidates();
        ended.retain(|&(id, image, _)| id != self.sleep.sleeper.image && is_in_time(image));
        let &(id, image, end) = ended.iter().max_by_key(|(_, image, _)| image.ended_ns)?;
        let is_guess = ended.iter().any(|it| it.0 != id) || self.sleep.are_ends_assumed;
        let object = end.map(|end| end.object.clone());
        Some(Cause {
            object,
            ..Cause::thread(Member { image: id, thread: image.last_thread }, is_guess)
        })
    }

    /// Where a call can have gone unreported: of the threads that ran just then, one that then stopped.
    fn likeliest_runner(&self) -> Option<Cause> {
        let (sleep, window) = (self.sleep, self.window());
        let is_unsure =
            sleep.are_ends_assumed || sleep.ends.as_ref().is_some_and(|it| it.is_pending);
        let may_be_unreported = |image, end: Option<&End>| match end.map(|end| end.object.kind) {
            Some(ObjectKind::Socket | ObjectKind::Events) => {
                is_unsure || !self.roster.is_wrapped(image)
            }
            _ => !matches!(sleep.awaited, Awaited::Child(_)),
        };
        let candidates = self.candidates();
        let runners =
            candidates.iter().filter(|it| !self.ending.is_cut && may_be_unreported(it.0, it.2));
        let runners = Vec::from_iter(runners.flat_map(|&(id, image, end)| {
            let window = &window;
            image.runs.iter().filter_map(move |(&thread, runs)| {
                let run = runs.get(runs.partition_point(|run| run.end() < window.start()))?;
                let rank = (*run.end() > window.end() + ROUND_NS, *run.start(), thread);
                let member = Member { image: id, thread };
                (run.start() <= window.end() && member != sleep.sleeper)
                    .then_some((rank, member, end))
            })
        }));
        let &(_, member, end) = runners.iter().min_by_key(|(rank, ..)| *rank)?;
        // It is certain if nobody else can have written to that one pipe, or let go of that file.
        let is_certain =
            self.ends().count() == 1 && !is_unsure && runners.iter().all(|it| it.1 == member);
        Some(Cause {
            object: end.map(|end| end.object.clone()),
            ..Cause::thread(member, !is_certain)
        })
    }

    /// Nobody in the tree has ended the sleep, so it was this, if only one end leads out of the tree.
    fn only_outside_end(&self) -> Option<Object> {
        let mut outside = self.ends().filter(|end| end.images.is_empty() && !self.ending.is_cut);
        outside
            .next()
            .filter(|_| outside.next().is_none() && !self.is_for_lock())
            .map(|end| end.object.clone())
    }
}
