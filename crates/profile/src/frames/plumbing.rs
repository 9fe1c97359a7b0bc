//! Hides the plumbing of runtimes, and charges it to the frame that called it.

use rustc_hash::FxHashMap;

use super::roles::{Role, Roles};
use super::{ShownStacks, add_frame};
use crate::conventions::Conventions;
use crate::model::{
    Function, Interner, Language, Location, LocationId, Profile, Stack, StackId, State, Table,
};

/// What is left of a stack, and what the next frame needs to know about it.
#[derive(Clone, Copy, Default)]
struct Left {
    shown: Option<StackId>,
    /// The runtime whose plumbing is all that the stack has had so far, apart from remarks.
    only_plumbing_of: Option<&'static Conventions>,
    /// Whether any code of the program's is shown.
    has_program: bool,
    caller: Caller,
}

/// What the last frame was, whether it is shown or not.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Caller {
    #[default]
    Native,
    Runtime,
    /// In the C library, on a runtime's behalf. Only the way in is shown.
    CLibrary,
}

/// `None` if the profile has no runtime whose plumbing is known.
pub fn hide(profile: &mut Profile) -> Option<ShownStacks> {
    if Conventions::present_in(profile).is_empty() {
        return None;
    }
    let (roles, originals) = (Roles::of(profile), profile.stacks.ids());
    let stacks = Interner::from(std::mem::take(&mut profile.stacks));
    let (plain_frames, outermost_frames) = Default::default();
    let mut builder = Builder { profile, roles, stacks, plain_frames, outermost_frames };
    let mut left: Table<StackId, Left> = Table::default();
    for id in originals {
        let Stack { caller, location } = builder.stacks.table()[id];
        left.push(builder.step(caller.map_or(Left::default(), |caller| left[caller]), location));
    }

    let mut when_asleep = FxHashMap::default();
    let usual = (left.iter())
        .map(|(id, left)| match (left.only_plumbing_of, left.shown) {
            (Some(runtime), shown) => {
                // A collector's thread that sleeps is not collecting.
                let stand_in = builder.stand_in(runtime, shown);
                let working = shown.filter(|&shown| !builder.is_marker(shown));
                working.inspect(|_| _ = when_asleep.insert(id, stand_in)).unwrap_or(stand_in)
            }
            (None, shown) => shown.unwrap_or(id),
        })
        .collect();
    builder.profile.stacks = builder.stacks.into_table();
    let sleeping = profile.states.iter().filter(|(_, state)| matches!(state, State::Blocked(_)));
    let sleeping_states = sleeping.map(|it| it.0).collect();
    Some(ShownStacks { usual, when_asleep, sleeping_states, without_allocator: None })
}

struct Builder<'a> {
    profile: &'a mut Profile,
    roles: Roles,
    stacks: Interner<StackId, Stack>,
    plain_frames: FxHashMap<(Language, &'static str), LocationId>,
    outermost_frames: FxHashMap<LocationId, LocationId>,
}

impl Builder<'_> {
    /// Adds one frame to what is left of its callers.
    fn step(&mut self, left: Left, location: LocationId) -> Left {
        match (self.roles[location], left.caller) {
            (Role::Plumbing(runtime, plain_name), _) => {
                let mut shown = self.without_start(left);
                if let Some(name) = plain_name {
                    shown = Some(self.plain_frame(shown, runtime.language, name));
                }
                let only_plumbing_of = (!left.has_program).then_some(runtime);
                Left { shown, only_plumbing_of, caller: Caller::Runtime, ..left }
            }
            (Role::Language, _) => {
                let shown = Some(self.push(self.without_start(left), location));
                Left { shown, only_plumbing_of: None, has_program: true, caller: Caller::Runtime }
            }
            (Role::Start | Role::Support, Caller::Runtime)
            | (Role::Start | Role::Support | Role::CLibrary, Caller::CLibrary) => {
                Left { caller: Caller::CLibrary, ..left }
            }
            (Role::Marker, _) | (Role::Start | Role::Support, Caller::Native) => {
                Left { shown: Some(self.push(left.shown, location)), ..left }
            }
            (role @ (Role::CLibrary | Role::Native), caller) => {
                let is_entry = caller == Caller::Runtime && matches!(role, Role::CLibrary);
                let callers = match (left.only_plumbing_of, left.shown) {
                    (Some(_), Some(shown)) if !self.is_marker(shown) => left.shown,
                    (Some(runtime), shown) => Some(self.stand_in(runtime, shown)),
                    (None, shown) => shown,
                };
                let location = if is_entry { self.without_inlined(location) } else { location };
                Left {
                    shown: Some(self.push(callers, location)),
                    only_plumbing_of: None,
                    has_program: true,
                    caller: if is_entry { Caller::CLibrary } else { Caller::Native },
                }
            }
        }
    }

    /// The frames that start a thread are plumbing too, if they lead straight into a runtime.
    fn without_start(&self, left: Left) -> Option<StackId> {
        let is_start = !left.has_program && left.caller == Caller::Native;
        if is_start { self.marker_above(left.shown) } else { left.shown }
    }

    fn without_inlined(&mut self, location: LocationId) -> LocationId {
        let locations = &mut self.profile.locations;
        *self.outermost_frames.entry(location).or_insert_with(|| match &locations[location] {
            Location { place, lines } if lines.len() > 1 => {
                locations.push(Location { place: *place, lines: lines[lines.len() - 1..].into() })
            }
            _ => location,
        })
    }

    fn is_marker(&self, stack: StackId) -> bool {
        let location = &self.profile.locations[self.stacks.table()[stack].location];
        self.profile.functions[location.lines[0].function].language.is_none()
    }

    fn marker_above(&self, stack: Option<StackId>) -> Option<StackId> {
        std::iter::successors(stack, |&stack| self.stacks.table()[stack].caller)
            .find(|&stack| self.is_marker(stack))
    }

    fn stand_in(&mut self, runtime: &Conventions, shown: Option<StackId>) -> StackId {
        self.plain_frame(self.marker_above(shown), runtime.language, runtime.stand_in)
    }

    /// Adds a frame with a plain name, unless the stack ends in that one.
    fn plain_frame(
        &mut self,
        caller: Option<StackId>,
        language: Language,
        name: &'static str,
    ) -> StackId {
        let location = *self.plain_frames.entry((language, name)).or_insert_with(|| {
            add_frame(self.profile, Function { language: Some(language), ..Function::marker(name) })
        });
        let ends_in_it = |&caller: &StackId| self.stacks.table()[caller].location == location;
        caller.filter(ends_in_it).unwrap_or_else(|| self.push(caller, location))
    }

    fn push(&mut self, caller: Option<StackId>, location: LocationId) -> StackId {
        self.stacks.intern(Stack { caller, location })
    }
}
