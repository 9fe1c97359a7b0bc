//! A critical path as a tree of who waited for whom, and as a list of steps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use softstep_profile::analysis::{
    CriticalPath, LinkId, OwnCode, Step, common_names, functions_from_libc,
};
use softstep_profile::model::{StackId, State, Table, TaskId, ThreadId};
use softstep_profile::names::{FunctionNames, shorten};
use softstep_profile::{Profile, tasks};

use crate::terminal::Page;
use crate::units::{CELL_WIDTH, amount_and_share, command_line, count, time};

/// Unless told otherwise, what is under one part in this many of the path is left out.
const NOTABLE_RATIO: u64 = 100;
const NAMES: usize = 3;
const FUNCTION_WIDTH: usize = 60;

/// Something that threads on the path did, or waited for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Activity {
    /// Such as `running` or `waits for a pipe`.
    pub text: String,
    /// The innermost of the user's functions, or else the innermost of any.
    pub function: Option<String>,
    /// Whether the thread that ended the wait is a guess.
    pub is_guess: bool,
}

/// The rows that follow one, and are deeper, are the time of those that it waited for.
#[derive(Default)]
pub struct PathRow {
    pub depth: usize,
    pub activity: Activity,
    pub total_ns: u64,
    /// The threads that were waited for; for the first row, the chosen ones.
    pub threads: BTreeSet<ThreadId>,
    /// The tasks among them, in place of their threads.
    pub tasks: BTreeSet<TaskId>,
}

impl PathRow {
    fn add(&mut self, thread: ThreadId, task: Option<TaskId>) {
        match task {
            Some(task) => self.tasks.insert(task),
            None => self.threads.insert(thread),
        };
    }

    /// `task fetch`, `3 tasks handle and thread worker of app`. It is empty if nobody was waited for.
    fn who(&self, profile: &Profile) -> String {
        let names = BTreeSet::from_iter(self.tasks.iter().map(|&id| tasks::name_of(profile, id)));
        let tasks = match (self.tasks.len(), list(names.into_iter().collect())) {
            (0, _) => None,
            (1, name) => Some(format!("task {name}")),
            (number, names) => Some(format!("{number} tasks {names}")),
        };
        let threads =
            (!self.threads.is_empty()).then(|| threads_text(profile, self.threads.iter().copied()));
        Vec::from_iter(threads.into_iter().chain(tasks)).join(" and ")
    }
}

fn list(names: Vec<&str>) -> String {
    match names.split_at(names.len().min(NAMES)) {
        (all, []) => all.join(", "),
        (first, _) => format!("{} and others", first.join(", ")),
    }
}

/// Each row comes before its children, and those come heaviest first.
pub fn rows(profile: &Profile, path: &CriticalPath) -> Vec<PathRow> {
    let names = FunctionNames::of(profile);
    let own_code = OwnCode::of(profile, &names);
    let function_of = |stack: StackId| {
        let functions = || functions_from_libc(profile, stack);
        let found = functions().find(|&id| own_code.is_own(id));
        let found = found.or_else(|| functions().find(|&id| profile.functions[id].is_runtime()));
        found.or_else(|| functions().next()).map(|id| profile.functions[id].name.clone())
    };
    let mut tree = Tree { rows: vec![(0, PathRow::default())], places: HashMap::new() };
    let mut of_link = Table::<LinkId, usize>::default();
    for link in path.links.values() {
        let (text, function) =
            (format!("waits for {}", link.awaited(profile)), link.stack.and_then(function_of));
        let parent = link.parent.map_or(0, |parent| of_link[parent]);
        of_link.push(tree.child(parent, Activity { text, function, is_guess: link.is_guess }));
        tree.rows[parent].1.add(link.waiter, link.task);
    }
    let mut known = HashMap::new();
    for piece in &path.pieces {
        let (sample, parent) = (piece.sample, piece.link.map_or(0, |link| of_link[link]));
        let key = (
            parent,
            sample.state,
            sample.is_suspended,
            sample.stack,
            sample.object.filter(|_| piece.is_last_wait),
        );
        let place = *known.entry(key).or_insert_with(|| {
            let text = match (piece.awaited(profile), profile.states[sample.state]) {
                (Some(awaited), _) => format!("waits for {awaited}"),
                (None, State::Queued) if sample.is_suspended => {
                    "is ready, and waits for its thread".into()
                }
                (None, _) if sample.is_suspended => "is suspended".into(),
                (None, State::Queued) => "waits for a CPU".into(),
                (None, state) => state.to_string(),
            };
            tree.child(
                parent,
                Activity { text, function: function_of(sample.stack), is_guess: false },
            )
        });
        tree.rows[place].1.total_ns += sample.value;
        tree.rows[parent].1.add(sample.thread, sample.task);
    }
    tree.in_order()
}

/// Each row has its parent's place, which is before its own.
struct Tree {
    rows: Vec<(usize, PathRow)>,
    places: HashMap<(usize, Activity), usize>,
}

impl Tree {
    fn child(&mut self, parent: usize, activity: Activity) -> usize {
        *self.places.entry((parent, activity.clone())).or_insert_with(|| {
            let depth = self.rows[parent].1.depth + 1;
            self.rows.push((parent, PathRow { depth, activity, ..PathRow::default() }));
            self.rows.len() - 1
        })
    }

    fn in_order(mut self) -> Vec<PathRow> {
        let mut children = vec![Vec::new(); self.rows.len()];
        for place in (1..self.rows.len()).rev() {
            let (parent, total_ns) = (self.rows[place].0, self.rows[place].1.total_ns);
            self.rows[parent].1.total_ns += total_ns;
            children[parent].extend((total_ns > 0).then_some((total_ns, Reverse(place))));
        }
        let (mut ordered, mut pending) = (Vec::new(), vec![0]);
        while let Some(place) = pending.pop() {
            children[place].sort();
            pending.extend(children[place].iter().map(|&(_, Reverse(child))| child));
            ordered.push(std::mem::take(&mut self.rows[place].1));
        }
        ordered
    }
}

/// `thread worker of app`, `3 threads of cc1, as`.
pub fn threads_text(profile: &Profile, threads: impl IntoIterator<Item = ThreadId>) -> String {
    // A thread that has run several programs counts once, with the last.
    let places = threads.into_iter().map(|id| {
        let thread = &profile.threads[id];
        ((profile.images[thread.image].process, thread.tid), id)
    });
    let threads = Vec::from_iter(BTreeMap::from_iter(places).into_values());

    let programs = BTreeSet::from_iter(
        threads.iter().map(|&id| profile.images[profile.threads[id].image].program()),
    );
    let names = common_names(profile, &threads);
    // Most threads have their program's name, cut to what the kernel keeps.
    let is_telling = |name: &&str| !programs.iter().any(|program| program.starts_with(name));
    let names = list(names.iter().map(String::as_str).filter(is_telling).collect());
    let programs = list(programs.into_iter().collect());
    match (threads.len(), names.is_empty()) {
        (1, true) => format!("{programs} (tid {})", profile.threads[threads[0]].tid),
        (1, false) => format!("thread {names} of {programs}"),
        (number, true) => format!("{number} threads of {programs}"),
        (number, false) => format!("{number} threads {names} of {programs}"),
    }
}

pub fn print(
    page: &mut Page<'_>,
    profile: &Profile,
    steps: &[Step],
    rows: &[PathRow],
    limit: Option<usize>,
) -> io::Result<()> {
    let whole_ns = profile.total();
    let least_ns = if limit.is_some() { 0 } else { whole_ns / NOTABLE_RATIO };
    let cell = |ns| amount_and_share(profile.unit(), ns, whole_ns);
    let limit = limit.unwrap_or(usize::MAX);
    let notable = Vec::from_iter(steps.iter().filter(|step| step.total_ns >= least_ns));
    if notable.len() > 1 {
        page.line(format!("{:>CELL_WIDTH$} {:>10} {:>10}  step", "total", "self", "from"))?;
        page.rows(&notable, limit, |page, step| {
            // A compiler's folder would leave no room for its arguments.
            let mut words = profile.images[step.image].command.clone();
            if let [path, _, ..] = &mut words[..] {
                path.drain(..path.rfind('/').map_or(0, |at| at + 1));
            }
            let command = command_line(&words);
            let (own, from, indent) =
                (time(step.self_ns), time(step.start_ns), "  ".repeat(step.depth));
            page.line(format!("{} {own:>10} {from:>10}  {indent}{command}", cell(step.total_ns)))
        })?;
        if let brief @ 1.. = steps.len() - notable.len() {
            page.line(format!("... and {} under 1%; --limit 0 shows all", count(brief, "step")))?;
        }
        page.line("")?;
    }
    page.line(format!("{:>CELL_WIDTH$}  who waited for whom", "total"))?;
    page.rows(
        &Vec::from_iter(rows.iter().filter(|row| row.total_ns >= least_ns)),
        limit,
        |page, row| {
            let Activity { text, function, is_guess } = &row.activity;
            let place = function
                .as_ref()
                .map(|name| format!(" in {}", shorten(name, FUNCTION_WIDTH)))
                .unwrap_or_default();
            let text = match (row.depth, row.who(profile), is_guess) {
                (0, who, _) => who,
                (_, who, _) if who.is_empty() => format!("{text}{place}"),
                (_, who, false) => format!("{text}{place}: {who}"),
                (_, who, true) => format!("{text}{place}: at a guess, {who}"),
            };
            page.line(format!("{}  {}{text}", cell(row.total_ns), "  ".repeat(row.depth)))
        },
    )?;
    page.line("")
}
