//! The tasks of a dump.

use std::collections::HashSet;

use softstep_profile::model::{Profile, StackId, State, Task, TaskId};

/// One task that is on no thread, or that a thread runs.
pub struct ShownTask<'a> {
    pub pid: u32,
    pub tid: u32,
    /// Its name, or else its function's.
    pub title: &'a str,
    /// `running`, `ready` or `suspended`.
    pub state: &'static str,
    /// Its frames, under those of the tasks that await it.
    pub stack: StackId,
    pub awaited_by: Option<&'a str>,
}

/// The tasks of a dump.
pub struct Tasks<'a> {
    /// The dump by task, which has their stacks.
    pub profile: &'a Profile,
    all: Vec<ShownTask<'a>>,
}

impl<'a> Tasks<'a> {
    /// For a profile that is by task.
    pub fn of(profile: &'a Profile) -> Self {
        Self { profile, all: tasks_of(profile) }
    }

    pub fn in_process(&self, pid: u32) -> impl Iterator<Item = &ShownTask<'_>> {
        self.all.iter().filter(move |task| task.pid == pid)
    }
}

fn tasks_of(profile: &Profile) -> Vec<ShownTask<'_>> {
    let title = |id: TaskId| match &profile.tasks[id] {
        Task { name, function: Some(function), .. } if name.is_empty() => {
            profile.functions[*function].name.as_str()
        }
        task => &task.name,
    };
    let running = HashSet::<_>::from_iter(
        profile.samples().filter(|it| !it.is_suspended).filter_map(|it| it.task),
    );
    // A thread of a pool stands for the task that it works for.
    let samples = profile
        .samples()
        .filter(|it| !(it.is_suspended && it.task.is_some_and(|it| running.contains(&it))));
    let shown = samples.filter_map(|sample| {
        let state = match profile.states[sample.state] {
            _ if !sample.is_suspended => "running",
            State::Queued => "ready",
            _ => "suspended",
        };
        Some(ShownTask {
            pid: profile.processes[profile.image_of(&sample).process].pid,
            tid: profile.threads[sample.thread].tid,
            title: title(sample.task?),
            state,
            stack: sample.stack,
            awaited_by: profile.tasks[sample.task?].awaited_by.map(title),
        })
    });
    shown.collect()
}
