//! Which functions are the same, and the names under which reports and exports show them.
//!
//! Two functions are the same if their language, name, linkage name and declaring file agree. Where
//! there is no file, the module takes its place. A function is shown under its plain name unless
//! another that has samples shares it. Then both get what tells them apart: `run (a.py)`,
//! `add(int)`.

mod identity;
mod namesakes;
mod short;

use std::collections::BTreeMap;
use std::ops::Index;

use identity::{Identity, Linkage};
use namesakes::Namesake;
use rustc_hash::FxHashMap;
pub use short::shorten;

use crate::model::{FunctionId, Id, Interner, LocationId, Profile, StackId, Table};
use crate::table::id;

id! {
    /// Names one function among [`FunctionNames`].
    NameId
}

/// The distinct functions of a profile, each under a name of its own.
pub struct FunctionNames {
    texts: Table<NameId, String>,
    /// One of the model's functions that have each name.
    examples: Table<NameId, FunctionId>,
    ids: Table<FunctionId, NameId>,
}

impl FunctionNames {
    /// For the functions that have samples. Any other keeps its plain name.
    pub fn of(profile: &Profile) -> Self {
        let [names] = name_all([profile], [&profile.sums().by_stack], false);
        names
    }

    /// For the functions that have samples of time or of the heap, whichever is shown.
    pub fn in_any_measure(profile: &Profile) -> Self {
        let [names] = name_all([profile], [&profile.by_stack_in_any_measure()], false);
        names
    }

    /// For two profiles, so that a function has the same name in both, although it may have been
    /// built in another folder, have moved within its file, or have no namesake in one of them.
    pub fn for_comparison(profiles: [&Profile; 2]) -> [Self; 2] {
        name_all(profiles, profiles.map(|profile| &profile.sums().by_stack), true)
    }

    /// The names.
    pub fn texts(&self) -> &Table<NameId, String> {
        &self.texts
    }

    /// Which of the distinct functions one of the model's is.
    pub fn id_of(&self, function: FunctionId) -> NameId {
        self.ids[function]
    }

    /// The name of one of the model's functions.
    pub fn text_of(&self, function: FunctionId) -> &str {
        &self.texts[self.ids[function]]
    }

    /// One of the model's functions that have this name.
    pub fn example(&self, name: NameId) -> FunctionId {
        self.examples[name]
    }

    /// The functions at each location, outermost first.
    pub fn frames(&self, profile: &Profile) -> Table<LocationId, Vec<NameId>> {
        let locations = &profile.locations;
        locations.map(|at| at.lines.iter().rev().map(|line| self.ids[line.function]).collect())
    }

    /// `suffixes` has what to add to the name of each function that has samples.
    fn new(profile: &Profile, suffixes: &Table<FunctionId, Option<String>>) -> Self {
        let (mut texts, mut examples) = (Interner::default(), Table::default());
        let mut ids = profile.functions.map(|_| NameId::from_index(0));
        // Those that have samples come first, and so are the examples.
        let (sampled, others): (Vec<_>, Vec<_>) = ids.ids().partition(|&id| suffixes[id].is_some());
        for id in sampled.into_iter().chain(others) {
            let suffix = suffixes[id].as_deref().unwrap_or("");
            ids[id] = texts.intern([&profile.functions[id].name, suffix].concat());
            if ids[id].index() == examples.len() {
                examples.push(id);
            }
        }
        Self { texts: texts.into_table(), examples, ids }
    }
}

impl Index<NameId> for FunctionNames {
    type Output = str;

    fn index(&self, name: NameId) -> &str {
        &self.texts[name]
    }
}

/// A function of the profile with this index.
type Member = (usize, FunctionId);

fn name_all<const N: usize>(
    profiles: [&Profile; N],
    values: [&Table<StackId, u64>; N],
    is_stable: bool,
) -> [FunctionNames; N] {
    let mut suffixes: [_; N] = std::array::from_fn(|side| {
        sampled_functions(profiles[side], values[side]).map(|it| it.then(String::new))
    });
    let mut by_name = FxHashMap::<&str, Vec<Member>>::default();
    for (side, profile) in profiles.iter().enumerate() {
        for (id, function) in
            profile.functions.iter().filter(|&(id, _)| suffixes[side][id].is_some())
        {
            by_name.entry(&function.name).or_default().push((side, id));
        }
    }
    for members in by_name.into_values() {
        if members.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            let (namesakes, functions): (Vec<_>, Vec<_>) = distinct(&profiles, &members).unzip();
            let found = namesakes::suffixes(&namesakes, is_stable);
            for ((namesake, functions), suffix) in namesakes.iter().zip(functions).zip(found) {
                functions
                    .into_iter()
                    .for_each(|id| suffixes[namesake.side][id] = Some(suffix.clone()));
            }
        }
    }
    std::array::from_fn(|side| FunctionNames::new(profiles[side], &suffixes[side]))
}

/// Sorts functions of one name by profile and identity.
fn distinct<'a>(
    profiles: &[&'a Profile],
    members: &[Member],
) -> impl Iterator<Item = (Namesake<'a>, Vec<FunctionId>)> {
    let described = Vec::from_iter(members.iter().map(|&(side, id)| {
        let function = &profiles[side].functions[id];
        (side, id, Identity::of(profiles[side], function), function.first_line)
    }));
    // GCC gives the inlined copies of a static function no linkage name. They take that of the
    // function which is declared on the same line.
    let linked = described.iter().filter(|(.., identity, _)| identity.linkage != Linkage::None);
    let linkages = FxHashMap::from_iter(
        linked.map(|(side, _, it, line)| ((*side, &it.origin, *line), &it.linkage)),
    );
    let mut functions = BTreeMap::<_, (u32, Vec<FunctionId>)>::new();
    for (side, id, identity, line) in &described {
        let mut own = identity.clone();
        if let (Linkage::None, Some(&linkage)) =
            (&own.linkage, linkages.get(&(*side, &identity.origin, *line)))
        {
            own.linkage = linkage.clone();
        }
        functions.entry((*side, own)).or_insert((*line, Vec::new())).1.push(*id);
    }
    let functions = functions.into_iter();
    functions
        .map(|((side, identity), (first_line, ids))| (Namesake { side, identity, first_line }, ids))
}

/// Whether each function is in a stack that has samples.
fn sampled_functions(profile: &Profile, values: &Table<StackId, u64>) -> Table<FunctionId, bool> {
    let mut stacks = values.map(|&value| value > 0);
    let mut locations = profile.locations.map(|_| false);
    for (id, stack) in profile.stacks.iter().rev() {
        if stacks[id] {
            locations[stack.location] = true;
            if let Some(caller) = stack.caller {
                stacks[caller] = true;
            }
        }
    }
    let mut functions = profile.functions.map(|_| false);
    for (_, location) in profile.locations.iter().filter(|&(id, _)| locations[id]) {
        location.lines.iter().for_each(|line| functions[line.function] = true);
    }
    functions
}
