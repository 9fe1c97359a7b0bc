//! Which file a profile is of. pprof takes the first mapping for that, and has room for only one.

use std::collections::BTreeMap;

use softstep_profile::Profile;
use softstep_profile::model::{Module, ModuleId, Place, Sample, StackId, Table};

pub enum MainBinary<'a> {
    Module(ModuleId),
    /// The profile has no module for it, only its path or name in a command.
    Named(&'a str),
}

/// The executable of the program that has the most weight. For a script that is its interpreter.
pub fn find<'a>(profile: &'a Profile, samples: &[Sample]) -> Option<MainBinary<'a>> {
    let programs = profile.threads.map(|thread| profile.images[thread.image].program());
    let program_of = |sample: &Sample| programs[sample.thread];
    let program = heaviest(samples.iter().map(|it| (program_of(it), it.value)))?;
    let own = || samples.iter().filter(|&it| program_of(it) == program);
    let command = &profile.image_of(own().next()?).command;

    // The name in a command may be a link's or a title, so the stacks are asked first.
    let executables = outermost_executables(profile);
    let on_stacks = own().filter_map(|it| Some((executables[it.stack]?, it.value)));
    let is_named = |id: ModuleId| profile.modules[id].name() == program;
    let mut modules = profile.modules.iter().map(|(id, _)| id);
    let module = heaviest(on_stacks.clone().filter(|&(id, _)| is_named(id)))
        .or_else(|| heaviest(on_stacks))
        .or_else(|| modules.find(|&id| is_named(id)));
    module.map(MainBinary::Module).or_else(|| Some(MainBinary::Named(command.first()?)))
}

fn heaviest<K: Ord>(weights: impl Iterator<Item = (K, u64)>) -> Option<K> {
    let mut sums = BTreeMap::<K, u64>::new();
    weights.for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums.into_iter().max_by_key(|&(_, weight)| weight).map(|(key, _)| key)
}

/// Only its name tells a module from a library, a plug-in or the kernel's code.
fn may_be_executable(module: &Module) -> bool {
    let name = module.name().trim_end_matches(" (deleted)");
    !(name.starts_with('[')
        || name.contains(".so.")
        || [".so", ".node", ".ko", "vmlinux"].iter().any(|end| name.ends_with(end)))
}

fn outermost_executables(profile: &Profile) -> Table<StackId, Option<ModuleId>> {
    let executables = profile.modules.map(may_be_executable);
    let mut found: Table<StackId, Option<ModuleId>> = Table::default();
    for stack in profile.stacks.values() {
        let own = match profile.locations[stack.location].place {
            Place::Native { module, .. } if executables[module] => Some(module),
            _ => None,
        };
        found.push(stack.caller.and_then(|caller| found[caller]).or(own));
    }
    found
}
