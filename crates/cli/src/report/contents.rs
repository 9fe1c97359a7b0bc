//! What a report has in it, whether it is printed as text or as JSON.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::str::FromStr;

use softstep_profile::Profile;
use softstep_profile::analysis::{
    ContendedLock, Cost, CriticalPath, FlatProfile, Relevance, Step, ThreadGroup, WallTime,
    by_label, by_process, by_thread, contended_locks, thread_groups,
};
use softstep_profile::filter::Glob;
use softstep_profile::model::{ImageId, ThreadId};
use softstep_profile::names::FunctionNames;
use softstep_profile::tasks::{self, TaskGroup};

use super::path::{self, PathRow};
use crate::terminal;

pub struct Request<'a> {
    pub subject: Subject<'a>,
    pub sort: Option<Sort>,
}

pub enum Subject<'a> {
    /// By function, and for wall time by thread first.
    Overview,
    /// Who waited for whom, and then by function.
    Path(&'a CriticalPath),
    Tree,
    Callers(&'a Glob),
    Callees(&'a Glob),
    Groups(&'a Grouping),
}

#[derive(Clone)]
pub enum Grouping {
    Function,
    Line,
    File,
    Library,
    Process,
    Thread,
    Task,
    Lock,
    Label(String),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sort {
    /// The cost in the function itself
    #[value(name = "self")]
    Own,
    /// The cost with its callees
    Total,
}

/// What the rows of a table of self and total costs are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    Functions,
    Lines,
    Files,
    Libraries,
    Callers,
    Callees,
}

/// Takes the parts of a report, in order. All rows come heaviest first.
pub trait Output {
    /// `whole` is what the shares are of.
    fn costs(&mut self, rows: Rows, costs: &[Cost<'_>], whole: u64) -> io::Result<()>;
    fn tree(&mut self) -> io::Result<()>;
    fn processes(&mut self, rows: &[(ImageId, u64)]) -> io::Result<()>;
    fn threads(&mut self, rows: &[((ThreadId, &str), u64)]) -> io::Result<()>;
    /// `rest` is the sum of the samples that have no task.
    fn tasks(&mut self, groups: &[TaskGroup<'_>], rest: u64) -> io::Result<()>;
    fn label_values(&mut self, key: &str, rows: &[(Option<&str>, u64)]) -> io::Result<()>;
    fn locks(&mut self, locks: &[ContendedLock]) -> io::Result<()>;
    /// The steps are in the order of time, and the rows are a tree.
    fn critical_path(&mut self, steps: &[Step], rows: &[PathRow]) -> io::Result<()>;
    /// `listed_ns` is the time that the table of functions after it covers.
    fn thread_groups(&mut self, groups: &[ThreadGroup<'_>], listed_ns: u64) -> io::Result<()>;
}

impl FromStr for Grouping {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "function" => Ok(Self::Function),
            "line" => Ok(Self::Line),
            "file" => Ok(Self::File),
            "library" => Ok(Self::Library),
            "process" => Ok(Self::Process),
            "thread" => Ok(Self::Thread),
            "task" => Ok(Self::Task),
"lock" => Ok(Self::Lock),
            _ => (text.strip_prefix("label:").filter(|key| !key.is_empty()))
                .map(|key| Self::Label(key.into()))
                .ok_or(
                    "expected function, line, file, library, process, thread, task, lock or label:KEY",
                ),
        }
    }
}

/// Most imports know nothing of threads, and would show all their time as one thread's, running.
fn knows_threads(profile: &Profile) -> bool {
    profile.threads.values().any(|thread| thread.tid != 0)
        || profile.sums().all.running < profile.total()
}

impl Request<'_> {
    pub fn write(&self, profile: &Profile, out: &mut dyn Output) -> io::Result<()> {
        let mut table = |rows, flat: FlatProfile<'_>| self.table(out, rows, &flat, flat.costs());
        match self.subject {
            Subject::Overview if profile.is_wall() && knows_threads(profile) => {
                self.wall_overview(profile, out)
            }
            Subject::Overview | Subject::Groups(Grouping::Function) => {
                table(Rows::Functions, FlatProfile::of(profile))
            }
            Subject::Groups(Grouping::Line) => table(Rows::Lines, FlatProfile::by_line(profile)),
            Subject::Groups(Grouping::File) => table(Rows::Files, FlatProfile::by_file(profile)),
            Subject::Groups(Grouping::Library) => {
                table(Rows::Libraries, FlatProfile::by_library(profile))
            }
            Subject::Groups(Grouping::Process) => out.processes(&by_process(profile)),
            Subject::Groups(Grouping::Thread) => out.threads(&by_thread(profile)),
            Subject::Groups(Grouping::Task) => {
                let groups = tasks::groups(profile);
                out.tasks(&groups, profile.total() - groups.iter().map(|it| it.total).sum::<u64>())
            }
            Subject::Groups(Grouping::Label(key)) => {
                let rows = by_label(profile, key);
                if rows.iter().all(|(value, _)| value.is_none()) {
                    terminal::warning(&format!("no sample has the label {key}"));
                }
                out.label_values(key, &rows)
            }
            Subject::Groups(Grouping::Lock) => out.locks(&contended_locks(profile)),
            Subject::Path(critical) => {
                out.critical_path(&critical.steps(profile), &path::rows(profile, critical))?;
                let flat = FlatProfile::of(profile);
                self.table(out, Rows::Functions, &flat, flat.costs())
            }
            Subject::Tree => out.tree(),
            Subject::Callers(function) => self.neighbours(profile, out, Rows::Callers, function),
            Subject::Callees(function) => self.neighbours(profile, out, Rows::Callees, function),
        }
    }

    fn table(
        &self,
        out: &mut dyn Output,
        rows: Rows,
        flat: &FlatProfile<'_>,
        mut costs: Vec<Cost<'_>>,
    ) -> io::Result<()> {
        match self.sort {
            Some(Sort::Own) => costs.sort_by_key(|it| Reverse((it.self_value, it.total))),
            Some(Sort::Total) => costs.sort_by_key(|it| Reverse((it.total, it.self_value))),
            None => {}
        }
        out.costs(rows, &costs, flat.total())
    }

    /// The sum of all threads would be mostly idle ones, so they come one by one.
    fn wall_overview(&self, profile: &Profile, out: &mut dyn Output) -> io::Result<()> {
        let (names, wall) = (FunctionNames::of(profile), WallTime::of(profile));
        let values = wall.by_stack(profile, Relevance::Dependent);
        let flat = FlatProfile::new(profile, &names, &values);
        out.thread_groups(&thread_groups(profile, &names, &wall), flat.total())?;
        self.table(out, Rows::Functions, &flat, flat.costs())
    }

    /// The functions that match, and then their callers or callees.
    fn neighbours(
        &self,
        profile: &Profile,
        out: &mut dyn Output,
        rows: Rows,
        function: &Glob,
    ) -> io::Result<()> {
        let flat = FlatProfile::of(profile);
        let (all, Ok(part)) = (flat.costs(), format!("*{function}*").parse());
        let matching = |glob: &Glob| {
            let matches =
                |cost: &&Cost<'_>| glob.matches(cost.name) || glob.matches(cost.plain_name);
            Some(Vec::from_iter(all.iter().filter(matches).copied())).filter(|it| !it.is_empty())
        };
        let Some(chosen) = matching(function).or_else(|| matching(&part)) else {
            terminal::warning(&format!(
                "no sampled function matches '{function}'; if it is a runtime's own, add --frames all"
            ));
            return Ok(());
        };
        let names = HashSet::<_>::from_iter(chosen.iter().map(|cost| cost.name));
        let neighbours = match rows {
            Rows::Callers => flat.callers(|name| names.contains(name)),
            _ => flat.callees(|name| names.contains(name)),
        };
        self.table(out, Rows::Functions, &flat, chosen)?;
        self.table(out, rows, &flat, neighbours)
    }
}
