//! A thread's elapsed time, with each wait continued by the stack of whoever ended it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::graph::Graph;
use super::lock_waits::LockWaits;
use super::spans::spans;
use super::steps::{Step, steps};
use super::task_lives::TaskLives;
use super::task_waits::Awaited;
use super::timelines::Timelines;
use super::tracer::{Link, LinkId, Tracer};
use crate::filter::{Filter, NoMatch};
use crate::frames::Frames;

use crate::model::{
    Function, Interner, Location, LocationId, Marker, Place, Profile, Sample, Stack, StackId,
    Table, ThreadId,
};

/// Why a profile has no critical path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoPath {
    /// It is of CPU time, or of memory.
    #[error(
        "--critical-path needs wall time; record with --mode wall, and choose no other measure"
    )]
    NotWall,
    /// It was imported from a format that has none.
    #[error(
        "--critical-path needs the time of each sample, which this profile lacks; record with --mode wall"
    )]
    NoTimes,
}

/// Some of the path's time, before the stacks of those that waited for it are put above it.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// What a thread was doing.
    pub sample: Sample,
    /// The innermost wait that this explains.
    pub link: Option<LinkId>,
    /// Whether the thread was in a wait that leads no further.
    pub is_last_wait: bool,
}

/// The path, by who waited for whom.
#[derive(Default)]
pub struct CriticalPath {
    /// The places where one thread waited for another. Each comes after its parent.
    pub links: Table<LinkId, Link>,
    /// Those of each chosen thread or request in the order of time.
    pub pieces: Vec<Piece>,
    /// Whether the recording says who ended any wait. Those of earlier versions and of scopes do not.
    pub has_wakers: bool,
}

impl CriticalPath {
    /// Replaces a profile's samples with those of a critical path, and hides frames.
    ///
    /// It goes through tasks, so a profile that has any is then by task.
    ///
    /// The filter's processes, threads, labels and range choose whose path it is. Its functions and
    /// states then choose among the path's samples.
    pub fn apply(
        profile: &mut Profile,
        filter: &Filter,
        frames: Frames,
    ) -> Result<(Self, Option<NoMatch>), NoPath> {
        if !profile.is_wall() {
            return Err(NoPath::NotWall);
        } else if !profile.is_empty() && !profile.samples().any(|sample| profile.has_time(&sample))
        {
            return Err(NoPath::NoTimes);
        }
        if !profile.tasks.is_empty() {
            crate::tasks::show(profile);
        }
        let (functions, states) = (filter.functions.clone(), filter.states.clone());
        let subject = Filter { functions: Vec::new(), states: Vec::new(), ..filter.clone() };
        let no_subject = subject.apply(profile, frames);
        let mut path = Self::of(profile, &subject);
        let samples = path.joined_samples(profile);
        profile.replace_samples(samples.clone());
        let no_match =
            Filter { functions, states, ..Filter::default() }.apply(profile, Frames::All);
        let mut kept = profile.samples().peekable();
        let mut all = samples.iter();
        path.pieces.retain(|_| all.next().is_some_and(|sample| kept.next_if_eq(sample).is_some()));
        Ok((path, no_subject.or(no_match)))
    }

    /// The path of the threads that a filter has chosen. That must have been applied to the profile,
    /// whose samples stay as they are.
    fn of(profile: &mut Profile, filter: &Filter) -> Self {
        let unobserved = add_marker(
            profile,
            Place::Marker(Marker::Unobserved),
            Marker::Unobserved.name().into(),
        );
        let unobserved = profile.stacks.push(Stack { caller: None, location: unobserved });
        profile.sums.by_stack.extend_to(unobserved);

        let graph = Graph::of(profile, &LockWaits::of(profile), TaskLives::of(profile));
        let mut tracer = Tracer::new(&graph);
        let spans = spans(profile, filter, &graph).into_iter();
        let traces = Vec::from_iter(
            spans.map(|span| (tracer.trace(span.thread, span.time_ns, |_| true), span.labels)),
        );
        let timelines =
            Timelines::of(profile, &graph, traces.iter().flat_map(|(segments, _)| segments));
        let mut pieces = Vec::new();
        for (segments, labels) in &traces {
            for segment in segments.iter().rev() {
                timelines.fill(profile, segment, |found, time_ns| {
                    let mut base = found.unwrap_or(Sample::awake(segment.thread, unobserved));
                    if let Some(task) = graph.tasks.task_of(base.thread) {
                        // Only a thread's sleep is in a system call.
                        let is_suspended = profile.states[base.state].system_call().is_none()
                            && !base.is_running();
                        let thread = graph.tasks.thread_of(base.thread);
                        base = Sample { thread, task: Some(task), is_suspended, ..base };
                    }
                    let (value, labels) =
                        (time_ns.end - time_ns.start, labels.unwrap_or(base.labels));
                    let sample = Sample { time_ns: time_ns.end, value, labels, ..base };
                    pieces.push(Piece {
                        sample,
                        link: segment.link,
                        is_last_wait: segment.wait.is_some(),
                    });
                });
            }
        }
        let mut links = tracer.into_links();
        for Link { waiter, state, stack, .. } in links.values_mut() {
            let shown = |stack| {
                profile
                    .with_frames_hidden(Sample { state: *state, ..Sample::awake(*waiter, stack) })
                    .stack
            };
            *stack = stack.map(shown);
        }
        Self {
            links,
            pieces,
            has_wakers: graph.edges.values().flatten().any(|edge| edge.wait.waker.is_some()),
        }
    }

    /// Its course from thread to thread.
    pub fn stretches(&self) -> Vec<Stretch> {
        joined(
            self.pieces
                .iter()
                .map(|Piece { sample, .. }| (sample.thread, sample.start_ns()..sample.time_ns)),
        )
    }

    /// The processes on it.
    pub fn steps(&self, profile: &Profile) -> Vec<Step> {
        steps(profile, self.pieces.iter().map(|piece| piece.sample))
    }

    /// A sample for each piece, whose stack begins with those of the threads that waited for it.
    fn joined_samples(&self, profile: &mut Profile) -> Vec<Sample> {
        let stacks = Interner::from(std::mem::take(&mut profile.stacks));
        let mut joiner =
            Joiner { profile, stacks, joined: FxHashMap::default(), markers: FxHashMap::default() };
        let mut prefixes = Table::<LinkId, Option<StackId>>::default();
        for link in self.links.values() {
            let above = link.parent.and_then(|parent| prefixes[parent]);
            if link.awaited == Awaited::Child {
                prefixes.push(above);
                continue;
            }
            let waiter = link.stack.map(|stack| joiner.join(above, stack)).or(above);
            let remark = if link.is_guess { ", waker guessed" } else { "" };
            let text = format!("[waits for {}{remark}]", link.awaited(joiner.profile));
            prefixes.push(Some(joiner.mark(waiter, text)));
        }
        let samples = Vec::from_iter(self.pieces.iter().map(|piece| {
            let mut stack =
                joiner.join(piece.link.and_then(|link| prefixes[link]), piece.sample.stack);
            if let Some(awaited) = piece.awaited(joiner.profile) {
                stack = joiner.mark(Some(stack), format!("[waits for {awaited}]"));
            }
            Sample { stack, ..piece.sample }
        }));
        joiner.profile.stacks = joiner.stacks.into_table();
        samples
    }
}

/// Some time of a path, and the thread whose time it is.
pub type Stretch = (ThreadId, Range<u64>);

/// The course of a critical path, for a profile whose samples stay as they are. The filter is as for
/// [`CriticalPath::apply`], and must have been applied. It is empty if no wait has a waker.
pub fn path_stretches(profile: &Profile, filter: &Filter) -> Vec<Stretch> {
    if !profile.is_wall() || !profile.waits().any(|wait| wait.waker.is_some()) {
        return Vec::new();
    }
    let graph = Graph::of(profile, &LockWaits::of(profile), TaskLives::of(profile));
    let mut tracer = Tracer::new(&graph);
    let traces = spans(profile, filter, &graph)
        .into_iter()
        .map(|span| tracer.trace(span.thread, span.time_ns, |_| true));
    joined(
        traces
            .flat_map(|segments| segments.into_iter().rev())
            .map(|it| (graph.tasks.thread_of(it.thread), it.time_ns)),
    )
}

fn joined(parts: impl Iterator<Item = Stretch>) -> Vec<Stretch> {
    let mut stretches = Vec::<Stretch>::new();
    for (thread, time_ns) in parts {
        match stretches.last_mut().filter(|last| (last.0, last.1.end) == (thread, time_ns.start)) {
            Some(last) => last.1.end = time_ns.end,
            None => stretches.push((thread, time_ns)),
        }
    }
    stretches
}

impl Link {
    /// What was waited for, such as `a pipe` or `mutex table_lock`.
    pub fn awaited(&self, profile: &Profile) -> String {
        match self.object {
            Some(id) => profile.objects[id].describe(self.is_for_lock),
            None if self.awaited != Awaited::Other => "a task".into(),
            None if self.is_for_lock => "a lock".into(),
            None => "another thread".into(),
        }
    }
}

impl Piece {
    /// For a wait that leads no further, what it was for, such as `a timer` or `peer 10.0.0.5:5432`.
    pub fn awaited(&self, profile: &Profile) -> Option<String> {
        Some(profile.objects[self.sample.object.filter(|_| self.is_last_wait)?].describe(false))
    }
}

fn add_marker(profile: &mut Profile, place: Place, text: String) -> LocationId {
    let function = profile.functions.push(Function::marker(text));
    profile.locations.push(Location::of_function(place, function))
}

/// Puts one stack beneath another.
struct Joiner<'a> {
    profile: &'a mut Profile,
    stacks: Interner<StackId, Stack>,
    joined: FxHashMap<(StackId, StackId), StackId>,
    markers: FxHashMap<String, LocationId>,
}

impl Joiner<'_> {
    fn join(&mut self, above: Option<StackId>, stack: StackId) -> StackId {
        let Some(above) = above else { return stack };
        let callers = std::iter::successors(Some(stack), |&it| self.stacks.table()[it].caller);
        let (mut new, mut caller) = (Vec::new(), above);
        for part in callers {
            match self.joined.get(&(above, part)) {
                Some(&known) => {
                    caller = known;
                    break;
                }
                None => new.push(part),
            }
        }
        for part in new.into_iter().rev() {
            caller = self.stacks.intern(Stack {
                caller: Some(caller),
                location: self.stacks.table()[part].location,
            });
            self.joined.insert((above, part), caller);
        }
        caller
    }

    fn mark(&mut self, caller: Option<StackId>, text: String) -> StackId {
        let location = *self
            .markers
            .entry(text)
            .or_insert_with_key(|it| add_marker(self.profile, Place::Symbolic, it.clone()));
        self.stacks.intern(Stack { caller, location })
    }
}
