//! Shows only the frames of language runtimes, or only native ones. No time is lost by it.

use crate::model::{
    Function, FunctionKind, Interner, Line, Location, LocationId, Place, Profile, Stack, StackId,
    Table,
};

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

impl FunctionKind {
    /// Whether an interpreter runs it or a JIT compiler made it.
    pub fn is_runtime(self) -> bool {
        !matches!(self, Self::Native | Self::Unnamed)
    }
}

impl Frames {
    /// Takes the other frames out of every stack, so that their time goes to the nearest caller
    /// that is left. Markers stay, and a stack with nothing else left gets a frame that says so.
    pub fn apply(self, profile: &mut Profile) {
        let (wants_runtime, stand_in) = match self {
            Self::All => return,
            Self::Runtime => (true, "[no runtime frames]"),
            Self::Native => (false, "[no native frames]"),
        };
        let stand_in = add_stand_in(profile, stand_in);
        let mut stacks = Interner::<StackId, Stack>::default();
        // What is left of each stack, and whether any of that is code.
        let mut left: Table<StackId, (Option<StackId>, bool)> = Table::default();
        for &Stack { caller, location } in profile.stacks.values() {
            let (caller, has_code) = caller.map_or((None, false), |caller| left[caller]);
            let function = profile.locations[location].lines[0].function;
            left.push(match profile.functions[function].kind {
                Some(kind) if kind.is_runtime() != wants_runtime => (caller, has_code),
                kind => {
                    (Some(stacks.intern(Stack { caller, location })), has_code || kind.is_some())
                }
            });
        }
        for sample in &mut profile.samples {
            sample.stack = match left[sample.stack] {
                (Some(stack), true) => stack,
                (caller, _) => stacks.intern(Stack { caller, location: stand_in }),
            };
        }
        profile.stacks = stacks.into_table();
    }
}

fn add_stand_in(profile: &mut Profile, name: &str) -> LocationId {
    let function = profile.functions.push(Function {
        name: name.into(),
        linkage_name: None,
        file: None,
        first_line: 0,
        kind: None,
    });
    let lines = vec![Line { function, line: 0, discriminator: 0 }];
    profile.locations.push(Location { place: Place::Symbolic, lines })
}
