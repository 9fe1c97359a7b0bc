//! Each thread's waits in the order of time, and its creator.

use rustc_hash::FxHashMap;

use super::lock_waits::LockWaits;
use super::task_lives::TaskLives;
use super::task_waits::{Awaited, all_waits};
use crate::model::{ObjectKind, Profile, StackId, Table, ThreadId, Wait};

/// An estimate of a sleep's start or end is off by no more than a pause between two polls.
pub const MAX_CORRECTION_NS: u64 = 25_000_000;

/// A wait, and what the tracer needs to know about it.
#[derive(Clone, Copy)]
pub struct Edge {
    pub wait: Wait,
    pub kind: Option<ObjectKind>,
    pub is_for_lock: bool,
    pub awaited: Awaited,
    /// When another thread last gave this one something to do, by this wait or an earlier one.
    pub woken_ns: Option<u64>,
}

impl Edge {
    pub fn length_ns(&self) -> u64 {
        self.wait.end_ns - self.wait.start_ns
    }

    /// Whether its waker has handed the thread a message or a job. A lock's holder has not.
    pub fn is_handover(&self) -> bool {
        self.wait.waker.is_some() && !self.is_for_lock && !self.wait.is_brief
    }
}

/// For one thread at one stack: the end of each wait there, and the length of all until then.
type RunningTotals = Vec<(u64, u64)>;

pub struct Graph {
    /// They do not overlap, and none is empty.
    pub edges: Table<ThreadId, Vec<Edge>>,
    /// When each thread began, and who created it if that is known.
    pub starts: Table<ThreadId, (u64, Option<ThreadId>)>,
    /// They follow the threads in those tables.
    pub tasks: TaskLives,
    totals: FxHashMap<(ThreadId, Option<StackId>), RunningTotals>,
}

impl Graph {
    pub fn of(profile: &Profile, locks: &LockWaits, tasks: TaskLives) -> Self {
        let mut edges: Table<ThreadId, Vec<Edge>> = profile.threads.map(|_| Vec::new());
        let mut starts = profile.threads.map(|thread| {
            let image_ns = profile.images[thread.image].start_ns;
            (thread.names.first().map_or(image_ns, |&(time_ns, _)| time_ns), None)
        });
        for _ in tasks.lives.values() {
            edges.push(Vec::new());
            starts.push((0, None));
        }
        for (wait, awaited) in all_waits(profile, &tasks) {
            if wait.is_start() {
                starts[wait.thread] = (wait.end_ns, wait.waker.map(|waker| waker.thread));
            } else if wait.start_ns < wait.end_ns {
                let kind = wait.object.map(|id| profile.objects[id].kind);
                let is_for_lock =
                    wait.stack.is_some_and(|it| locks.is_lock_wait(wait.state, it, wait.object));
                edges[wait.thread].push(Edge { wait, kind, is_for_lock, awaited, woken_ns: None });
            }
        }
        edges.values_mut().for_each(|list| list.sort_by_key(|edge| edge.wait.end_ns));
        keep_wakers_awake(&mut edges, &starts, profile.threads.len());
        let mut totals = FxHashMap::<_, RunningTotals>::default();
        for list in edges.values_mut() {
            let (mut previous_ns, mut woken_ns) = (0, None);
            list.retain_mut(|edge| {
                edge.wait.start_ns = edge.wait.start_ns.max(previous_ns);
                previous_ns = previous_ns.max(edge.wait.end_ns);
                woken_ns = edge.is_handover().then_some(edge.wait.end_ns).or(woken_ns);
                edge.woken_ns = woken_ns;
                edge.wait.start_ns < edge.wait.end_ns
            });
            for edge in list {
                let sums = totals.entry((edge.wait.thread, edge.wait.stack)).or_default();
                sums.push((
                    edge.wait.end_ns,
                    sums.last().map_or(0, |last| last.1) + edge.length_ns(),
                ));
            }
        }
        Self { edges, starts, tasks, totals }
    }

    /// A thread's last wait that began before a time.
    pub fn last_before(&self, thread: ThreadId, time_ns: u64) -> Option<&Edge> {
        let edges = &self.edges[thread];
        edges[..edges.partition_point(|edge| edge.wait.start_ns < time_ns)].last()
    }

    /// How long the thread of a wait had waited at the same stack, from a time until that wait.
    pub fn alike_ns(&self, wait: &Wait, from_ns: u64) -> u64 {
        let Some(sums) = self.totals.get(&(wait.thread, wait.stack)) else { return 0 };
        let until = |time_ns| {
            sums[..sums.partition_point(|it| it.0 <= time_ns)].last().map_or(0, |it| it.1)
        };
        let whole_ns = until(wait.start_ns).saturating_sub(until(from_ns));
        whole_ns.min(wait.start_ns.saturating_sub(from_ns))
    }
}

/// A thread that woke or created another was awake then, whatever the estimate of its own sleep says.
fn keep_wakers_awake(
    edges: &mut Table<ThreadId, Vec<Edge>>,
    starts: &Table<ThreadId, (u64, Option<ThreadId>)>,
    thread_count: usize,
) {
    let handovers =
        edges.values().flatten().filter(|it| it.is_handover() && it.awaited == Awaited::Other);
    let wakes = handovers.filter_map(|edge| {
        Some((edge.wait.waker.filter(|it| !it.is_guess)?.thread, edge.wait.end_ns))
    });
    let of_threads = starts.values().take(thread_count);
    let creations = of_threads.filter_map(|&(time_ns, creator)| Some((creator?, time_ns)));
    for (waker, time_ns) in Vec::from_iter(wakes.chain(creations)) {
        let place = edges[waker].partition_point(|edge| edge.wait.end_ns <= time_ns);
        let Some(edge) = edges[waker].get_mut(place).filter(|it| !it.wait.is_brief) else {
            continue;
        };
        let has_exact_end = edge.is_handover() && edge.wait.waker.is_some_and(|it| !it.is_guess);
        let wait = &mut edge.wait;
        match (time_ns.checked_sub(wait.start_ns), wait.end_ns.saturating_sub(time_ns)) {
            (Some(since_ns @ ..MAX_CORRECTION_NS), until_ns)
                if since_ns < until_ns || has_exact_end =>
            {
                wait.start_ns = time_ns
            }
            (Some(_), ..MAX_CORRECTION_NS) => wait.end_ns = time_ns,
            _ => {}
        }
    }
}
