//! Reports by function: the table, the tree and the callers.

use std::io;

use softstep_profile::analysis::{CallTree, Cost};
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

fn row(page: &mut Page<'_>, cost: &Cost<'_>, (unit, whole_ns): (Unit, u64)) -> io::Result<()> {
    let own = amount_and_share(unit, cost.self_ns, whole_ns);
    let total = amount_and_share(unit, cost.total_ns, whole_ns);
    page.line(format!("{own} {total}  {}", cost.name))
}

pub fn table(page: &mut Page<'_>, tree: &CallTree, subject: &str, limit: usize) -> io::Result<()> {
    let whole_ns = tree.total_ns();
    header(page, subject)?;
    page.rows(&tree.costs(), limit, |page, cost| row(page, cost, (tree.unit, whole_ns)))
}

/// The first rows of that table, with no word of the rest.
pub fn heaviest(page: &mut Page<'_>, tree: &CallTree, limit: usize) -> io::Result<()> {
    header(page, "function")?;
    tree.costs()
        .iter()
        .take(limit)
        .try_for_each(|cost| row(page, cost, (tree.unit, tree.total_ns())))
}

pub fn callers(
    page: &mut Page<'_>,
    tree: &CallTree,
    function: &Glob,
    limit: usize,
) -> io::Result<()> {
    let whole_ns = tree.total_ns();
    let mut callees = tree.costs();
    callees.retain(|cost| function.matches(cost.name));
    if callees.is_empty() {
        terminal::warning(
            "no sampled function matches --callers; for part of a name, use '*part*'",
        );
        return Ok(());
    }
    header(page, "function")?;
    page.rows(&callees, limit, |page, cost| row(page, cost, (tree.unit, whole_ns)))?;
    page.line("")?;
    match tree.callers(|name| function.matches(name)).as_slice() {
        [] => page.line("It has no callers: it is always the root of its stack."),
        callers => {
            header(page, "when called from")?;
            page.rows(callers, limit, |page, cost| row(page, cost, (tree.unit, whole_ns)))
        }
    }
}

pub fn tree(page: &mut Page<'_>, tree: &CallTree, limit: Option<usize>) -> io::Result<()> {
    let whole_ns = tree.total_ns();
    let shown = match limit {
        Some(limit) => tree.heaviest_nodes(0, limit),
        None => tree.heaviest_nodes(whole_ns / TREE_RATIO, usize::MAX),
    };
    header(page, "function")?;
    for &id in &shown {
        let node = &tree.nodes[id];
        let mut name = "  ".repeat(node.depth.min(MAX_INDENT));
        if node.depth > MAX_INDENT {
            name += &format!("({}) ", node.depth);
        }
        name += &tree.names[node.name];
        let cost = Cost { name: &name, self_ns: node.self_ns, total_ns: node.total_ns };
        row(page, &cost, (tree.unit, whole_ns))?;
    }
    match tree.nodes.len() - shown.len() {
        0 => Ok(()),
        rest => page.line(format!("... and {}; --limit 0 shows all", count(rest, "lighter call"))),
    }
}
