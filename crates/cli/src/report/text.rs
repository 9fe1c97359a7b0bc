//! A report for people.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{ContendedLock, Cost, Coverage, FlatProfile, Step, ThreadGroup};
use softstep_profile::model::{ImageId, ThreadId, Unit};
use softstep_profile::names::shorten;
use softstep_profile::tasks::TaskGroup;

use super::contents::{Output, Request, Rows};
use super::path::{self, PathRow};
use super::{locks, threads, tree};
use crate::input::Input;
use crate::terminal::Page;
use crate::units::{CELL_WIDTH, amount_and_share, cost_columns, cost_heading, milliseconds};
use crate::{caveats, memory};

const DEFAULT_ROWS: usize = 30;
const DEFAULT_LOCKS: usize = 10;

/// The lines under the total.
pub(super) fn heading(input: &mut Input) -> Vec<String> {
    let (profile, is_filtered) = (&mut input.profile, input.unfiltered_total.is_some());
    if let Some(account) = memory::account(profile, is_filtered) {
        return vec![format!("Coverage: {account}")];
    }
    if is_filtered {
        return Vec::new();
    }
    let mut parts = Vec::from_iter(caveats::cpu_account(&Coverage::of(profile)));
    let mut heap = None;
    if profile.has_heap() {
        heap = Some(memory::overview(profile, is_filtered));
        profile.show_heap(None);
    } else {
        parts.extend(memory::resident(profile, is_filtered));
    }
    let coverage = (!parts.is_empty()).then(|| format!("Coverage: {}", parts.join("; ")));
    coverage.into_iter().chain(heap).collect()
}

pub(super) fn print(
    page: &mut Page<'_>,
    input: &Input,
    heading: &[String],
    request: &Request<'_>,
    limit: Option<usize>,
) -> io::Result<()> {
    let profile = &input.profile;
    input.print_total(page)?;
    heading.iter().try_for_each(|line| page.line(line))?;
    if profile.is_empty() {
        return Ok(());
    }
    page.line("")?;
    request.write(profile, &mut Text { page, profile, limit })
}

/// The first rows of the table of functions, with no word of the rest.
pub fn heaviest(page: &mut Page<'_>, flat: &FlatProfile<'_>, limit: usize) -> io::Result<()> {
    let scale = (flat.unit(), flat.total());
    page.row(&cost_heading(), "function")?;
    flat.costs().iter().take(limit).try_for_each(|cost| row(page, cost, scale))
}

fn row(page: &mut Page<'_>, cost: &Cost<'_>, scale: (Unit, u64)) -> io::Result<()> {
    page.row(&cost_columns(cost.self_value, cost.total, scale), cost.name)
}

/// A row that is a function and then a path. Each is shortened by itself, the path at its start.
fn line_row(
    page: &mut Page<'_>,
    cost: &Cost<'_>,
    path: &str,
    scale: (Unit, u64),
) -> io::Result<()> {
    let columns = cost_columns(cost.self_value, cost.total, scale);
    let Some(at) = cost.name.rfind(path).filter(|&at| at > 0) else {
        return page.row(&columns, cost.name);
    };
    let (function, place) = (cost.name[..at].trim_end(), &cost.name[at..]);
    let room = page.room(columns.len() + 3);
    let file = place.rsplit('/').next().unwrap_or(place);
    let function = shorten(function, room.saturating_sub(file.chars().count() + 2).max(room / 2));
    let place = end_of_path(place, room.saturating_sub(function.chars().count()));
    page.line(format!("{columns}  {function} {place}"))
}

/// As many folders from the end of a path as fit, and always the file's name.
fn end_of_path(path: &str, width: usize) -> String {
    let fits = |text: &str, width| text.chars().nth(width).is_none();
    let ends = || path.match_indices('/').map(|(at, _)| &path[at..]);
    match ends().find(|end| fits(end, width.saturating_sub(1))).or(ends().next_back()) {
        Some(end) if !fits(path, width) => format!("…{end}"),
        _ => path.into(),
    }
}

struct Text<'a, 'b> {
    page: &'a mut Page<'b>,
    profile: &'a Profile,
    limit: Option<usize>,
}

impl Text<'_, '_> {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_ROWS)
    }

    fn sums<K>(
        &mut self,
        heading: &str,
        rows: &[(K, u64)],
        describe: impl Fn(&K) -> String,
    ) -> io::Result<()> {
        let (unit, whole) = (self.profile.unit(), self.profile.total());
        self.page.line(format!("{:>CELL_WIDTH$}  {heading}", "total"))?;
        self.page.rows(rows, self.limit(), |page, (key, sum)| {
            page.line(format!("{}  {}", amount_and_share(unit, *sum, whole), describe(key)))
        })
    }
}

impl Output for Text<'_, '_> {
    fn costs(&mut self, rows: Rows, costs: &[Cost<'_>], whole: u64) -> io::Result<()> {
        let (heading, if_none) = match rows {
            Rows::Functions => ("function", None),
            Rows::Lines => ("line", None),
            Rows::Files => ("file", None),
            Rows::Libraries => ("library", None),
            Rows::Callers => {
                ("when called from", Some("It has no callers: it is always the root of its stack."))
            }
            Rows::Callees => ("callee", Some("It has no callees: all its cost is its own.")),
        };
        if let Some(sentence) = if_none {
            self.page.line("")?;
            if costs.is_empty() {
                return self.page.line(sentence);
            }
        }
        let (profile, scale) = (self.profile, (self.profile.unit(), whole));
        self.page.row(&cost_heading(), heading)?;
        self.page.rows(costs, self.limit(), |page, cost| {
            match (rows, profile.path_of(cost.example.file)) {
                (Rows::Lines, Some(path)) => line_row(page, cost, path, scale),
                (Rows::Files, Some(path)) => {
                    let columns = cost_columns(cost.self_value, cost.total, scale);
                    let path = end_of_path(path, page.room(columns.len() + 2));
                    page.line(format!("{columns}  {path}"))
                }
                _ => row(page, cost, scale),
            }
        })
    }

    fn tree(&mut self) -> io::Result<()> {
        tree::print(self.page, self.profile, self.limit)
    }

    fn processes(&mut self, rows: &[(ImageId, u64)]) -> io::Result<()> {
        let profile = self.profile;
        self.sums(&format!("{:>7}  program", "pid"), rows, |&image| {
            let image = &profile.images[image];
            format!("{:>7}  {}", profile.processes[image.process].pid, image.brief_command())
        })
    }

    fn threads(&mut self, rows: &[((ThreadId, &str), u64)]) -> io::Result<()> {
        let profile = self.profile;
        let heading = format!("{:>7} {:>7}  {:<16} program", "pid", "tid", "thread");
        self.sums(&heading, rows, |&(thread, name)| {
            let thread = &profile.threads[thread];
            let image = &profile.images[thread.image];
            let pid = profile.processes[image.process].pid;
            format!("{pid:>7} {:>7}  {name:<16} {}", thread.tid, image.program())
        })
    }

    fn tasks(&mut self, groups: &[TaskGroup<'_>], rest: u64) -> io::Result<()> {
        let unit = self.profile.unit();
        let describe = |group: &TaskGroup<'_>| {
            let (count, each) =
                (group.tasks.len(), unit.text(group.total / group.tasks.len() as u64));
            format!("{count:>7} {each:>12}  {}, in {}", group.title(), group.program)
        };
        let mut rows = Vec::from_iter(groups.iter().map(|group| (describe(group), group.total)));
        rows.extend((rest > 0).then(|| (format!("{:22}[no task]", ""), rest)));
        self.sums(&format!("{:>7} {:>12}  task", "count", "each"), &rows, String::clone)
    }

    fn label_values(&mut self, key: &str, rows: &[(Option<&str>, u64)]) -> io::Result<()> {
        self.sums(key, rows, |value| value.unwrap_or("[no label]").into())
    }

    fn locks(&mut self, locks: &[ContendedLock]) -> io::Result<()> {
        locks::print(self.page, self.profile, locks, self.limit.unwrap_or(DEFAULT_LOCKS))
    }

    fn critical_path(&mut self, steps: &[Step], rows: &[PathRow]) -> io::Result<()> {
        path::print(self.page, self.profile, steps, rows, self.limit)
    }

    fn thread_groups(&mut self, groups: &[ThreadGroup<'_>], listed_ns: u64) -> io::Result<()> {
        let (profile, limit) = (self.profile, self.limit());
        self.page.rows(groups, limit, |page, group| threads::print(page, profile, group, limit))?;
        let all = if profile.is_by_task() { "All tasks and threads" } else { "All threads" };
        let scope = if listed_ns < profile.total() { ", without their idle time" } else { "" };
        self.page.line(format!("{all}{scope}: {}", milliseconds(listed_ns)))
    }
}
