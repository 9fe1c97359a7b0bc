//! Where each thread's wall time went.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::sums::sum_by;
use crate::model::{
    FunctionId, Language, Location, Place, Profile, StackId, State, StateId, Table, ThreadId,
};
use crate::names::FunctionNames;

/// A thread is idle if it runs for less than one part in this many. Waiting for a CPU does not
/// count, since on a busy machine every brief wake-up includes some.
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
pub fn thread_groups<'a>(profile: &Profile, names: &'a FunctionNames) -> Vec<ThreadGroup<'a>> {
    let mut sums: Table<ThreadId, Vec<(StateId, StackId, u64)>> =
        profile.threads.map(|_| Vec::new());
    let samples = profile.samples();
    for ((thread, state, stack), ns) in
        sum_by(samples.map(|s| ((s.thread, s.state, s.stack), s.value)))
    {
        sums[thread].push((state, stack, ns));
    }

    let mut members: Vec<(Vec<ThreadId>, u64, bool)> = Vec::new();
    let mut pools = FxHashMap::default();
    for (id, own) in sums.iter().filter(|(_, own)| !own.is_empty()) {
        let total_ns: u64 = own.iter().map(|&(.., ns)| ns).sum();
        let awake = own
            .iter()
            .filter(|s| !matches!(profile.states[s.0], State::Blocked(_) | State::Queued));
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
        let all = || threads.iter().flat_map(|&id| &sums[id]);
        let name = profile.threads[threads[0]].name_at(u64::MAX);
        let activities = all().map(|&(state, stack, ns)| {
            (
                Activity {
                    state: profile.states[state],
                    frames: activity_frames(profile, names, stack),
                },
                ns,
            )
        });
        ThreadGroup {
            name: match threads.len() {
                1 => name.into(),
                _ => pool_name(name),
            },
            idle,
            total_ns: all().map(|&(.., ns)| ns).sum(),
            states: sum_by(all().map(|&(state, _, ns)| (profile.states[state], ns))),
            activities: sum_by(activities),
            threads,
        }
    };
    members.into_iter().map(describe).collect()
}

/// The innermost frames, from the function by which the stack entered libc, since libc's own
/// helpers would fill the line. The innermost frame of a runtime's language is always among them.
fn activity_frames<'a>(
    profile: &Profile,
    names: &'a FunctionNames,
    stack: StackId,
) -> Vec<&'a str> {
    let is_in_libc = |location: &&Location| match location.place {
        Place::Native { module, .. } => {
            LIBC.iter().any(|name| profile.modules[module].name().starts_with(name))
        }
        _ => false,
    };
    let locations = profile.locations_of(stack).map(|id| &profile.locations[id]);
    let libc_frames: usize = locations.take_while(is_in_libc).map(|at| at.lines.len()).sum();
    let lines = profile.lines_of(stack).skip(libc_frames.saturating_sub(1));
    let mut functions = lines.map(|line| line.function);

    let mut shown = Vec::from_iter(functions.by_ref().take(ACTIVITY_FRAMES));
    let is_language = |&id: &FunctionId| {
        let function = &profile.functions[id];
        function.is_runtime() && function.language != Some(Language::JIT)
    };
    let beyond = if shown.iter().any(is_language) { None } else { functions.find(is_language) };
    shown.truncate(if beyond.is_some() { ACTIVITY_FRAMES - 2 } else { ACTIVITY_FRAMES });
    let shown = shown.into_iter().map(|id| names.text_of(id));
    shown.chain(beyond.into_iter().flat_map(|id| ["...", names.text_of(id)])).collect()
}

/// The time of each stack in the threads that are in no idle pool, or in all if there are no others.
pub fn stacks_without_idle_pools(
    profile: &Profile,
    groups: &[ThreadGroup<'_>],
) -> Table<StackId, u64> {
    let mut stands_alone = profile.threads.map(|_| false);
    for group in groups {
        if let [thread] = group.threads[..] {
            stands_alone[thread] = true;
        }
    }
    if !stands_alone.values().any(|&alone| alone) {
        return profile.sums().by_stack.clone();
    }
    let mut times_ns = profile.stacks.map(|_| 0);
    for sample in profile.samples().filter(|sample| stands_alone[sample.thread]) {
        times_ns[sample.stack] += sample.value;
    }
    times_ns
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
