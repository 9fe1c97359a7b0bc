//! A dump for people: the deadlocks, and then each process, with like threads and tasks taken together.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;

use softstep_profile::Profile;
use softstep_profile::model::{ObjectKind, Place, StackId};
use softstep_profile::names::shorten;
use softstep_recorder::dump::{Deadlock, Holder};

use super::Shown;
use super::tasks::Tasks;
use crate::terminal::Page;
use crate::units::{command_line, count};

/// How many threads or holders a line names.
const NAMED: usize = 8;
const FRAME_INDENT: &str = "      ";
const NO_STACK: &str = "[no stack: only perf events show where a running thread is]";

struct Printer<'a> {
    profile: &'a Profile,
    threads: &'a [Shown<'a>],
    by_tid: HashMap<u32, &'a Shown<'a>>,
}

pub fn print(
    page: &mut Page<'_>,
    profile: &Profile,
    threads: &[Shown],
    tasks: &Tasks,
    deadlocks: &[Deadlock],
) -> io::Result<()> {
    let printer =
        Printer { profile, threads, by_tid: threads.iter().map(|it| (it.tid, it)).collect() };
    deadlocks.iter().try_for_each(|deadlock| printer.deadlock(page, deadlock))?;
    threads.chunk_by(|a, b| a.pid == b.pid).try_for_each(|own| {
        printer.process(page, own)?;
        print_tasks(page, tasks, own[0].pid)
    })
}

/// Those that are in one state at one stack are taken together.
fn print_tasks(page: &mut Page<'_>, tasks: &Tasks, pid: u32) -> io::Result<()> {
    // Stacks that differ only in how their code was compiled look the same.
    let lines =
        |stack| Vec::from_iter(tasks.profile.lines_of(stack).map(|it| (it.function, it.line)));
    for group in grouped(tasks.in_process(pid), |task| (task.state, lines(task.stack))) {
        let first = group[0];
        let who = match group.len() {
            1 => format!("Task {}", first.title),
            number if group.iter().all(|it| it.title == first.title) => {
                format!("{number} tasks {}", first.title)
            }
            number => format!("{number} tasks, {}", list(group.iter().map(|it| it.title.into()))),
        };
        let place =
            if first.state == "running" { format!(" on tid {}", first.tid) } else { String::new() };
        let awaiter =
            first.awaited_by.filter(|_| group.iter().all(|it| it.awaited_by == first.awaited_by));
        let awaiter = awaiter.map(|name| format!("; awaited by {name}")).unwrap_or_default();
        page.line(format!("  {who}: {}{place}{awaiter}", first.state))?;
        print_stack(page, tasks.profile, first.stack)?;
        page.line("")?;
    }
    Ok(())
}

/// In the order of each group's first.
fn grouped<'a, T, K: Hash + Eq>(
    items: impl Iterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
) -> Vec<Vec<&'a T>> {
    let (mut groups, mut places) = (Vec::<Vec<&T>>::new(), HashMap::new());
    for item in items {
        match *places.entry(key(item)).or_insert(groups.len()) {
            place if place == groups.len() => groups.push(vec![item]),
            place => groups[place].push(item),
        }
    }
    groups
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(NAMED);
    let text = Vec::from_iter(items.take(NAMED)).join(", ");
    if more == 0 { text } else { format!("{text} and {more} more") }
}

fn thread_text(thread: &Shown) -> String {
    format!("{} (tid {})", thread.name, thread.tid)
}

impl Printer<'_> {
    fn deadlock(&self, page: &mut Page<'_>, deadlock: &Deadlock) -> io::Result<()> {
        let verdict = if deadlock.is_certain {
            "Deadlock"
        } else {
            "Deadlock, unless a process outside this tree helps"
        };
        page.line(match deadlock.threads.len() {
            1 => format!("{verdict}: a thread waits for itself"),
            number => format!("{verdict}: {number} threads wait for each other"),
        })?;
        for thread in deadlock.threads.iter().map(|&at| &self.threads[at]) {
            page.line(format!(
                "  {} {}",
                thread_text(thread),
                self.wait(thread).unwrap_or_default()
            ))?;
        }
        page.line("")
    }

    fn process(&self, page: &mut Page<'_>, threads: &[Shown]) -> io::Result<()> {
        let command = command_line(&self.profile.image_of(&threads[0].sample).command);
        page.line(format!(
            "Process {}, with {}: {command}",
            threads[0].pid,
            count(threads.len(), "thread")
        ))?;
        let groups = grouped(threads.iter(), |it| {
            (it.sample.state, it.sample.stack, &it.awaited, it.holders)
        });
        for group in groups {
            let names = list(group.iter().map(|it| thread_text(it)));
            let who = if group.len() == 1 {
                format!("Thread {names}")
            } else {
                format!("{} threads, {names}", group.len())
            };
            let wait = self.wait(group[0]).map(|text| format!("; {text}")).unwrap_or_default();
            page.line("")?;
            page.line(format!("  {who}: {}{wait}", self.profile.states[group[0].sample.state]))?;
            match group[0].has_stack {
                true => print_stack(page, self.profile, group[0].sample.stack)?,
                false => page.line(format!("{FRAME_INDENT}{NO_STACK}"))?,
            }
        }
        page.line("")
    }

    /// `waits for mutex table_lock, held by writer (tid 12)`.
    fn wait(&self, thread: &Shown) -> Option<String> {
        let (awaited, kind) =
            (thread.awaited.as_ref()?, self.profile.objects[thread.sample.object?].kind);
        let holder =
            |&Holder { pid, tid }: &Holder| match (tid, self.by_tid.get(&tid.unwrap_or(pid))) {
                (Some(_), Some(thread)) => thread_text(thread),
                (None, Some(thread)) => {
                    format!("{} (pid {pid})", self.profile.image_of(&thread.sample).program())
                }
                (_, None) => format!("process {pid}"),
            };
        let relation = match kind {
            _ if thread.holders.is_empty() => "",
            _ if kind.is_lock() => ", held by ",
            ObjectKind::Thread | ObjectKind::Child => ": ",
            _ => ", with the other end in ",
        };
        Some(format!("waits for {awaited}{relation}{}", list(thread.holders.iter().map(holder))))
    }
}

fn print_stack(page: &mut Page<'_>, profile: &Profile, stack: StackId) -> io::Result<()> {
    for location in profile.locations_of(stack).map(|id| &profile.locations[id]) {
        for line in &location.lines {
            let place = match (profile.path_of(line.file), line.line, location.place) {
                (Some(path), 0, _) => path.into(),
                (Some(path), number, _) => format!("{path}:{number}"),
                (None, _, Place::Native { module, .. }) => profile.modules[module].name().into(),
                (None, ..) => String::new(),
            };
            let name =
                shorten(&profile.functions[line.function].name, page.room(FRAME_INDENT.len()));
            page.line(format!("{FRAME_INDENT}{name}  {place}"))?;
        }
    }
    Ok(())
}
