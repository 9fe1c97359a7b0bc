//! Hides some frames of every stack. The total stays the same.

mod allocators;
mod plumbing;
mod roles;

use std::sync::Arc;

pub(crate) use roles::{Role, Roles};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    Function, Interner, Location, LocationId, Place, Profile, Sample, Stack, StackId, StateId,
    Table,
};

/// Which frames to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    /// Every frame.
    #[default]
    All,
    /// All but the plumbing of runtimes, such as an interpreter's loop and its allocator. For an
    /// allocation, native allocators are plumbing too.
    Program,
    /// Those that an interpreter runs or a JIT compiler made.
    Runtime,
    /// Those that were compiled ahead of time.
    Native,
}

/// What is left of each stack.
#[derive(Default)]
pub(crate) struct ShownStacks {
    usual: Table<StackId, StackId>,
    /// The few that read otherwise in a thread that is asleep.
    when_asleep: FxHashMap<StackId, StackId>,
    sleeping_states: FxHashSet<StateId>,
    /// What is left in turn of one of those, if it is an allocation's and more is hidden.
    without_allocator: Option<Table<StackId, StackId>>,
}

impl Frames {
    /// Takes the other frames out of every stack, so that their samples go to the nearest caller
    /// that is left. Markers stay, and a stack with nothing else left gets a frame that says so.
    pub fn apply(self, profile: &mut Profile) {
        if let Some(shown) = self.shown_stacks(profile) {
            Arc::new(shown).move_samples(profile);
        }
    }

    /// The first half of [`Self::apply`]: adds the stacks that are left to the profile, but moves
    /// no sample to them. `None` if nothing is to be hidden.
    pub(crate) fn shown_stacks(self, profile: &mut Profile) -> Option<ShownStacks> {
        let shown = match self {
            Self::All => None,
            Self::Program if profile.has_heap() => {
                let shown = plumbing::hide(profile).unwrap_or_else(|| ShownStacks {
                    usual: profile.stacks.ids().collect(),
                    ..ShownStacks::default()
                });
                Some(ShownStacks { without_allocator: Some(allocators::hide(profile)), ..shown })
            }
            Self::Program => plumbing::hide(profile),
            Self::Runtime => Some(keep_one_kind(profile, true, "[no runtime frames]")),
            Self::Native => Some(keep_one_kind(profile, false, "[no native frames]")),
        };
        if let Some(last) = profile.stacks.ids().next_back() {
            profile.sums.by_stack.extend_to(last);
        }
        shown
    }
}

impl ShownStacks {
    /// What is left of the stack of a sample that has not been moved yet.
    pub fn stack_of(&self, sample: &Sample) -> StackId {
        let is_asleep = self.sleeping_states.contains(&sample.state);
        let special = is_asleep.then(|| self.when_asleep.get(&sample.stack)).flatten();
        special.copied().unwrap_or(self.usual[sample.stack])
    }

    /// Moves each sample to what is left of its stack.
    pub fn move_samples(self: &Arc<Self>, profile: &mut Profile) {
        let shown = self.clone();
        profile.stream.add_frame_step(Arc::new(move |sample| {
            Some(Sample { stack: shown.stack_of(&sample), ..sample })
        }));
        let shown = self.clone();
        profile.heap.add_step(Arc::new(move |sample| {
            let stack = shown.stack_of(&sample);
            let stack = shown.without_allocator.as_ref().map_or(stack, |left| left[stack]);
            Some(Sample { stack, ..sample })
        }));
        profile.sum_again();
    }
}

fn add_frame(profile: &mut Profile, function: Function) -> LocationId {
    let function = profile.functions.push(function);
    profile.locations.push(Location::of_function(Place::Symbolic, function))
}

fn keep_one_kind(profile: &mut Profile, wants_runtime: bool, stand_in: &str) -> ShownStacks {
    let stand_in = add_frame(profile, Function::marker(stand_in));
    let originals = profile.stacks.ids();
    let mut stacks = Interner::from(std::mem::take(&mut profile.stacks));
    // What is left of each stack, and whether any of that is code.
    let mut left: Table<StackId, (Option<StackId>, bool)> = Table::default();
    for id in originals {
        let Stack { caller, location } = stacks.table()[id];
        let (caller, has_code) = caller.map_or((None, false), |caller| left[caller]);
        let function = profile.locations[location].lines[0].function;
        left.push(match profile.functions[function].language {
            Some(language) if language.is_runtime() != wants_runtime => (caller, has_code),
            language => {
                (Some(stacks.intern(Stack { caller, location })), has_code || language.is_some())
            }
        });
    }
    let usual = left.map(|&left| match left {
        (Some(stack), true) => stack,
        (caller, _) => stacks.intern(Stack { caller, location: stand_in }),
    });
    profile.stacks = stacks.into_table();
    ShownStacks { usual, ..ShownStacks::default() }
}
