//! The locks that threads waited for, with where they waited and where the holders were.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{Edge, Graph};
use super::lock_waits::{LockName, LockWaits};
use super::task_lives::TaskLives;
use super::timelines::Timelines;
use super::tracer::{Segment, Tracer, is_same_lock};
use crate::analysis::sums::sum_by;
use crate::model::{ObjectKind, Profile, Sample, StackId, State, ThreadId};

/// In a shorter wait the lock may have had many holders, between any two ticks.
const LONG_WAIT_NS: u64 = 4_000_000;

/// One lock, or all the locks of one class or that one line takes.
pub struct ContendedLock {
    /// What kind of lock it is.
    pub kind: ObjectKind,
    /// Which lock it is.
    pub name: LockName,
    /// The time that threads were asleep for it, or waited for a CPU after that.
    pub lost_ns: u64,
    /// The threads that waited.
    pub threads: Vec<ThreadId>,
    /// That time by where they waited, heaviest first.
    pub waiters: Vec<(StackId, u64)>,
    /// The same time by where the holder was meanwhile, or `None` where that is not known.
    pub holders: Vec<(Option<StackId>, u64)>,
    /// The part of it for which the holder is a guess.
    pub guessed_ns: u64,
}

/// What is gathered about one lock.
#[derive(Default)]
struct Gathered {
    kind: Option<ObjectKind>,
    waiters: FxHashMap<StackId, u64>,
    /// When each thread first and last waited.
    extents: FxHashMap<ThreadId, Range<u64>>,
    /// For the long waits: who held it, and when.
    segments: Vec<Segment>,
    /// For the short ones: their time, and where it was released at their ends.
    short_ns: u64,
    releases: Vec<(StackId, u64)>,
    /// The ticks of threads that held it.
    ticks: FxHashMap<StackId, u64>,
    /// Each such thread's first. From then on, all of its ticks say whether it holds the lock.
    first_ticks: FxHashMap<ThreadId, u64>,
    unknown_ns: u64,
    guessed_ns: u64,
}

/// The most costly first. The filters choose among the waiters, and not among the holders.
pub fn contended_locks(profile: &Profile) -> Vec<ContendedLock> {
    let lock_waits = LockWaits::of(profile);
    let (mut locks, mut names) = (Vec::<(LockName, Gathered)>::new(), FxHashMap::default());
    let mut places = FxHashMap::default();
    for sample in profile.samples() {
        let place =
            *places.entry((sample.state, sample.stack, sample.object)).or_insert_with(|| {
                let (kind, name) = lock_waits.lock_of(&sample)?;
                let place = *names.entry(name.clone()).or_insert(locks.len());
                locks.extend((place == locks.len()).then(|| (name, Gathered::default())));
                // A mutex that is between two holders can pass for any lock.
                let known = &mut locks[place].1.kind;
                *known = known.filter(|&it| it != ObjectKind::Lock).or(Some(kind));
                Some(place)
            });
        if let Some((_, lock)) = place.map(|place| &mut locks[place]) {
            *lock.waiters.entry(sample.stack).or_default() += sample.value;
            let extent =
                lock.extents.entry(sample.thread).or_insert(sample.start_ns()..sample.time_ns);
            *extent = extent.start.min(sample.start_ns())..extent.end.max(sample.time_ns);
        }
    }

    let graph = Graph::of(profile, &lock_waits, TaskLives::default());
    let mut tracer = Tracer::new(&graph);
    for edge in graph.edges.values().flatten().filter(|edge| edge.is_for_lock) {
        let sample =
            edge.wait.stack.map(|stack| profile.with_frames_hidden(edge.wait.to_sample(stack)));
        if let Some(&Some(place)) =
            sample.and_then(|it| places.get(&(it.state, it.stack, it.object)))
        {
            locks[place].1.add_wait(profile, edge, &mut tracer);
        }
    }
    let held = FxHashSet::from_iter(places.keys().filter_map(|&(.., object)| object));
    let ticks = profile
        .unfiltered_samples()
        .filter(|it| it.is_running() && it.object.is_some_and(|id| held.contains(&id)));
    for tick in ticks {
        if let Some(&place) = names.get(&lock_waits.identify(&tick).1) {
            let lock = &mut locks[place].1;
            *lock.ticks.entry(tick.stack).or_default() += tick.value;
            let first_ns = lock.first_ticks.entry(tick.thread).or_insert(tick.time_ns);
            *first_ns = tick.time_ns.min(*first_ns);
        }
    }

    let timelines =
        Timelines::of(profile, &graph, locks.iter().flat_map(|(_, lock)| &lock.segments));
    let mut locks = Vec::from_iter(
        locks.into_iter().map(|(name, lock)| lock.finish(name, profile, &timelines)),
    );
    locks.sort_by_key(|lock| Reverse(lock.lost_ns));
    locks
}

impl Gathered {
    fn add_wait(&mut self, profile: &Profile, edge: &Edge, tracer: &mut Tracer) {
        let wait = edge.wait;
        let Some(extent) = self.extents.get(&wait.thread) else { return };
        let time_ns = wait.start_ns.max(extent.start)..wait.end_ns.min(extent.end);
        let Some(length_ns @ 1..) = time_ns.end.checked_sub(time_ns.start) else { return };
        self.guessed_ns +=
            if wait.waker.is_some_and(|waker| waker.is_guess) { length_ns } else { 0 };
        match wait.waker {
            waker if wait.is_brief || edge.length_ns() < LONG_WAIT_NS => {
                self.short_ns += length_ns;
                let release = waker.and_then(|it| Some(Sample::awake(it.thread, it.stack?)));
                self.releases
                    .extend(release.map(|it| (profile.with_frames_hidden(it).stack, length_ns)));
            }
            _ => {
                for segment in tracer.trace(wait.thread, time_ns, |other| is_same_lock(edge, other))
                {
                    let is_waiter = segment.thread == wait.thread
                        || segment
                            .wait
                            .is_some_and(|it| it.object == wait.object && it.stack == wait.stack);
                    match is_waiter {
                        true => self.unknown_ns += segment.time_ns.end - segment.time_ns.start,
                        false => self.segments.push(segment),
                    }
                }
            }
        }
    }

    /// Whether the thread that ended a long wait is known not to have held the lock yet, at this sample.
    fn is_without_lock(&self, profile: &Profile, sample: &Sample) -> bool {
        let is_awake = matches!(profile.states[sample.state], State::Running | State::Queued);
        let would_tell = is_awake
            && self.first_ticks.get(&sample.thread).is_some_and(|&it| it <= sample.time_ns);
        would_tell
            && (!self.ticks.contains_key(&sample.stack)
                || sample.is_running() && sample.object.is_none())
    }

    fn finish(self, name: LockName, profile: &Profile, timelines: &Timelines) -> ContendedLock {
        let (mut holders, mut short_ns) =
            (FxHashMap::from_iter([(None, self.unknown_ns)]), self.short_ns);
        for segment in &self.segments {
            timelines.fill(profile, segment, |sample, time_ns| {
                let sum_ns = match sample {
                    Some(it) if self.is_without_lock(profile, &it) => &mut short_ns,
                    _ => holders.entry(sample.map(|it| it.stack)).or_default(),
                };
                *sum_ns += time_ns.end - time_ns.start;
            });
        }
        let short = if self.ticks.is_empty() { self.releases } else { Vec::from_iter(self.ticks) };
        let short = short.into_iter().map(|(stack, ns)| (Some(stack), ns));
        let holders = sum_by(holders.into_iter().chain(scaled(short.collect(), short_ns)));
        let (lost_ns, traced_ns) =
            (self.waiters.values().sum(), holders.iter().map(|it| it.1).sum::<u64>());
        let mut waiters = Vec::from_iter(self.waiters);
        waiters.sort_by_key(|&(stack, ns)| (Reverse(ns), stack));
        let mut threads = Vec::from_iter(self.extents.into_keys());
        threads.sort();
        ContendedLock {
            kind: self.kind.unwrap_or(ObjectKind::Lock),
            name,
            lost_ns,
            threads,
            waiters,
            holders: scaled(holders, lost_ns),
            guessed_ns: share(self.guessed_ns, traced_ns, lost_ns),
        }
    }
}

fn share(part: u64, whole: u64, of: u64) -> u64 {
    (u128::from(part) * u128::from(of)).checked_div(whole.into()).unwrap_or(0) as u64
}

/// The same shares of another total. With no parts, all of that is unknown.
fn scaled(mut parts: Vec<(Option<StackId>, u64)>, total_ns: u64) -> Vec<(Option<StackId>, u64)> {
    let whole_ns: u64 = parts.iter().map(|part| part.1).sum();
    if whole_ns == 0 {
        return vec![(None, total_ns)];
    }
    parts.iter_mut().for_each(|(_, ns)| *ns = share(*ns, whole_ns, total_ns));
    parts.retain(|&(_, ns)| ns > 0);
    parts
}
