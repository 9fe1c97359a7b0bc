//! Takes like tasks together. A server has one for each request, and they differ only in a number.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::model::*;

/// The tasks of one program that have one name, or that have none of the user's and one function.
pub struct TaskGroup<'a> {
    /// The name that they share.
    pub name: Option<&'a str>,
    /// See [`Task::function`].
    pub function: Option<&'a str>,
    /// The program's name.
    pub program: &'a str,
    /// Those that have samples; never empty.
    pub tasks: Vec<TaskId>,
    /// The sum of their samples.
    pub total: u64,
}

impl TaskGroup<'_> {
    /// `fetch`, `Task-7 (handler)` or `handler`.
    pub fn title(&self) -> String {
        match (self.name, self.function) {
            (Some(name), Some(function)) if name != function => format!("{name} ({function})"),
            (name, function) => name.or(function).unwrap_or("[unnamed]").into(),
        }
    }
}

/// Whether it is the name that a task gets if it is given none.
fn is_default(name: &str) -> bool {
    name.is_empty() || name.strip_prefix("Task-").is_some_and(|it| it.parse::<u64>().is_ok())
}

/// The name that the user has given a task, or else its function's.
pub fn name_of(profile: &Profile, task: TaskId) -> &str {
    let Task { name, function, .. } = &profile.tasks[task];
    function.filter(|_| is_default(name)).map_or(name, |id| &profile.functions[id].name)
}

/// Heaviest first. The profile must be [by task](super::show).
pub fn groups(profile: &Profile) -> Vec<TaskGroup<'_>> {
    let mut totals = profile.tasks.map(|_| None);
    for sample in profile.samples() {
        sample.task.inspect(|&task| *totals[task].get_or_insert(0) += sample.value);
    }
    let (mut groups, mut places) = (Vec::<TaskGroup<'_>>::new(), FxHashMap::default());
    for (id, task) in profile.tasks.iter() {
        let Some(total) = totals[id] else { continue };
        let function = task.function.map(|id| profile.functions[id].name.as_str());
        let (name, program) = (task.name.as_str(), profile.images[task.image].program());
        let likeness = if is_default(name) { Err(function) } else { Ok(name) };
        let place = *places.entry((program, likeness)).or_insert(groups.len());
        let name = Some(name).filter(|name| !name.is_empty());
        if place == groups.len() {
            groups.push(TaskGroup { name, function, program, tasks: Vec::new(), total: 0 });
        }
        let group = &mut groups[place];
        group.name = group.name.filter(|&own| Some(own) == name);
        group.function = group.function.filter(|&own| Some(own) == function);
        group.tasks.push(id);
        group.total += total;
    }
    groups.sort_by_key(|group| Reverse(group.total));
    groups
}
