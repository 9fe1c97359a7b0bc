//! A dump for programs. `docs/waits.md` describes the fields.

use serde_json::{Value, json};
use softstep_profile::Profile;
use softstep_profile::model::{Line, StackId};
use softstep_recorder::dump::Deadlock;

use super::Shown;
use super::tasks::{ShownTask, Tasks};

pub fn document(
    profile: &Profile,
    threads: &[Shown],
    tasks: &Tasks,
    deadlocks: &[Deadlock],
) -> Value {
    let processes = threads.chunk_by(|a, b| a.pid == b.pid).map(|own| {
        let image = profile.image_of(&own[0].sample);
        json!({
            "pid": own[0].pid,
            "parent_pid": profile.parent_pid(image.process),
            "command": image.command,
            "threads": Value::from_iter(own.iter().map(|it| thread(profile, it))),
        "tasks": Value::from_iter(tasks.in_process(own[0].pid).map(|it| task(tasks.profile, it))),
        })
    });
    let deadlocks = deadlocks.iter().map(|deadlock| {
        let members = deadlock.threads.iter().map(|&at| &threads[at]);
        json!({
            "is_certain": deadlock.is_certain,
            "threads": Value::from_iter(members.map(|it| json!({"pid": it.pid, "tid": it.tid, "name": it.name}))),
        })
    });
    json!({"deadlocks": Value::from_iter(deadlocks), "processes": Value::from_iter(processes)})
}

fn thread(profile: &Profile, shown: &Shown) -> Value {
    let state = profile.states[shown.sample.state];
    let waits_for = shown.sample.object.map(|id| &profile.objects[id]).map(|object| {
        json!({
            "kind": object.kind.word(),
            "name": object.name,
            "address": object.address,
            "text": shown.awaited,
            "holders": Value::from_iter(shown.holders.iter().map(|it| json!({"pid": it.pid, "tid": it.tid}))),
        })
    });
    json!({
        "tid": shown.tid,
        "name": shown.name,
        "state": state.word(),
        "system_call": state.system_call(),
        "waits_for": waits_for,
        "frames": if shown.has_stack { frames(profile, shown.sample.stack) } else { json!([]) },
    })
}

fn task(profile: &Profile, task: &ShownTask) -> Value {
    json!({
        "name": task.title,
        "tid": task.tid,
        "state": task.state,
        "awaited_by": task.awaited_by,
        "frames": frames(profile, task.stack),
    })
}

fn frames(profile: &Profile, stack: StackId) -> Value {
    let frame = |line: &Line| {
        let function = &profile.functions[line.function];
        json!({
            "function": function.name,
            "language": function.language.as_ref().map(|it| it.name()),
            "file": profile.path_of(line.file),
            "line": Some(line.line).filter(|&line| line != 0),
        })
    };
    profile.lines_of(stack).map(frame).collect()
}
