//! Where each thread's wall time went, with like threads taken together.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::own_code::OwnCode;
use super::sums::sum_by;
use super::wall_time::{Part, Reason, Relevance, WallTime};
use crate::conventions::native::C_LIBRARY;
use crate::model::{
    FunctionId, Language, Location, Place, Profile, StackId, State, Table, ThreadId,
};
use crate::names::FunctionNames;

/// What takes less than one part in this many of a thread's time does not decide its place.
const NOTABLE_RATIO: u64 = 100;

/// How many frames, from the leaf, tell one activity from another.
const ACTIVITY_FRAMES: usize = 5;

/// One thread, a pool of threads that hardly run, or the housekeeping threads of a program.
pub struct ThreadGroup<'a> {
    /// Its threads; never empty.
    pub threads: Vec<ThreadId>,
    /// Their last name, in which numbers that differ read `*`. Housekeeping threads have several.
    pub names: Vec<String>,
    /// That of the most relevant thing on which its threads spend a notable time.
    pub relevance: Relevance,
    /// All of its time.
    pub total_ns: u64,
    /// Its time in each state and for each reason: heaviest first, but idle time after the rest.
    pub states: Vec<((State, Reason), u64)>,
    /// Its time in each activity, in the same order.
    pub activities: Vec<(Activity<'a>, u64)>,
}

/// A state, its reason, and the innermost functions of the stack.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Activity<'a> {
    /// The state and its reason.
    pub state: (State, Reason),
    /// The leaf first.
    pub frames: Vec<&'a str>,
}

/// What the threads of a group have in common, besides their program.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Alone(ThreadId),
    Pool { name: Vec<String>, reason: Reason },
    Housekeeping,
}

/// Every sampled thread: the most relevant first, and of those the one with most such time.
pub fn thread_groups<'a>(
    profile: &Profile,
    names: &'a FunctionNames,
    wall: &WallTime,
) -> Vec<ThreadGroup<'a>> {
    let mut parts: Table<ThreadId, Vec<&Part>> = profile.threads.map(|_| Vec::new());
    wall.parts.iter().for_each(|part| parts[part.thread].push(part));

    let (mut members, mut positions) = (Vec::<(Relevance, Vec<_>)>::new(), FxHashMap::default());
    for (id, own) in parts.iter().filter(|(_, own)| !own.is_empty()) {
        let (relevance, likeness) = match wall.is_housekeeping[id] {
            true => (Relevance::Housekeeping, Likeness::Housekeeping),
            false => judge(profile, id, own),
        };
        let program = profile.images[profile.threads[id].image].program();
        let position = *positions.entry((program, likeness)).or_insert(members.len());
        if position == members.len() {
            members.push((relevance, Vec::new()));
        }
        members[position].1.push(id);
    }

    let own_code = OwnCode::of(profile, names);
    let describe = |(relevance, threads): (Relevance, Vec<ThreadId>)| {
        let all = || threads.iter().flat_map(|&id| &parts[id]);
        let mut states = sum_by(all().map(|part| ((part.state, part.reason), part.ns)));
        let mut activities = sum_by(all().map(|part| {
            let frames = brief_frames(profile, names, &own_code, part.stack);
            (Activity { state: (part.state, part.reason), frames }, part.ns)
        }));
        let total_ns: u64 = all().map(|part| part.ns).sum();
        let rank = |reason: Reason, ns| {
            (ns < total_ns / NOTABLE_RATIO, reason.relevance() >= Relevance::Idle)
        };
        states.sort_by_key(|&((_, reason), ns)| rank(reason, ns));
        activities.sort_by_key(|(activity, ns)| rank(activity.state.1, *ns));
        let names = common_names(profile, &threads);
        ThreadGroup { threads, names, relevance, total_ns, states, activities }
    };
    let mut groups = Vec::from_iter(members.into_iter().map(describe));
    groups.sort_by_cached_key(|group| {
        let states = group.states.iter().filter(|it| it.0.1.relevance() == group.relevance);
        (group.relevance, Reverse(states.map(|it| it.1).sum::<u64>()))
    });
    groups
}

/// Waiting for a CPU does not count, since on a busy machine every brief wake-up includes some.
fn judge(profile: &Profile, id: ThreadId, parts: &[&Part]) -> (Relevance, Likeness) {
    let least_ns = parts.iter().map(|part| part.ns).sum::<u64>() / NOTABLE_RATIO;
    let reasons = sum_by(parts.iter().map(|part| (part.reason, part.ns)));
    let notable = || reasons.iter().filter(|it| it.1 >= least_ns && it.0 != Reason::Queued);
    let reason = notable().map(|it| it.0).min_by_key(|it| it.relevance()).unwrap_or(Reason::Queued);
    let thread = &profile.threads[id];
    let process = &profile.processes[profile.images[thread.image].process];
    // What the command itself waits for is often the answer, so its main thread stands alone.
    let is_first = thread.tid == process.pid && process.parent.is_none();
    let name = thread.name_at(u64::MAX);
    let likeness = match reason.relevance() {
        _ if reason == Reason::Running || is_first || profile.is_track(id) => Likeness::Alone(id),
        // Only the last number counts the threads, and it matters which pool is held up.
        Relevance::Busy => {
            let end = name.trim_end_matches(|c: char| !c.is_ascii_digit());
            let start = end.trim_end_matches(|c: char| c.is_ascii_digit());
            Likeness::Pool { name: vec![start.into(), name[end.len()..].into()], reason }
        }
        _ => Likeness::Pool { name: without_numbers(name), reason },
    };
    (reason.relevance().min(Relevance::Idle), likeness)
}

/// A stack's functions, leaf first, from the one by which it entered libc. The helpers inside libc
/// say nothing more.
pub fn functions_from_libc(profile: &Profile, stack: StackId) -> impl Iterator<Item = FunctionId> {
    let is_in_libc = |location: &&Location| match location.place {
        Place::Native { module, .. } => C_LIBRARY.matches(profile.modules[module].name()),
        _ => false,
    };
    let locations = profile.locations_of(stack).map(|id| &profile.locations[id]);
    let libc_frames: usize = locations.take_while(is_in_libc).map(|at| at.lines.len()).sum();
    profile.lines_of(stack).skip(libc_frames.saturating_sub(1)).map(|line| line.function)
}

/// The names of a stack's innermost few functions, leaf first. They reach to the user's code.
pub fn brief_frames<'a>(
    profile: &Profile,
    names: &'a FunctionNames,
    own_code: &OwnCode,
    stack: StackId,
) -> Vec<&'a str> {
    let frames = activity_frames(profile, own_code, stack).into_iter();
    frames.map(|it| it.map_or("...", |id| names.text_of(id))).collect()
}

/// The innermost frames. `None` stands for those that are left out to reach the innermost of the
/// user's functions, or else of a runtime's language.
fn activity_frames(
    profile: &Profile,
    own_code: &OwnCode,
    stack: StackId,
) -> Vec<Option<FunctionId>> {
    let functions = || functions_from_libc(profile, stack);
    let is_language = |id: FunctionId| {
        let function = &profile.functions[id];
        function.is_runtime() && function.language != Some(Language::JIT)
    };
    let find = |is_wanted: &dyn Fn(FunctionId) -> bool| {
        functions().enumerate().find(|&(_, id)| is_wanted(id))
    };
    let wanted = find(&|id| own_code.is_own(id) && is_language(id))
        .or_else(|| find(&|id| own_code.is_own(id)))
        .or_else(|| find(&is_language));
    let shown = functions().map(Some);
    match wanted {
        Some((ACTIVITY_FRAMES.., id)) => {
            shown.take(ACTIVITY_FRAMES - 2).chain([None, Some(id)]).collect()
        }
        _ => shown.take(ACTIVITY_FRAMES).collect(),
    }
}

/// A name as its runs of digits and of other characters.
fn pieces(name: &str) -> impl Iterator<Item = &str> {
    let mut rest = name;
    std::iter::from_fn(move || {
        let is_number = rest.chars().next()?.is_ascii_digit();
        let piece;
        (piece, rest) = rest
            .split_at(rest.find(|c: char| c.is_ascii_digit() != is_number).unwrap_or(rest.len()));
        Some(piece)
    })
}

fn without_numbers(name: &str) -> Vec<String> {
    pieces(name).map(|piece| piece.replace(|c: char| c.is_ascii_digit(), "")).collect()
}

/// The last names of some threads. `pool-3-thread-1` and `pool-3-thread-2` become `pool-3-thread-*`.
pub fn common_names(profile: &Profile, threads: &[ThreadId]) -> Vec<String> {
    let (mut patterns, mut positions) = (Vec::<Vec<&str>>::new(), FxHashMap::default());
    for name in threads.iter().map(|&id| profile.threads[id].name_at(u64::MAX)) {
        let position = *positions.entry(without_numbers(name)).or_insert(patterns.len());
        match patterns.get_mut(position) {
            None => patterns.push(pieces(name).collect()),
            Some(pattern) => {
                let differing = pattern.iter_mut().zip(pieces(name)).filter(|(a, b)| *a != b);
                differing.for_each(|(piece, _)| *piece = "*");
            }
        }
    }
    patterns.iter().map(|pattern| pattern.concat()).collect()
}
