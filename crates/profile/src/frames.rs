//! Shows only the frames of language runtimes, or only native ones. The total stays the same.

use crate::model::{Function, Interner, Location, Place, Profile, Stack, StackId, Table};

/// Which frames to show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Frames {
    /// Every frame.
    #[default]
    All,
    /// Those that an interpreter runs or a JIT compiler made.
    Runtime,
    /// Those that were compiled ahead of time.
    Native,
}

impl Frames {
    /// Takes the other frames out of every stack, so that their samples go to the nearest caller
    /// that is left. Markers stay, and a stack with nothing else left gets a frame that says so.
    pub fn apply(self, profile: &mut Profile) {
        let (wants_runtime, stand_in) = match self {
            Self::All => return,
            Self::Runtime => (true, "[no runtime frames]"),
            Self::Native => (false, "[no native frames]"),
        };
        let stand_in = profile.functions.push(Function::marker(stand_in));
        let stand_in = profile.locations.push(Location::of_function(Place::Symbolic, stand_in));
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
                language => (
                    Some(stacks.intern(Stack { caller, location })),
                    has_code || language.is_some(),
                ),
            });
        }
        let shown: Table<StackId, StackId> = left.map(|&left| match left {
            (Some(stack), true) => stack,
            (caller, _) => stacks.intern(Stack { caller, location: stand_in }),
        });
        profile.stacks = stacks.into_table();
        profile.map_samples(move |mut sample| {
            sample.stack = shown[sample.stack];
            Some(sample)
        });
    }
}
