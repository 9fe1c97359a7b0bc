//! Reports by function: the table, the tree and the callers.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{CallTree, Cost, FlatProfile};
use softstep_profile::filter::Glob;
use softstep_profile::model::Unit;

use crate::terminal::{self, Page};
use crate::units::{CELL_WIDTH, amount_and_share, count};

/// Unless told otherwise, the tree leaves out what is under one part in this many.
const TREE_RATIO: u64 = 200;

/// Deeper nodes show their depth as a number, so that lines stay on the screen.
const MAX_INDENT: usize = 40;

fn header(page: &mut Page<'_>, subject: &str) -> io::Result<()> {
    let (own, total) = ("self", "total");
    page.line(format!("{own:>CELL_WIDTH$} {total:>CELL_WIDTH$}  {subject}"))
}

fn row(page: &mut Page<'_>, cost: &Cost<'_>, (unit, whole): (Unit, u64)) -> io::Result<()> {
    let own = amount_and_share(unit, cost.self_value, whole);
    let total = amount_and_share(unit, cost.total, whole);
    page.line(format!("{own} {total}  {}", cost.name))
}

pub fn table(
    page: &mut Page<'_>,
    flat: &FlatProfile<'_>,
    subject: &str,
    limit: usize,
) -> io::Result<()> {
    let whole = flat.total();
    header(page, subject)?;
    page.rows(&flat.costs(), limit, |page, cost| row(page, cost, (flat.unit(), whole)))
}

/// The first rows of that table, with no word of the rest.
pub fn heaviest(page: &mut Page<'_>, flat: &FlatProfile<'_>, limit: usize) -> io::Result<()> {
    let whole = flat.total();
    header(page, "function")?;
    flat.costs().iter().take(limit).try_for_each(|cost| row(page, cost, (flat.unit(), whole)))
}

pub fn callers(
    page: &mut Page<'_>,
    flat: &FlatProfile<'_>,
    function: &Glob,
    limit: usize,
) -> io::Result<()> {
    let whole = flat.total();
    let mut callees = flat.costs();
    callees.retain(|cost| function.matches(cost.name) || function.matches(cost.plain_name));
    if callees.is_empty() {
        terminal::warning(
            "no sampled function matches --callers; for part of a name, use '*part*'",
        );
        return Ok(());
    }
    header(page, "function")?;
    page.rows(&callees, limit, |page, cost| row(page, cost, (flat.unit(), whole)))?;
    page.line("")?;
    match flat.callers(|name| function.matches(name)).as_slice() {
        [] => page.line("It has no callers: it is always the root of its stack."),
        callers => {
            header(page, "when called from")?;
            page.rows(callers, limit, |page, cost| row(page, cost, (flat.unit(), whole)))
        }
    }
}

pub fn tree(page: &mut Page<'_>, profile: &Profile, limit: Option<usize>) -> io::Result<()> {
    let (tree, whole) = (CallTree::of(profile), profile.total());
    let totals = tree.totals();
    let shown = match limit {
        Some(limit) => tree.heaviest_nodes(&totals, 0, limit),
        None => tree.heaviest_nodes(&totals, whole / TREE_RATIO, usize::MAX),
    };
    header(page, "function")?;
    for &(id, depth) in &shown {
        let mut name = "  ".repeat(depth.min(MAX_INDENT));
        if depth > MAX_INDENT {
            name += &format!("({depth}) ");
        }
        name += &tree.names[tree.nodes[id].frame];
        let cost = Cost {
            name: &name,
            plain_name: "",
            self_value: tree.self_value(id),
            total: totals[id],
        };
        row(page, &cost, (profile.unit(), whole))?;
    }
    match tree.nodes.len() - shown.len() {
        0 => Ok(()),
        rest => page.line(format!("... and {}; --limit 0 shows all", count(rest, "lighter call"))),
    }
}
