//! Hides the allocator at the leaf of an allocation's stack, and charges the block to its caller.

use crate::conventions::Conventions;
use crate::model::{Interner, Line, Location, Profile, Stack, StackId, Table};

/// What is left of each stack that the profile has so far. One with nothing else stays whole.
pub fn hide(profile: &mut Profile) -> Table<StackId, StackId> {
    let is_allocator = profile.functions.map(|it| Conventions::is_allocator(&it.name));
    let is_allocator = |line: &&Line| is_allocator[line.function];
    // What is left of each location as a leaf. The allocator may be inlined into its caller.
    let mut leaves = Table::default();
    for id in profile.locations.ids() {
        let Location { place, lines } = &profile.locations[id];
        leaves.push(match lines.iter().take_while(is_allocator).count() {
            0 => Some(id),
            hidden if hidden == lines.len() => None,
            hidden => {
                let location = Location { place: *place, lines: lines[hidden..].into() };
                Some(profile.locations.push(location))
            }
        });
    }

    let originals = profile.stacks.ids();
    let mut stacks = Interner::from(std::mem::take(&mut profile.stacks));
    let mut left: Table<StackId, Option<StackId>> = Table::default();
    for id in originals {
        let Stack { caller, location } = stacks.table()[id];
        left.push(match leaves[location] {
            Some(leaf) if leaf == location => Some(id),
            Some(location) => Some(stacks.intern(Stack { caller, location })),
            None => caller.and_then(|caller| left[caller]),
        });
    }
    profile.stacks = stacks.into_table();
    left.iter().map(|(id, left)| left.unwrap_or(id)).collect()
}
