//! The stack that each sample has when it is shown by task.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::conventions::Conventions;
use crate::frames::{Role, Roles};
use crate::model::*;
use crate::origin::own_functions;

/// How many functions say what has kept a ready task from its thread.
const BLOCKER_FUNCTIONS: usize = 3;

/// From now on a sample that has a task has that one's frames, under those of the tasks that await it,
/// and in wall time there are the samples of suspended tasks too. A task that awaits another has none
/// meanwhile, since the other's stand for both. Call it before any filter.
pub fn show(profile: &mut Profile) {
    if profile.is_by_task() {
        return;
    }
    let mut builder = Builder::new(profile);
    let (mut shown, mut weights) = (FxHashMap::default(), FxHashMap::<_, u64>::default());
    let (stream, heap) = (builder.profile.stream.clone(), builder.profile.heap.clone());
    let state_id = |wanted| builder.profile.states.iter().find(|it| *it.1 == wanted).map(|it| it.0);
    let (queued, awaits_task) = (state_id(State::Queued), state_id(State::AwaitsTask));
    // A ready task's sample has, as its thread's stack, what that thread was doing.
    let key = move |sample: &Sample| {
        let blocker = (sample.is_suspended && Some(sample.state) == queued).then_some(sample.stack);
        Some((sample.task_stack?, blocker))
    };

    for sample in stream.stored_samples(true).chain(heap.blocks().map(|block| block.sample)) {
        let Some((task, key @ (stack, blocker))) = sample.task.zip(key(&sample)) else { continue };
        let joined = builder.joined(stack);
        shown
            .entry(key)
            .or_insert_with(|| blocker.map_or(joined.stack, |it| builder.ready(joined.stack, it)));
        let function = joined.own.map(|it| (true, it)).or(joined.outermost.map(|it| (false, it)));
        function.inspect(|&function| *weights.entry((task, function)).or_default() += 1);
    }
    let mut ranked = Vec::from_iter(
        weights.into_iter().map(|((task, (is_own, it)), count)| (is_own, count, it, task)),
    );
    ranked.sort_unstable();
    let Builder { profile, stacks, .. } = builder;
    ranked
        .into_iter()
        .for_each(|(.., function, task)| profile.tasks[task].function = Some(function));
    profile.stacks = stacks.into_table();

    let step: Step = Arc::new(move |sample| {
        let stack = key(&sample).and_then(|key| shown.get(&key)).map_or(sample.stack, |&it| it);
        (Some(sample.state) != awaits_task).then_some(Sample { stack, ..sample })
    });
    profile.stream.show_by_task(step.clone());
    profile.heap.add_step(step);
    profile.sum_again();
}

/// A stored stack of a task, without the markers between that and its awaiters.
#[derive(Clone, Copy)]
struct Joined {
    stack: StackId,
    /// Of the innermost task: its outermost function, and the outermost that is the user's.
    outermost: Option<FunctionId>,
    own: Option<FunctionId>,
}

struct Builder<'a> {
    profile: &'a mut Profile,
    stacks: Interner<StackId, Stack>,
    is_own: Table<FunctionId, bool>,
    roles: Roles,
    joined: FxHashMap<StackId, Joined>,
    markers: FxHashMap<String, LocationId>,
}

impl<'a> Builder<'a> {
    fn new(profile: &'a mut Profile) -> Self {
        let (is_own, roles) = (own_functions(profile), Roles::of(profile));
        let stacks = Interner::from(std::mem::take(&mut profile.stacks));
        Self {
            profile,
            stacks,
            is_own,
            roles,
            joined: FxHashMap::default(),
            markers: FxHashMap::default(),
        }
    }

    fn callers_from(&self, stack: StackId) -> impl Iterator<Item = (StackId, Stack)> {
        let table = self.stacks.table();
        std::iter::successors(Some(stack), |&it| table[it].caller).map(|it| (it, table[it]))
    }

    /// The function at a location, if that is code in a runtime's language.
    fn function_at(&self, location: LocationId) -> Option<FunctionId> {
        let function = self.profile.locations[location].lines.last()?.function;
        matches!(self.roles[location], Role::Language).then_some(function)
    }

    fn joined(&mut self, stack: StackId) -> Joined {
        let new = Vec::from_iter(
            self.callers_from(stack).take_while(|it| !self.joined.contains_key(&it.0)),
        );
        for (id, Stack { caller, location }) in new.into_iter().rev() {
            let above = caller.map(|caller| self.joined[&caller]);
            let is_boundary =
                self.profile.locations[location].place == Place::Marker(Marker::Awaiter);
            let function = self.function_at(location);
            let joined = match above.filter(|_| is_boundary) {
                Some(above) => Joined { stack: above.stack, outermost: None, own: None },
                None => Joined {
                    stack: self.stacks.intern(Stack { caller: above.map(|it| it.stack), location }),
                    outermost: above.and_then(|it| it.outermost).or(function),
                    own: above.and_then(|it| it.own).or(function.filter(|&it| self.is_own[it])),
                },
            };
            self.joined.insert(id, joined);
        }
        self.joined[&stack]
    }

    fn is_scheduler(&self, function: FunctionId) -> bool {
        let Function { language, declared_in, .. } = self.profile.functions[function];
        let runtime = language.and_then(Conventions::of).zip(self.profile.path_of(declared_in));
        runtime.is_some_and(|(runtime, file)| runtime.scheduler.matches(file))
    }

    /// The stack of a ready task. What it has awaited is over, so the scheduler's own frames give way to
    /// one that names what its thread was doing.
    fn ready(&mut self, stack: StackId, blocker: StackId) -> StackId {
        let name = |id: FunctionId| self.profile.functions[id].name.as_str();
        let functions =
            self.callers_from(blocker).filter_map(|(_, it)| self.function_at(it.location));
        let in_callback =
            functions.take_while(|&it| !(self.is_scheduler(it) && name(it).contains("run")));
        let mut functions = Vec::from_iter(in_callback);
        match functions.iter().any(|&it| self.is_own[it]) {
            true => functions.retain(|&it| self.is_own[it]),
            false => functions.retain(|&it| !self.is_scheduler(it)),
        }
        functions.dedup();
        let text = match Vec::from_iter(functions.into_iter().take(BLOCKER_FUNCTIONS).map(name)) {
            names if names.is_empty() => "[ready]".to_owned(),
            names => format!("[ready, behind {}]", names.join(" < ")),
        };

        let is_schedulers = |it: &(StackId, Stack)| {
            self.function_at(it.1.location).is_some_and(|it| self.is_scheduler(it))
        };
        let caller =
            self.callers_from(stack).find(|it| !is_schedulers(it)).map_or(stack, |it| it.0);
        let Profile { functions, locations, .. } = &mut *self.profile;
        let location = *self.markers.entry(text).or_insert_with_key(|text| {
            locations.push(Location::of_function(
                Place::Symbolic,
                functions.push(Function::marker(text)),
            ))
        });
        self.stacks.intern(Stack { caller: Some(caller), location })
    }
}
