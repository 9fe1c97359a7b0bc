//! A report for programs. `docs/reports.md` describes the fields.

use std::io;

use serde_json::{Value, json};
use softstep_profile::Profile;
use softstep_profile::analysis::{
    CallTree, ContendedLock, Cost, Reason, Step, ThreadGroup, sum_by,
};
use softstep_profile::model::{HeapMeasure, ImageId, StackId, State, ThreadId};
use softstep_profile::tasks::{self, TaskGroup};

use super::contents::{Output, Request, Rows};
use super::locks;
use super::path::PathRow;
use crate::input::Input;
use crate::json::amount;

pub fn document(
    input: &Input,
    request: &Request<'_>,
    limit: Option<usize>,
    notes: &[String],
) -> io::Result<Value> {
    let (profile, unit) = (&input.profile, input.profile.unit());
    let mut document = json!({
        "measure": profile.measure.name,
        "unit": unit.word(),
        "total": amount(unit, profile.total()),
        "unfiltered_total": amount(unit, input.unfiltered_total.unwrap_or(profile.total())),
        "warnings": input.warnings,
        "notes": notes,
    });
    if let Some(error) = profile.standard_error() {
        document["standard_error"] = (error.round() as u64).into();
    }
    if profile.heap_measure() == Some(HeapMeasure::Peak) {
        let window_ns = profile.peak_ns();
        document["peak_ns"] = json!([window_ns.start, window_ns.end]);
    }
    let mut json = Json { document, profile, limit: limit.unwrap_or(usize::MAX) };
    request.write(profile, &mut json)?;
    Ok(json.document)
}

struct Json<'a> {
    document: Value,
    profile: &'a Profile,
    limit: usize,
}

impl Json<'_> {
    fn list(&mut self, key: &str, rows: impl Iterator<Item = Value>) -> io::Result<()> {
        self.document[key] = rows.take(self.limit).collect();
        Ok(())
    }
}

fn state_fields((state, reason): (State, Reason), ns: u64) -> Value {
    json!({
        "state": state.word(),
        "system_call": state.system_call(),
        "reason": reason.word(),
        "total": ns,
    })
}

impl Output for Json<'_> {
    fn costs(&mut self, rows: Rows, costs: &[Cost<'_>], _: u64) -> io::Result<()> {
        let (profile, unit) = (self.profile, self.profile.unit());
        let describe = |cost: &Cost<'_>| {
            let mut row = json!({
                "name": cost.name,
                "self": amount(unit, cost.self_value),
                "total": amount(unit, cost.total),
            });
            if !matches!(rows, Rows::Files | Rows::Libraries) {
                row["function"] = cost.plain_name.into();
                row["language"] = json!(
                    profile.functions[cost.example.function].language.as_ref().map(|it| it.name())
                );
                row["file"] = profile.path_of(cost.example.file).into();
                row["line"] = Some(cost.example.line).filter(|&line| line != 0).into();
            }
            row
        };
        let key = match rows {
            Rows::Functions => "functions",
            Rows::Lines => "lines",
            Rows::Files => "files",
            Rows::Libraries => "libraries",
            Rows::Callers => "callers",
            Rows::Callees => "callees",
        };
        self.list(key, costs.iter().map(describe))
    }

    // A list, since few parsers take objects that are nested as deeply as calls are.
    fn tree(&mut self) -> io::Result<()> {
        let (tree, unit) = (CallTree::of(self.profile), self.profile.unit());
        let totals = tree.totals();
        let nodes = tree.heaviest_nodes(&totals, 0, self.limit).into_iter().map(|(id, depth)| {
            json!({
                "name": &tree.names[tree.nodes[id].frame],
                "depth": depth,
                "self": amount(unit, tree.self_value(id)),
                "total": amount(unit, totals[id]),
            })
        });
        self.list("tree", nodes)
    }

    fn processes(&mut self, rows: &[(ImageId, u64)]) -> io::Result<()> {
        let profile = self.profile;
        let describe = |&(image, total): &(ImageId, u64)| {
            let image = &profile.images[image];
            json!({
                "name": image.program(),
                "pid": profile.processes[image.process].pid,
                "command": image.command,
                "total": amount(profile.unit(), total),
            })
        };
        self.list("processes", rows.iter().map(describe))
    }

    fn threads(&mut self, rows: &[((ThreadId, &str), u64)]) -> io::Result<()> {
        let profile = self.profile;
        let describe = |&((thread, name), total): &((ThreadId, &str), u64)| {
            let thread = &profile.threads[thread];
            let image = &profile.images[thread.image];
            json!({
                "name": name,
                "tid": thread.tid,
                "pid": profile.processes[image.process].pid,
                "program": image.program(),
                "total": amount(profile.unit(), total),
            })
        };
        self.list("threads", rows.iter().map(describe))
    }

    fn tasks(&mut self, groups: &[TaskGroup<'_>], rest: u64) -> io::Result<()> {
        let unit = self.profile.unit();
        let describe = |group: &TaskGroup<'_>| {
            json!({
                "name": group.name,
                "function": group.function,
                "program": group.program,
                "count": group.tasks.len(),
                "total": amount(unit, group.total),
            })
        };
        self.document["without_task"] = json!(amount(unit, rest));
        self.list("tasks", groups.iter().map(describe))
    }

    fn label_values(&mut self, _: &str, rows: &[(Option<&str>, u64)]) -> io::Result<()> {
        let unit = self.profile.unit();
        let rows =
            rows.iter().map(|&(name, sum)| json!({"name": name, "total": amount(unit, sum)}));
        self.list("labels", rows)
    }

    fn locks(&mut self, locks: &[ContendedLock]) -> io::Result<()> {
        let (profile, limit) = (self.profile, self.limit);
        let frames = |stack: StackId| {
            Vec::from_iter(
                profile.lines_of(stack).map(|it| profile.functions[it.function].name.as_str()),
            )
        };
        let side = |stacks: &mut dyn Iterator<Item = (Option<StackId>, u64)>| {
            let sums =
                sum_by(stacks.map(|(stack, ns)| (stack.map(frames), ns))).into_iter().take(limit);
            Value::from_iter(sums.map(|(frames, ns)| json!({"frames": frames, "total": ns})))
        };
        let describe = |lock: &ContendedLock| {
            json!({
                "name": locks::title(lock),
                "kind": lock.kind.word(),
                "total": lock.lost_ns,
                "guessed": lock.guessed_ns,
                "tids": Value::from_iter(lock.threads.iter().map(|&id| profile.threads[id].tid)),
                "waiters": side(&mut lock.waiters.iter().map(|&(stack, ns)| (Some(stack), ns))),
                "holders": side(&mut lock.holders.iter().copied()),
            })
        };
        self.list("locks", locks.iter().map(describe))
    }

    fn critical_path(&mut self, steps: &[Step], rows: &[PathRow]) -> io::Result<()> {
        let profile = self.profile;
        let describe = |step: &Step| {
            let image = &profile.images[step.image];
            json!({
                "name": image.program(),
                "pid": profile.processes[image.process].pid,
                "command": image.command,
                "depth": step.depth,
                "start_ns": step.start_ns,
                "self": step.self_ns,
                "total": step.total_ns,
            })
        };
        self.list("steps", steps.iter().map(describe))?;
        let describe = |row: &PathRow| {
            json!({
                "depth": row.depth,
                "activity": (row.depth > 0).then_some(&row.activity.text),
                "function": row.activity.function,
                "is_guess": row.activity.is_guess,
                "tids": Value::from_iter(row.threads.iter().map(|&id| profile.threads[id].tid)),
                "tasks": Value::from_iter(row.tasks.iter().map(|&id| tasks::name_of(profile, id))),
                "total": row.total_ns,
            })
        };
        self.list("path", rows.iter().map(describe))
    }

    fn thread_groups(&mut self, groups: &[ThreadGroup<'_>], listed_ns: u64) -> io::Result<()> {
        let (profile, limit) = (self.profile, self.limit);
        let describe = |group: &ThreadGroup<'_>| {
            let threads = Vec::from_iter(group.threads.iter().map(|&id| &profile.threads[id]));
            let states = group.states.iter().map(|&(state, ns)| state_fields(state, ns));
            let stacks = group.activities.iter().take(limit).map(|(activity, ns)| {
                let mut row = state_fields(activity.state, *ns);
                row["frames"] = activity.frames.as_slice().into();
                row
            });
            json!({
                "names": group.names,
                "program": profile.images[threads[0].image].program(),
                "tids": Value::from_iter(threads.iter().map(|thread| thread.tid)),
                "is_task": profile.is_track(group.threads[0]),
            "kind": group.relevance.word(),
                "total": group.total_ns,
                "states": Value::from_iter(states),
                "stacks": Value::from_iter(stacks),
            })
        };
        self.document["active_total"] = listed_ns.into();
        self.list("thread_groups", groups.iter().map(describe))
    }
}
