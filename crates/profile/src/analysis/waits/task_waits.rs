//! The waits of tasks, and the tasks among those who end waits.
//!
//! Only who awaits a task is recorded. Any other waker is the task whose turn on its thread was nearest
//! to the end of the wait.

use rustc_hash::FxHashMap;

use super::task_lives::{Life, SLACK_NS, TaskLives};
use crate::conventions::Patterns;
use crate::model::*;

/// Two times that polls have found are taken for the same if they are this near.
const NEAR_NS: u64 = 10_000_000;
/// So many of a suspended task's innermost frames say what it waits for.
const TELLING_FRAMES: usize = 6;
const SLEEPS: Patterns = Patterns(&["sleep", "*.sleep", "*#sleep", "*kernel_sleep", "*.parkNanos"]);
/// The functions and the files in which a task waits for another that it does not await.
const HANDOVERS: Patterns = Patterns(&[
    "*/asyncio/locks.py",
    "*/asyncio/queues.py",
    "*Thread.join",
    "*FutureTask.get",
    "*Queue.take",
]);

/// Whom a wait is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Awaited {
    /// A thread, or something that a thread or a task has done.
    Other,
    /// A task, with the lock or the queue between the two unknown.
    Task,
    /// A task whose stack begins with the waiter's.
    Child,
}

/// The waits of all threads and tasks, with whom each is for.
pub fn all_waits(profile: &Profile, tasks: &TaskLives) -> Vec<(Wait, Awaited)> {
    let mut of_threads = Vec::from_iter(profile.waits());
    let mut all = Vec::new();
    if !tasks.lives.is_empty() {
        of_threads.sort_by_key(|wait| (wait.thread, wait.end_ns));
        let turns = Turns::of(tasks);
        let finder = Finder::new(profile, &turns, &of_threads);
        tasks.iter().for_each(|(task, life)| finder.add_waits(task, life, &mut all));

        for wait in of_threads.iter_mut().chain(all.iter_mut().map(|it| &mut it.0)) {
            // A task that begins has the thread's time before it.
            if !(wait.is_start() && tasks.task_of(wait.thread).is_some()) {
                wait.waker =
                    wait.waker.map(|waker| turns.task_for(wait, waker, SLACK_NS).unwrap_or(waker));
            }
        }
    }
    all.extend(of_threads.into_iter().map(|wait| (wait, Awaited::Other)));
    all
}

/// For each thread, the times at which a task is known to have been on it, in order.
struct Turns<'a> {
    of_threads: FxHashMap<ThreadId, Vec<Turn>>,
    tasks: &'a TaskLives,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    time_ns: u64,
    task: ThreadId,
    /// When that task began.
    born_ns: u64,
}

impl<'a> Turns<'a> {
    fn of(tasks: &'a TaskLives) -> Self {
        let mut all = FxHashMap::<_, Vec<_>>::default();
        for (task, Life { samples, time_ns, .. }) in tasks.iter() {
            for sample in samples {
                let turn = Turn {
                    time_ns: sample.time_ns,
                    task: tasks.id_of(task),
                    born_ns: time_ns.start,
                };
                all.entry(sample.thread).or_default().push(turn);
            }
        }
        all.values_mut().for_each(|turns| turns.sort_unstable());
        Self { of_threads: all, tasks }
    }

    /// The task in which a thread has ended a wait. One that is younger than `young_ns` is as likely what the waiter went on to.
    fn task_for(&self, wait: &Wait, waker: Waker, young_ns: u64) -> Option<Waker> {
        const MOST_TRIED: usize = 64;
        const MOST_OTHER_TICKS: usize = 10;
        let turns = self.of_threads.get(&waker.thread)?;
        let at = turns.partition_point(|turn| turn.time_ns < wait.end_ns);
        let near = &turns[at.saturating_sub(MOST_TRIED)..turns.len().min(at + MOST_TRIED)];
        let distance_ns = |turn: &Turn| turn.time_ns.abs_diff(wait.end_ns);
        // A busy machine can hold a thread up for long, so what counts is the other work that it has done.
        let is_near = |turn: &Turn| {
            distance_ns(turn) <= 10 * NEAR_NS
                && self.tasks.other_ticks_between(waker.thread, [turn.time_ns, wait.end_ns])
                    <= MOST_OTHER_TICKS
        };
        let others = near
            .iter()
            .filter(|it| it.task != wait.thread && it.born_ns < wait.end_ns && is_near(it));
        // The task that serves a request begins about when its client begins to wait.
        let misfit_ns = |turn: &Turn| {
            distance_ns(turn)
                + young_ns.saturating_sub(wait.end_ns - turn.born_ns)
                + turn.born_ns.abs_diff(wait.start_ns).min(5 * NEAR_NS) / 2
        };
        let mut misfits = others.map(|turn| (misfit_ns(turn), turn.task));
        let (least_ns, thread) = misfits.clone().min()?;
        let has_rival = misfits.any(|it| it.1 != thread && it.0 <= least_ns + SLACK_NS / 2);
        Some(Waker { thread, is_guess: waker.is_guess || has_rival, ..waker })
    }
}

struct Finder<'a> {
    profile: &'a Profile,
    tasks: &'a TaskLives,
    /// By thread, and then in the order of their ends.
    of_threads: &'a [Wait],
    /// Those that each task awaits, in the order of their ends.
    children: Table<TaskId, Vec<(&'a Life, TaskId)>>,
    turns: &'a Turns<'a>,
}

impl<'a> Finder<'a> {
    fn new(profile: &'a Profile, turns: &'a Turns, of_threads: &'a [Wait]) -> Self {
        let tasks = turns.tasks;
        let mut children: Table<TaskId, Vec<_>> = profile.tasks.map(|_| Vec::new());
        for (task, life) in tasks.iter() {
            profile.tasks[task].awaited_by.inspect(|&awaiter| children[awaiter].push((life, task)));
        }
        children.values_mut().for_each(|own| own.sort_by_key(|(life, _)| life.time_ns.end));
        Self { profile, tasks, of_threads, children, turns }
    }

    fn add_waits(&self, task: TaskId, life: &Life, out: &mut Vec<(Wait, Awaited)>) {
        let awaiter =
            self.profile.tasks[task].awaited_by.filter(|&it| self.tasks.lives[it].is_some());
        let creator = awaiter.map_or(life.thread, |it| self.tasks.id_of(it));
        let start = Wait {
            thread: self.tasks.id_of(task),
            start_ns: life.time_ns.start,
            end_ns: life.time_ns.start,
            state: StateId::running(),
            stack: None,
            object: None,
            is_brief: false,
            waker: Some(Waker { thread: creator, stack: None, is_guess: false }),
        };
        out.push((start, Awaited::Other));

        let mut known_ns = life.time_ns.start;
        for sample in &life.samples {
            let end_ns = sample.time_ns;
            // A turn that is too brief for a tick has no stack of its own.
            let is_near = sample.start_ns().wrapping_sub(known_ns) < NEAR_NS;
            let start_ns = if is_near { known_ns } else { sample.start_ns() };
            known_ns = end_ns;
            let wait = Wait {
                start_ns,
                end_ns,
                state: sample.state,
                stack: Some(sample.stack),
                waker: None,
                ..start
            };
            match self.profile.states[sample.state] {
                State::Running | State::Queued => {}
                State::AwaitsTask => self.add_waits_for_children(task, wait, out),
                _ if sample.is_suspended => out.push(self.with_waker(wait, sample)),
                _ => out.extend(self.sleeps_within(sample).map(|own| {
                    (Wait { thread: start.thread, stack: wait.stack, ..*own }, Awaited::Other)
                })),
            }
        }
    }

    /// Divides a wait among the children, from its end: each part goes to the one that ended last.
    fn add_waits_for_children(&self, task: TaskId, mut wait: Wait, out: &mut Vec<(Wait, Awaited)>) {
        let children = &self.children[task];
        let ended =
            children.partition_point(|it| it.0.time_ns.end <= wait.end_ns.saturating_add(NEAR_NS));
        // After a timeout, one that has not ended is what was waited for.
        let late = children.get(ended).filter(|_| {
            children[..ended]
                .last()
                .is_none_or(|it| it.0.time_ns.end.saturating_add(NEAR_NS) < wait.end_ns)
        });
        for &(life, child) in late.into_iter().chain(children[..ended].iter().rev()) {
            if life.time_ns.end <= wait.start_ns || wait.end_ns <= wait.start_ns {
                break;
            } else if life.time_ns.start.saturating_add(SLACK_NS / 2) < wait.end_ns {
                if life.time_ns.end.saturating_add(NEAR_NS) < wait.end_ns {
                    out.push((Wait { start_ns: life.time_ns.end, ..wait }, Awaited::Task));
                    wait.end_ns = life.time_ns.end;
                }
                let start_ns = life.time_ns.start.max(wait.start_ns);
                let waker =
                    Some(Waker { thread: self.tasks.id_of(child), stack: None, is_guess: false });
                out.push((Wait { start_ns, waker, ..wait }, Awaited::Child));
                wait.end_ns = start_ns;
            }
        }
        out.extend((wait.start_ns < wait.end_ns).then_some((wait, Awaited::Task)));
    }

    /// A thread's waits that end at a time or later.
    fn waits_from(&self, thread: ThreadId, time_ns: u64) -> impl Iterator<Item = &'a Wait> {
        let first =
            self.of_threads.partition_point(|it| (it.thread, it.end_ns) < (thread, time_ns));
        self.of_threads[first..]
            .iter()
            .take_while(move |it| it.thread == thread)
            .filter(|it| !it.is_start())
    }

    /// The waits of a thread that is asleep in a task, whose middle is in this sample's time.
    fn sleeps_within(&self, sample: &Sample) -> impl Iterator<Item = &'a Wait> {
        let (from_ns, until_ns, state) = (sample.start_ns(), sample.time_ns, sample.state);
        let near =
            self.waits_from(sample.thread, from_ns).take_while(move |it| it.start_ns < until_ns);
        near.filter(move |it| {
            it.state == state && (from_ns..until_ns).contains(&it.start_ns.midpoint(it.end_ns))
        })
    }

    fn with_waker(&self, wait: Wait, sample: &Sample) -> (Wait, Awaited) {
        let profile = self.profile;
        let is_in = |patterns: Patterns| {
            profile.lines_of(sample.stack).take(TELLING_FRAMES).any(|line| {
                patterns.matches(&profile.functions[line.function].name)
                    || profile.path_of(line.file).is_some_and(|file| patterns.matches(file))
            })
        };
        if is_in(SLEEPS) {
            return (wait, Awaited::Other);
        } else if is_in(HANDOVERS) {
            let guess = Waker { thread: sample.thread, stack: None, is_guess: true };
            let young_ns = wait.end_ns.saturating_sub(wait.start_ns).min(2 * NEAR_NS);
            let waker = self.turns.task_for(&wait, guess, young_ns);
            return (Wait { waker, ..wait }, Awaited::Task);
        }
        // What has woken an idle loop just then has woken the task.
        let near = self.waits_from(sample.thread, wait.end_ns.saturating_sub(SLACK_NS));
        let near = near.take_while(|it| it.end_ns <= wait.end_ns.saturating_add(SLACK_NS));
        let (mut woken, mut wait) = (near.filter(|it| it.waker.is_some()), wait);
        if let Some(first) = woken.next() {
            let has_rival =
                woken.any(|it| it.waker.map(|it| it.thread) != first.waker.map(|it| it.thread));
            wait.waker = first.waker.map(|it| Waker { is_guess: it.is_guess || has_rival, ..it });
            (wait.end_ns, wait.object) = (first.end_ns, first.object);
        }
        (wait, Awaited::Other)
    }
}
