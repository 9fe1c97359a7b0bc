//! The flat profile: what each function, line, file or library costs, wherever it is called from.

use std::borrow::Cow;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::children::Children;
use crate::model::{
    Function, FunctionId, Id, Interner, Line, LocationId, Place, Profile, StackId, Table, Unit,
};
use crate::names::{FunctionNames, NameId};
use crate::origin::library_name;

/// One row of a flat profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost<'a> {
    /// Its name, which tells it from every other row.
    pub name: &'a str,
    /// The name of its function, with nothing added.
    pub plain_name: &'a str,
    /// A frame that it sums up.
    pub example: Line,
    /// The sum of the samples whose stacks end in it.
    pub self_value: u64,
    /// The sum of the samples whose stacks hold it, however often.
    pub total: u64,
}

/// Sums by function, line, file or library. An inlined function has a row of its own.
pub struct FlatProfile<'a> {
    profile: &'a Profile,
    values: &'a Table<StackId, u64>,
    /// Each row's name, and one of its frames.
    rows: Table<NameId, (String, Line)>,
    /// The rows at each location, outermost first.
    frames: Table<LocationId, Vec<NameId>>,
}

impl<'a> FlatProfile<'a> {
    /// All samples, by function.
    pub fn of(profile: &'a Profile) -> Self {
        Self::new(profile, &FunctionNames::of(profile), &profile.sums().by_stack)
    }

    /// Stacks with these values, by function.
    pub fn new(
        profile: &'a Profile,
        names: &FunctionNames,
        values: &'a Table<StackId, u64>,
    ) -> Self {
        let declaration = |function: FunctionId| {
            let Function { declared_in: file, first_line: line, .. } = profile.functions[function];
            Line { function, file, line, discriminator: 0, tier: None }
        };
        let rows = names.texts().iter();
        let rows = rows.map(|(id, text)| (text.clone(), declaration(names.example(id))));
        Self { profile, values, rows: rows.collect(), frames: names.frames(profile) }
    }

    /// All samples, by function and line.
    pub fn by_line(profile: &'a Profile) -> Self {
        let names = FunctionNames::of(profile);
        let mut lines = Interner::<NameId, _>::default();
        let mut row_of =
            |line: &Line| lines.intern((names.id_of(line.function), line.file, line.line));
        let frames = profile.locations.map(|at| at.lines.iter().rev().map(&mut row_of).collect());
        let plain = |name| profile.functions[names.example(name)].name.as_str();
        let mut namesakes = FxHashMap::<_, usize>::default();
        for &(name, file, line) in lines.table().values() {
            *namesakes.entry((plain(name), file, line)).or_default() += 1;
        }
        let rows = lines.table().map(|&(name, file, line)| {
            // The file and line mostly tell a function from its namesakes already.
            let is_plain = file.is_some() && namesakes[&(plain(name), file, line)] == 1;
            let function = if is_plain { plain(name) } else { &names[name] };
            let text = match (profile.path_of(file), line) {
                (None, 0) => function.into(),
                (Some(file), 0) => format!("{function} {file}"),
                (file, line) => format!("{function} {}:{line}", file.unwrap_or("?")),
            };
            (text, Line { function: names.example(name), file, line, discriminator: 0, tier: None })
        });
        Self { profile, values: &profile.sums().by_stack, rows, frames }
    }

    /// All samples, by source file. Code without one goes by its library, in brackets.
    pub fn by_file(profile: &'a Profile) -> Self {
        Self::by_group(profile, |place, line| match profile.path_of(line.file) {
            Some(path) => path.into(),
            None => match library_name(profile, place, line) {
                name if name.starts_with('[') => name,
                name => format!("[{name}]").into(),
            },
        })
    }

    /// All samples, by executable, shared library, package or gem.
    pub fn by_library(profile: &'a Profile) -> Self {
        Self::by_group(profile, |place, line| library_name(profile, place, line))
    }

    fn by_group(profile: &'a Profile, name_of: impl Fn(Place, &Line) -> Cow<'a, str>) -> Self {
        let (mut names, mut rows) = (Interner::<NameId, _>::default(), Table::default());
        let frames = profile.locations.map(|location| {
            let row_of = |line: &Line| {
                let id = names.intern(name_of(location.place, line));
                if id.index() == rows.len() {
                    rows.push((names.table()[id].to_string(), *line));
                }
                id
            };
            location.lines.iter().rev().map(row_of).collect()
        });
        Self { profile, values: &profile.sums().by_stack, rows, frames }
    }

    /// The unit of the costs.
    pub fn unit(&self) -> Unit {
        self.profile.unit()
    }

    /// The sum of all stacks.
    pub fn total(&self) -> u64 {
        self.values.values().sum()
    }

    /// Every row that has samples, by self value and then by total.
    pub fn costs(&self) -> Vec<Cost<'_>> {
        let mut costs = self.costs_by(|_, row| Some(row));
        costs.sort_unstable_by_key(|cost| (Reverse((cost.self_value, cost.total)), cost.name));
        costs
    }

    /// What the rows that have these names cost under each direct caller, by total.
    pub fn callers(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Cost<'_>> {
        let wanted = self.rows.map(|(name, _)| is_wanted(name));
        by_total(self.costs_by(|caller, row| caller.filter(|_| wanted[row])))
    }

    /// What each direct callee of the rows that have these names costs under them, by total.
    pub fn callees(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Cost<'_>> {
        let wanted = self.rows.map(|(name, _)| is_wanted(name));
        by_total(self.costs_by(|caller, row| caller.is_some_and(|it| wanted[it]).then_some(row)))
    }

    /// Walks the tree of stacks, and charges each frame to the row that `charged_to` picks from its
    /// caller and itself. A row's total is what is passed while it is on the path at least once, so
    /// recursion counts once.
    fn costs_by(
        &self,
        charged_to: impl Fn(Option<NameId>, NameId) -> Option<NameId>,
    ) -> Vec<Cost<'_>> {
        let stacks = &self.profile.stacks;
        let charges = |id: StackId| {
            let frames_of = |id: StackId| &self.frames[stacks[id].location];
            let mut caller = stacks[id].caller.and_then(|caller| frames_of(caller).last().copied());
            let charged_to = &charged_to;
            frames_of(id).iter().map(move |&row| charged_to(caller.replace(row), row))
        };
        let mut costs = self.rows.map(|&(ref name, example)| {
            let plain_name = &self.profile.functions[example.function].name;
            Cost { name, plain_name, example, self_value: 0, total: 0 }
        });
        // For each row: how often it is on the path, and what had been passed when it was entered.
        let mut open = self.rows.map(|_| (0usize, 0u64));
        let mut passed = 0;
        let children = Children::of(stacks, |stack| stack.caller);
        let (mut current, mut next) = (None, children.first(None));
        loop {
            if let Some(entered) = next {
                let mut leaf = None;
                for charge in charges(entered) {
                    leaf = charge;
                    if let Some((times, passed_before)) = charge.map(|row| &mut open[row]) {
                        *passed_before = if *times == 0 { passed } else { *passed_before };
                        *times += 1;
                    }
                }
                passed += self.values[entered];
                if let Some(row) = leaf {
                    costs[row].self_value += self.values[entered];
                }
                (current, next) = (next, children.first(next));
            } else if let Some(left) = current {
                for row in charges(left).flatten() {
                    let (times, passed_before) = &mut open[row];
                    *times -= 1;
                    costs[row].total += if *times == 0 { passed - *passed_before } else { 0 };
                }
                (current, next) = (stacks[left].caller, children.next_sibling(left));
            } else {
                return costs.values().filter(|cost| cost.total > 0).copied().collect();
            }
        }
    }
}

fn by_total(mut costs: Vec<Cost<'_>>) -> Vec<Cost<'_>> {
    costs.sort_unstable_by_key(|cost| (Reverse(cost.total), cost.name));
    costs
}
