//! Where each thread's wall time went.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::{CallTree, Granularity, sum_by};
use crate::model::{
    Function, FunctionKind, Location, Place, Profile, StackId, State, Table, ThreadId,
};

/// A thread is idle if it runs for less than one part in this many. Waiting for a CPU does not
/// count: on a busy machine, every brief wake-up does.
const IDLE_RATIO: u64 = 100;

/// How many frames, from the leaf, tell one activity from another.
const ACTIVITY_FRAMES: usize = 5;

const LIBC: [&str; 5] = ["libc.so", "libc-2.", "libpthread", "ld-musl", "[vdso]"];

/// One thread, or a pool of idle threads with like names.
pub struct ThreadGroup<'a> {
    /// Its threads; never empty.
    pub threads: Vec<ThreadId>,
    /// The thread's last name. For a pool, numbers in it read `*`.
    pub name: String,
    /// Whether it hardly ever woke.
    pub idle: bool,
    /// All of its time.
    pub total_ns: u64,
    /// Its time in each state, heaviest first.
    pub states: Vec<(State, u64)>,
    /// Its time in each activity, heaviest first.
    pub activities: Vec<(Activity<'a>, u64)>,
}

/// A state, and the innermost functions of the stack.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Activity<'a> {
    /// The state.
    pub state: State,
    /// The leaf first.
    pub frames: Vec<&'a str>,
}

/// Every sampled thread: the most awake first, and idle ones last.
pub fn thread_groups(profile: &Profile) -> Vec<ThreadGroup<'_>> {
    let mut stretches: Table<ThreadId, Vec<(State, StackId, u64)>> =
        profile.threads.map(|_| Vec::new());
    let samples = profile.samples.iter();
    for ((thread, state, stack), ns) in
        sum_by(samples.map(|s| ((s.thread, s.state, s.stack), s.weight_ns)))
    {
        stretches[thread].push((state, stack, ns));
    }

    let mut members: Vec<(Vec<ThreadId>, u64, bool)> = Vec::new();
    let mut pools = FxHashMap::default();
    for (id, own) in stretches.iter().filter(|(_, own)| !own.is_empty()) {
        let total_ns: u64 = own.iter().map(|&(.., ns)| ns).sum();
        let awake = own.iter().filter(|s| !matches!(s.0, State::Blocked(_) | State::Queued));
        let awake_ns: u64 = awake.map(|&(.., ns)| ns).sum();
        let idle = awake_ns < total_ns / IDLE_RATIO;
        let thread = &profile.threads[id];
        let image = &profile.images[thread.image];
        let process = &profile.processes[image.process];
        // What the command itself waits for is often the answer, so its main thread stands alone.
        let is_first = thread.tid == process.pid && process.parent.is_none();
        let position = if idle && !is_first {
            let pool = (image.program(), pool_name(thread.name_at(u64::MAX)));
            *pools.entry(pool).or_insert(members.len())
        } else {
            members.len()
        };
        if position == members.len() {
            members.push((Vec::new(), awake_ns, idle));
        }
        members[position].0.push(id);
    }
    members.sort_by_key(|(threads, awake_ns, idle)| (*idle, threads.len() > 1, Reverse(*awake_ns)));

    let describe = |(threads, _, idle): (Vec<ThreadId>, u64, bool)| {
        let all = || threads.iter().flat_map(|&id| &stretches[id]);
        let name = profile.threads[threads[0]].name_at(u64::MAX);
        let activities = all().map(|&(state, stack, ns)| {
            (Activity { state, frames: telling_frames(profile, stack) }, ns)
        });
        ThreadGroup {
            name: match threads.len() {
                1 => name.into(),
                _ => pool_name(name),
            },
            idle,
            total_ns: all().map(|&(.., ns)| ns).sum(),
            states: sum_by(all().map(|&(state, _, ns)| (state, ns))),
            activities: sum_by(activities),
            threads,
        }
    };
    members.into_iter().map(describe).collect()
}

/// The innermost frames, from the function by which the stack entered libc, since libc's own
/// helpers would fill the line. The innermost Python, Ruby or Java frame is always among them.
fn telling_frames(profile: &Profile, stack: StackId) -> Vec<&str> {
    let is_in_libc = |location: &&Location| match location.place {
        Place::Native { module, .. } => {
            LIBC.iter().any(|name| profile.modules[module].name().starts_with(name))
        }
        _ => false,
    };
    let locations = profile.locations_of(stack).map(|id| &profile.locations[id]);
    let libc_frames: usize = locations.take_while(is_in_libc).map(|at| at.lines.len()).sum();
    let lines = profile.lines_of(stack).skip(libc_frames.saturating_sub(1));
    let mut functions = lines.map(|line| &profile.functions[line.function]);

    let mut shown = Vec::from_iter(functions.by_ref().take(ACTIVITY_FRAMES));
    let is_language = |function: &&Function| {
        function.kind.is_some_and(|kind| kind.is_runtime() && kind != FunctionKind::Jit)
    };
    let beyond = if shown.iter().any(is_language) { None } else { functions.find(is_language) };
    shown.truncate(if beyond.is_some() { ACTIVITY_FRAMES - 2 } else { ACTIVITY_FRAMES });
    let names = shown.into_iter().map(|function| function.name.as_str());
    names.chain(beyond.into_iter().flat_map(|function| ["...", &function.name])).collect()
}

/// The call tree of every thread that is in no idle pool, or of all if no others have samples.
pub fn tree_without_idle_pools(profile: &Profile, groups: &[ThreadGroup<'_>]) -> CallTree {
    let mut stands_alone = profile.threads.map(|_| false);
    for group in groups {
        if let [thread] = group.threads[..] {
            stands_alone[thread] = true;
        }
    }
    if !stands_alone.values().any(|&alone| alone) {
        return CallTree::of(profile);
    }
    let mut weights = profile.stacks.map(|_| 0);
    for sample in profile.samples.iter().filter(|s| stands_alone[s.thread]) {
        weights[sample.stack] += sample.weight_ns;
    }
    CallTree::new(profile, &weights, Granularity::Function)
}

/// `pool-3-thread-12` becomes `pool-*-thread-*`.
fn pool_name(name: &str) -> String {
    let mut pattern = String::new();
    for c in name.chars() {
        if !c.is_ascii_digit() {
            pattern.push(c);
        } else if !pattern.ends_with('*') {
            pattern.push('*');
        }
    }
    pattern
}
