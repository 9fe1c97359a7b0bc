//! Walks backwards through time, and at the end of each wait moves to the thread that ended it.
//!
//! The walk stays with that thread at least until the start of the wait. Whether it stays longer is
//! the one judgement here: see [`Tracer::is_cause_since`].

use std::ops::Range;

use super::graph::{Edge, Graph, MAX_CORRECTION_NS};
use super::task_waits::Awaited;
use crate::model::{
    Interner, ObjectId, ObjectKind, StackId, StateId, Table, TaskId, ThreadId, Wait,
};
use crate::table::id;

/// A path shows no more waits than this, one inside the other.
const MAX_DEPTH: usize = 24;
/// A wait accounts for its waker's earlier work if the waiter has meanwhile done no more than this
/// many times the wait's length of other things.
const OVERLAP_RATIO: u64 = 10;

id! {
    /// Names a [`Link`].
    LinkId
}

/// A place where one thread waited for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// The wait for the waiter itself, unless that is the chosen thread.
    pub parent: Option<LinkId>,
    /// The thread that waited.
    pub waiter: ThreadId,
    /// The task of that thread's that waited, if it was one.
    pub task: Option<TaskId>,
    /// How it waited.
    pub state: StateId,
    /// Where it waited.
    pub stack: Option<StackId>,
    /// What it waited for.
    pub object: Option<ObjectId>,
    /// Whether that is a lock.
    pub is_for_lock: bool,
    /// Whether that is a task.
    pub awaited: Awaited,
    /// Whether the waker is only the likeliest of several.
    pub is_guess: bool,
}

/// A stretch of time that was one thread's.
#[derive(Clone)]
pub struct Segment {
    pub thread: ThreadId,
    pub time_ns: Range<u64>,
    /// The innermost wait that it explains.
    pub link: Option<LinkId>,
    /// The thread's own wait, if it was in one that leads no further.
    pub wait: Option<Wait>,
}

/// A wait that the walk has gone through, and whose thread it has not come back to.
struct Open<'a> {
    edge: &'a Edge,
    /// The walk returns to the waiter at this time.
    floor_ns: u64,
    /// The wait that names the link. Before `edge` began, the waiter may have waited for the same thread in another way.
    shown: &'a Edge,
    link: Option<LinkId>,
    depth: usize,
}

/// What the walk does next.
enum Move<'a> {
    Enter(&'a Edge, ThreadId),
    /// To the waiter of the open wait with this index.
    Return(usize),
    Switch(ThreadId),
    /// The thread's time from then on is its own.
    Spend(u64, Option<Wait>),
}

pub struct Tracer<'a> {
    graph: &'a Graph,
    links: Interner<LinkId, Link>,
    open: Vec<Open<'a>>,
}

impl<'a> Tracer<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, links: Interner::default(), open: Vec::new() }
    }

    pub fn into_links(self) -> Table<LinkId, Link> {
        self.links.into_table()
    }

    /// The segments that make up this time of a thread, latest first. The walk goes through the
    /// waits that it `follows`.
    pub fn trace(
        &mut self,
        mut thread: ThreadId,
        time_ns: Range<u64>,
        follows: impl Fn(&Edge) -> bool,
    ) -> Vec<Segment> {
        let (mut segments, mut now_ns, mut idle_moves) = (Vec::<Segment>::new(), time_ns.end, 0);
        self.open.clear();
        while now_ns > time_ns.start {
            idle_moves += 1;
            // Only a damaged file has threads that have created each other.
            let is_stuck = idle_moves > 4 * self.graph.edges.len();
            let next = if is_stuck {
                Move::Spend(0, None)
            } else {
                self.next_move(thread, now_ns, &follows)
            };

            let woken_ns = self.graph.last_before(thread, now_ns).and_then(|edge| edge.woken_ns);
            let job_ns = woken_ns.unwrap_or(self.graph.starts[thread].0).min(match next {
                Move::Spend(start_ns, _) => start_ns,
                _ => now_ns,
            });
            self.raise_floors(job_ns.max(time_ns.start));
            let floor_ns = self.open.iter().map(|open| open.floor_ns).fold(time_ns.start, u64::max);
            let next = self
                .open
                .iter()
                .position(|open| open.floor_ns >= now_ns)
                .map_or(next, Move::Return);
            match next {
                Move::Enter(edge, waker) => {
                    self.enter(edge);
                    thread = waker;
                }
                Move::Return(index) => {
                    thread = self.open[index].edge.wait.thread;
                    self.open.truncate(index);
                }
                Move::Switch(creator) => thread = creator,
                Move::Spend(start_ns, wait) => {
                    let start_ns = start_ns.max(floor_ns).max(self.name_links(now_ns));
                    let link = self.open.last().and_then(|open| open.link);
                    match segments
                        .last_mut()
                        .filter(|it| (it.thread, it.link, it.wait) == (thread, link, wait))
                    {
                        Some(later) => later.time_ns.start = start_ns,
                        None => {
                            segments.push(Segment { thread, time_ns: start_ns..now_ns, link, wait })
                        }
                    }
                    (now_ns, idle_moves) = (start_ns, 0);
                }
            }
        }
        segments
    }

    fn position_of(&self, waiter: ThreadId) -> Option<usize> {
        self.open.iter().position(|open| open.edge.wait.thread == waiter)
    }

    fn next_move(
        &self,
        thread: ThreadId,
        now_ns: u64,
        follows: impl Fn(&Edge) -> bool,
    ) -> Move<'a> {
        let (born_ns, creator) = self.graph.starts[thread];
        let Some(edge) = self.graph.last_before(thread, now_ns).filter(|_| now_ns > born_ns) else {
            return match (creator, self.open.len().checked_sub(1)) {
                _ if now_ns > born_ns => Move::Spend(born_ns, None),
                (Some(creator), _) => {
                    self.position_of(creator).map_or(Move::Switch(creator), Move::Return)
                }
                (None, Some(last)) => Move::Return(last),
                (None, None) => Move::Spend(0, None),
            };
        };
        let Wait { start_ns, end_ns, waker, .. } = edge.wait;
        if end_ns < now_ns {
            return Move::Spend(end_ns, None);
        }
        let is_there = |&waker: &ThreadId| {
            waker != thread && follows(edge) && self.graph.starts[waker].0 < now_ns
        };
        let Some(waker) = waker.map(|waker| waker.thread).filter(is_there) else {
            return Move::Spend(start_ns, Some(edge.wait));
        };
        match self.position_of(waker).map(|index| (index, self.open[index].edge)) {
            None => Move::Enter(edge, waker),
            Some((index, outer)) if outer.wait.start_ns >= now_ns => Move::Return(index),
            // Each waits for the other. If that lasts, it is a deadlock. Otherwise the times of one
            // wait are only estimates, and the thread that is waited for was awake.
            Some((_, outer)) => {
                let since_ns = start_ns.max(outer.wait.start_ns);
                Move::Spend(since_ns, (now_ns - since_ns > MAX_CORRECTION_NS).then_some(edge.wait))
            }
        }
    }

    fn enter(&mut self, edge: &'a Edge) {
        // What a lock's holder did before the wait began has held nobody up.
        // Nor is anything known to have, of a task.
        let is_of_task =
            edge.wait.waker.is_some_and(|it| self.graph.tasks.task_of(it.thread).is_some());
        let floor_ns = if edge.is_handover() && !is_of_task { 0 } else { edge.wait.start_ns };
        self.open.push(Open { edge, floor_ns, shown: edge, link: None, depth: 0 });
        self.name_link(self.open.len() - 1);
    }

    /// Has each open wait shown as the one that its waiter was in just before this time, if the same
    /// thread ended both. Gives the earliest time for which that holds.
    fn name_links(&mut self, now_ns: u64) -> u64 {
        let (mut since_ns, mut has_changed) = (0, false);
        let waker = |edge: &Edge| edge.wait.waker.map(|waker| waker.thread);
        for index in 0..self.open.len() {
            let Open { edge, shown, .. } = self.open[index];
            let mut wanted = if shown.is_handover() { shown } else { edge };
            match self.graph.last_before(edge.wait.thread, now_ns) {
                Some(then) if then.wait.end_ns < now_ns => {
                    since_ns = since_ns.max(then.wait.end_ns)
                }
                Some(then) => {
                    since_ns = since_ns.max(then.wait.start_ns);
                    wanted = if waker(then) == waker(edge) { then } else { wanted };
                }
                None => {}
            }
            has_changed |= !std::ptr::eq(wanted, shown);
            if has_changed {
                self.open[index].shown = wanted;
                self.name_link(index);
            }
        }
        since_ns
    }

    fn name_link(&mut self, index: usize) {
        let (outer, shown) = (self.open[..index].last(), self.open[index].shown);
        let (parent, depth) = outer.map_or((None, 0), |open| (open.link, open.depth));
        // A lock's holder was often in the same queue just before, which explains nothing new.
        let is_new =
            depth < MAX_DEPTH && !outer.is_some_and(|open| is_same_lock(open.shown, shown));
        let Wait { thread: waiter, state, stack, object, waker, .. } = shown.wait;
        let is_guess = waker.is_some_and(|waker| waker.is_guess);
        let link = Link {
            parent,
            waiter: self.graph.tasks.thread_of(waiter),
            task: self.graph.tasks.task_of(waiter),
            state,
            stack,
            object,
            is_for_lock: shown.is_for_lock,
            awaited: shown.awaited,
            is_guess,
        };
        self.open[index].link = if is_new { Some(self.links.intern(link)) } else { parent };
        self.open[index].depth = depth + usize::from(is_new);
    }

    /// Ends at its own start each open wait that does not account for all of the present job, which began at this time.
    fn raise_floors(&mut self, mut job_ns: u64) {
        for index in (0..self.open.len()).rev() {
            let Open { edge, floor_ns, .. } = self.open[index];
            if floor_ns == 0 && !self.is_cause_since(edge, job_ns) {
                self.open[index].floor_ns = edge.wait.start_ns;
            }
            job_ns = job_ns.max(self.open[index].floor_ns);
        }
    }

    /// Whether a waker's work from this time on has held the waiter up, though the wait began later.
    ///
    /// It has if the waiter was only collecting other results, as `make` does. It has not if the
    /// waiter was busy for far longer than it then waited. The two finishing together is then no
    /// chance: the waiter has told the other to stop, or has sent it a request, in a way that left no
    /// trace. Over a socket that is the rule, and a guess gets no more trust.
    fn is_cause_since(&self, edge: &Edge, job_ns: u64) -> bool {
        let alike_ns = match edge.kind {
            Some(ObjectKind::Thread) => 0,
            _ => self.graph.alike_ns(&edge.wait, job_ns),
        };
        let other_ns = edge.wait.start_ns.saturating_sub(job_ns) - alike_ns;
        let is_doubtful = matches!(edge.kind, Some(ObjectKind::Socket | ObjectKind::Connection))
            || edge.wait.waker.is_some_and(|waker| waker.is_guess);
        match is_doubtful {
            true => other_ns <= edge.length_ns(),
            false => {
                other_ns <= edge.length_ns().saturating_mul(OVERLAP_RATIO).saturating_add(alike_ns)
            }
        }
    }
}

/// A runtime's threads each sleep on a word of their own, so the same stack counts too.
pub fn is_same_lock(one: &Edge, other: &Edge) -> bool {
    let is_alike = one.wait.object == other.wait.object
        || one.wait.stack == other.wait.stack && one.kind == Some(ObjectKind::Futex);
    one.is_for_lock && other.is_for_lock && is_alike
}
