//! Polls the tasks of one image.
//!
//! A change is taken to have come midway between the two polls around it. So each poll stands for half of
//! the time on either side, and a state that is briefer than a pause is right on average.

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_runtimes::{Listing, TaskReading, TaskState};
use softstep_spool::TaskFrames;

use super::account::TaskShare;
use super::budget::{Allowance, Budget};
use super::reader::{Draft, Key, Reader, Sighting, Source};
use super::round::{Round, WatchedThread};
use super::task::Task;
use super::witnesses::Witnesses;
use crate::sources::remote::{AddressSpace, Walker};
use crate::time::{MILLISECOND, Origin, SECOND, cost_ns};

/// Once there are more tasks than this, one that has not changed for `COLD_NS` is *cold*, and is
/// looked at only in sweeps, until its timer is due.
const MANY_TASKS: usize = 64;
const COLD_NS: u64 = 100 * MILLISECOND;
/// A process that has no tasks is asked this often, while it runs.
const EMPTY_PAUSE_NS: u64 = 4 * MILLISECOND;
/// The time of cold tasks is handed over no more often than this for each of them.
const SETTLE_NS_PER_TASK: u64 = MILLISECOND / 2;
/// A poll reads no more new tasks than this. The others are cold from the start, and are read later.
const MAX_NEW: usize = 128;
/// For those first readings. Each is needed only once, so most of it is a burst.
const FOR_BACKLOG: Allowance = Allowance { divisor: 100, burst_ns: 8 * SECOND };
/// So many tasks are checked with one read.
const BATCH: usize = 64;
/// So many blocks of those that the last readings needed are read ahead for the next.
const RECENT_BLOCKS: usize = 192;

/// How closely the tasks of an image are watched.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    Usual,
    /// For the profile of a single request, which has no others to even its errors out.
    Close,
}

impl Interest {
    /// Those of polls and of sweeps.
    fn allowances(self) -> [Allowance; 2] {
        let divisors = if self == Self::Close { [5, 10] } else { [40, 100] };
        divisors.map(|divisor| Allowance { divisor, burst_ns: 100 * MILLISECOND })
    }
}

/// What a poll needs.
pub struct Poll<'a> {
    pub walker: &'a mut Walker,
    pub space: &'a AddressSpace,
    /// The process's id in its own PID namespace.
    pub pid: u32,
    /// By their ids there.
    pub threads: FxHashMap<u32, WatchedThread<'a>>,
    /// The thread for the tasks that belong to none.
    pub carrier: u32,
    pub origin: Origin,
}

/// One runtime's list of tasks.
#[derive(Default)]
struct List {
    cursor: u64,
    witnesses: Witnesses,
    /// Whether it names all tasks each time. One that has ended is then kept until it is left out.
    is_whole: bool,
    /// Whether the next listing is to go past the tasks that have long been known.
    may_have_missed: bool,
}

#[derive(Default)]
pub struct Watcher {
    pub interest: Option<Interest>,
    /// The time that has found its stack.
    pub shares: Vec<TaskShare>,
    lists: FxHashMap<Source, List>,
    warm: FxHashMap<Key, Task>,
    cold: FxHashMap<Key, Task>,
    /// For each task that awaits others, how many those are.
    awaiting: FxHashMap<u64, u32>,
    recent_blocks: Vec<u64>,
    polls: Budget,
    sweeps: Budget,
    /// The cold tasks that have never been read.
    backlog: Vec<Key>,
    first_readings: Budget,
    polled_ns: u64,
    swept_ns: u64,
    settled_ns: u64,
    /// Whether any thread has run since the last poll, and since the last sweep.
    has_run: [bool; 2],
    cpu_ns: Option<u64>,
    /// When the next timer is due, of the warm tasks and of the cold ones.
    next_timer_ns: [Option<u64>; 2],
}

fn middle(from_ns: u64, to_ns: u64) -> u64 {
    from_ns + to_ns.saturating_sub(from_ns) / 2
}

impl Watcher {
    pub fn note_run(&mut self) {
        self.has_run = [true; 2];
    }

    /// For a reading of the process's clock.
    pub fn note_cpu_time(&mut self, cpu_ns: Option<u64>) {
        if std::mem::replace(&mut self.cpu_ns, cpu_ns) != cpu_ns {
            self.note_run();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.warm.is_empty() && self.cold.is_empty()
    }

    /// Whether [`Self::poll`] is due. `may_have_tasks` is about the process's runtimes.
    pub fn is_due(&mut self, now_ns: u64, may_have_tasks: bool) -> bool {
        // Until a thread runs or a timer is due, all is as it was.
        let warm = self.has_run[0] || self.next_timer_ns.iter().flatten().any(|&it| it <= now_ns);
        if !self.has_run[1] || self.cold.is_empty() {
            self.swept_ns = now_ns;
        }
        let is_sweep_due = self.swept_ns != now_ns && self.sweeps.is_due(now_ns);
        if self.interest.is_none() || !may_have_tasks || !(warm || is_sweep_due) {
            self.polled_ns = now_ns;
            return self.is_backlog_due(now_ns);
        }
        let is_idle = self.is_empty() && self.interest == Some(Interest::Usual);
        self.polls.is_due(now_ns) && !(is_idle && now_ns < self.polled_ns + EMPTY_PAUSE_NS)
            || self.is_backlog_due(now_ns)
    }

    fn is_backlog_due(&self, now_ns: u64) -> bool {
        !self.backlog.is_empty() && self.first_readings.is_due(now_ns)
    }

    /// Stops watching, once all time so far has been given out.
    pub fn stop(&mut self, now_ns: u64) {
        self.give_all(true);
        *self =
            Self { shares: std::mem::take(&mut self.shares), polled_ns: now_ns, ..Self::default() };
    }

    /// For an image that has ended at this time. Its tasks have done so at some time since the last poll.
    pub fn end(&mut self, time_ns: u64) {
        self.polled_ns = middle(self.polled_ns, time_ns);
        self.give_all(true);
    }

    /// Hands over the time up to the last poll. Unless `is_urgent`, that of many cold tasks can wait.
    pub fn give_all(&mut self, is_urgent: bool) {
        let Self { warm, cold, shares, polled_ns, swept_ns, .. } = self;
        warm.values_mut().for_each(|task| task.account.give_until(*polled_ns, shares));
        if is_urgent || *swept_ns >= self.settled_ns + cold.len() as u64 * SETTLE_NS_PER_TASK {
            self.settled_ns = if is_urgent { *polled_ns } else { *swept_ns };
            let read = cold.values_mut().filter(|task| task.unread_since_ns.is_none());
            read.for_each(|task| task.give_while_cold(self.settled_ns, shares));
        }
    }

    pub fn poll(
        &mut self,
        now_ns: u64,
        Poll { walker, space, pid, threads, carrier, origin }: Poll,
    ) {
        let Some([for_polls, for_sweeps]) = self.interest.map(Interest::allowances) else {
            return;
        };
        walker.with_runtimes(space, |runtimes, process| {
            let Some(reader) = Reader::new(space, runtimes, process, pid) else { return };
            let (blockers, job_owners) = Default::default();
            let round =
                &mut Round { reader, threads, carrier, origin, now_ns, blockers, job_owners };
            if self.is_backlog_due(now_ns) {
                let cost_ns = cost_ns(|| self.read_backlog(round));
                self.first_readings.charge(cost_ns, now_ns + cost_ns, FOR_BACKLOG);
            }
            if self.polled_ns == now_ns || !self.polls.is_due(now_ns) {
                return;
            }
            if self.swept_ns != now_ns && self.sweeps.is_due(now_ns) {
                let cost_ns = cost_ns(|| self.sweep(round));
                self.sweeps.charge(cost_ns, now_ns + cost_ns, for_sweeps);
            }
            let cost_ns = cost_ns(|| self.poll_warm(round));
            self.polls.charge(cost_ns, now_ns + cost_ns, for_polls);
        });
    }

    /// A task whose timer is due is about to change. What it does next may be over by the next sweep.
    fn warm_due_timers(&mut self, now_ns: u64) {
        let is_due = |timer_ns: Option<u64>| timer_ns.is_some_and(|it| it <= now_ns);
        if is_due(self.next_timer_ns[1]) {
            let due = self.cold.extract_if(|_, task| is_due(task.timer_ns));
            for (key, task) in due {
                self.warm.insert(key, Task { changed_ns: now_ns, woken_ns: task.timer_ns, ..task });
            }
            self.next_timer_ns[1] = self.cold.values().filter_map(|task| task.timer_ns).min();
        }
    }

    fn poll_warm(&mut self, round: &mut Round) {
        let (now_ns, between_ns) = (round.now_ns, middle(self.polled_ns, round.now_ns));
        (self.polled_ns, self.has_run[0]) = (now_ns, false);
        self.warm_due_timers(now_ns);

        let changed = changed_among(&self.warm, self.lists.values(), &mut round.reader);
        let mut stale = round.reader.sources();
        stale.retain(|source| {
            !self.lists.entry(*source).or_default().witnesses.hold(&round.reader.memory)
        });
        if !changed.is_empty() || !stale.is_empty() {
            round.reader.memory.read_ahead(self.recent_blocks.iter().copied());
        }
        let mut readings =
            Vec::from_iter(changed.into_iter().map(|key| (key, round.reader.read(key))));
        // A new task may have taken the place of one that has ended, and left the list as it was.
        for (key, draft) in &readings {
            stale.extend(
                (!stale.contains(&key.0) && self.warm[key].is_gone_in(draft)).then_some(key.0),
            );
        }
        for source in stale {
            let new = self.list(source, between_ns, &round.reader);
            readings.extend(new.into_iter().map(|key| (key, round.reader.read(key))));
        }

        let has_read = !readings.is_empty();
        let mut used = round.reader.memory.used();
        self.take_in(readings, now_ns, &mut round.reader);
        if has_read {
            round.reader.memory.read_ahead(self.recent_blocks.iter().copied());
        }
        self.next_timer_ns[0] =
            round.update(&mut self.warm, &self.awaiting, between_ns, &mut self.shares);
        if has_read || !round.blockers.is_empty() {
            used.extend(round.reader.memory.used());
            used.sort_unstable();
            used.dedup();
            used.truncate(RECENT_BLOCKS);
            self.recent_blocks = used;
        }

        self.warm.retain(|key, task| !task.has_ended() || self.lists[&key.0].is_whole);
        if self.warm.len() + self.cold.len() > MANY_TASKS {
            let is_close = self.interest == Some(Interest::Close);
            let has_labels =
                |it: &Sighting| !TaskFrames::split(&it.frames).1.label_words().is_empty();
            let cooled = self.warm.extract_if(|_, task| {
                now_ns > task.changed_ns + COLD_NS
                    && !(is_close && task.sighting.as_ref().is_some_and(has_labels))
            });
            self.cold.extend(cooled);
            self.next_timer_ns[1] = self.next_timer_ns.into_iter().flatten().min();
        }
    }

    /// Brings the tasks of one runtime up to date, and gives those that are new.
    fn list(&mut self, source: Source, between_ns: u64, reader: &Reader) -> Vec<Key> {
        let list = self.lists.entry(source).or_default();
        let (mut listed, goes_on) = (Vec::new(), std::mem::take(&mut list.may_have_missed));
        let listing;
        (listing, list.witnesses) = reader.list(source, &mut list.cursor, &mut |handle| {
            listed.push((source, handle));
            goes_on || list.is_whole || !self.cold.contains_key(&(source, handle))
        });
        if listing == Some(Listing::Interrupted) {
            (list.witnesses, list.may_have_missed) = (Witnesses::default(), goes_on);
            self.has_run[0] = true;
        }
        list.is_whole |= listing == Some(Listing::Whole);

        if listing == Some(Listing::Whole) {
            let listed = FxHashSet::from_iter(listed.iter().copied());
            let is_gone = |key: &Key, _: &mut Task| key.0 == source && !listed.contains(key);
            for (_, mut task) in self.warm.extract_if(is_gone) {
                task.account.give_until(between_ns, &mut self.shares);
                count_awaiter(&mut self.awaiting, task.reading(), -1);
            }
            for (_, mut task) in self.cold.extract_if(is_gone) {
                task.give_while_cold(between_ns, &mut self.shares);
                count_awaiter(&mut self.awaiting, task.reading(), -1);
            }
        }
        // A list of the newest names only those that live, so one that had ended is another by now.
        let is_whole = list.is_whole;
        listed.retain(|key| match self.warm.get(key).or(self.cold.get(key)) {
            Some(task) => !is_whole && task.has_ended(),
            None => self.warm.insert(*key, Task::default()).is_none(),
        });
        listed.sort_unstable_by_key(|key| key.1.address);
        for key in listed.drain(MAX_NEW.min(listed.len())..) {
            self.warm.remove(&key);
            self.cold.insert(key, Task { unread_since_ns: Some(between_ns), ..Task::default() });
            self.backlog.push(key);
        }
        listed
    }

    /// Reads some of the backlog. Each of those is taken to have been as it is now since it was listed.
    fn read_backlog(&mut self, round: &mut Round) {
        let mut keys = self.backlog.split_off(self.backlog.len().saturating_sub(MAX_NEW));
        keys.retain(|key| self.cold.get(key).is_some_and(|task| task.unread_since_ns.is_some()));
        round.reader.memory.read_ahead(keys.iter().map(|key| key.1.address));
        let drafts = Vec::from_iter(keys.iter().map(|&key| (key, round.reader.read(key))));
        self.take_in(drafts, round.now_ns, &mut round.reader);
        for key in keys {
            let Some(task) = self.cold.get_mut(&key) else { continue };
            let since_ns = task.unread_since_ns.take().unwrap_or(round.now_ns);
            round.update_one(task, &self.awaiting, since_ns, &mut self.shares);
            self.next_timer_ns[1] = self.next_timer_ns[1].into_iter().chain(task.timer_ns).min();
        }
    }

    /// Keeps the readings that a second look confirms. Any other may mix two moments.
    fn take_in(&mut self, drafts: Vec<(Key, Draft)>, now_ns: u64, reader: &mut Reader) {
        let mut drafts = drafts.into_iter();
        while let batch @ [_, ..] = &mut Vec::from_iter(drafts.by_ref().take(BATCH))[..] {
            reader.refresh(batch.iter().flat_map(|(_, draft)| draft.addresses()));
            for (key, draft) in batch {
                let Some(task) = self.warm.get_mut(key).or(self.cold.get_mut(key)) else {
                    continue;
                };
                let is_confirmed = draft.is_confirmed_by(&reader.memory);
                let mut sighting = draft.sighting.take();
                // Nothing tells when a dormant task's loop starts.
                let may_rest = is_confirmed
                    && sighting.as_ref().is_some_and(|it| it.reading.state != TaskState::Dormant);
                task.witnesses = if may_rest {
                    std::mem::take(&mut draft.witnesses)
                } else {
                    Witnesses::default()
                };
                if !is_confirmed {
                    task.changed_ns = now_ns;
                    // One that is on the move has no stack that could be wrong, but may not have ended.
                    let Some(bare) = sighting.as_mut().filter(|it| it.frames.is_empty()) else {
                        continue;
                    };
                    bare.reading.state = TaskState::Running;
                }
                if sighting != task.sighting {
                    count_awaiter(&mut self.awaiting, task.reading(), -1);
                    (task.sighting, task.changed_ns) = (sighting, now_ns);
                    count_awaiter(&mut self.awaiting, task.reading(), 1);
                }
            }
        }
    }

    /// Looks at the cold tasks.
    fn sweep(&mut self, round: &mut Round) {
        let (before_ns, now_ns) =
            (std::mem::replace(&mut self.swept_ns, round.now_ns), round.now_ns);
        self.has_run[1] = false;
        let mut changed = changed_among(&self.cold, [].into_iter(), &mut round.reader);
        // That takes long enough for more timers to come due, whose changes must not be dated back.
        self.warm_due_timers(round.origin.elapsed_ns());
        changed.retain(|key| self.cold.contains_key(key));
        let readings = Vec::from_iter(changed.into_iter().map(|key| (key, round.reader.read(key))));
        for (key, _) in readings.iter().filter(|(key, draft)| self.cold[key].is_gone_in(draft)) {
            let list = self.lists.entry(key.0).or_default();
            (list.witnesses, list.may_have_missed) = (Witnesses::default(), true);
        }
        self.take_in(readings, now_ns, &mut round.reader);
        let between_ns = middle(before_ns, now_ns);
        self.next_timer_ns[1] =
            round.update(&mut self.cold, &self.awaiting, between_ns, &mut self.shares);

        // A task stays for one sweep after a change, so that this sweep stands for as much time as any.
        let leaving = self.cold.extract_if(|key, task| {
            let (has_changed, list) =
                (task.changed_ns == now_ns, self.lists.entry(key.0).or_default());

            std::mem::replace(&mut task.is_stirring, has_changed) && has_changed
                || task.has_ended() && !list.is_whole
        });
        self.warm.extend(leaving);
        self.has_run[0] = true;
    }
}

fn count_awaiter(awaiting: &mut FxHashMap<u64, u32>, reading: Option<&TaskReading>, change: i32) {
    let Some(awaiter) = reading.and_then(|reading| reading.awaiter) else { return };
    match awaiting.get(&awaiter).unwrap_or(&0).saturating_add_signed(change) {
        0 => awaiting.remove(&awaiter),
        count => awaiting.insert(awaiter, count),
    };
}

/// The tasks whose witnesses no longer hold. The reader is left with the words of these lists.
fn changed_among<'a>(
    tasks: &FxHashMap<Key, Task>,
    lists: impl Iterator<Item = &'a List>,
    reader: &mut Reader,
) -> Vec<Key> {
    // Neighbours in memory share what is read for them.
    let mut tasks = Vec::from_iter(tasks.iter().filter(|it| it.1.unread_since_ns.is_none()));
    tasks.sort_unstable_by_key(|(key, _)| key.1.address);
    let of_lists = Vec::from_iter(lists.flat_map(|list| list.witnesses.addresses()));
    let mut changed = Vec::new();
    for batch in tasks.chunks(BATCH) {
        let own = batch.iter().flat_map(|(_, task)| task.witnesses.addresses());
        reader.refresh(own.chain(of_lists.iter().copied()));
        changed
            .extend(batch.iter().filter(|it| !it.1.witnesses.hold(&reader.memory)).map(|it| *it.0));
    }
    changed
}
