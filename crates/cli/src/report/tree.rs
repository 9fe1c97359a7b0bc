//! The call tree as text, in which a run of single calls shares a row.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{CallTree, NodeId};
use softstep_profile::origin::own_functions;

use crate::call_path::{self, Call};
use crate::terminal::Page;
use crate::units::{cost_columns, cost_heading, count};

/// Unless told otherwise, the tree leaves out what is under one part in this many.
const TREE_RATIO: u64 = 200;

/// Deeper rows show their depth as a number, so that lines stay on the screen.
const MAX_INDENT: usize = 40;

pub fn print(page: &mut Page<'_>, profile: &Profile, limit: Option<usize>) -> io::Result<()> {
    let (tree, whole) = (CallTree::of(profile), profile.total());
    let (totals, is_own) = (tree.totals(), own_functions(profile));
    let notable = whole / TREE_RATIO;
    let shown = match limit {
        Some(limit) => tree.heaviest_nodes(&totals, 0, limit),
        None => tree.heaviest_nodes(&totals, notable, usize::MAX),
    };
    let call = |&(id, _): &(NodeId, usize)| {
        let name = tree.nodes[id].frame;
        Call { name: tree.names[name].into(), is_own: is_own[tree.names.example(name)] }
    };
    // What a run loses on its way is too little to have a row of its own.
    let run_length = |nodes: &[(NodeId, usize)]| {
        let least = totals[nodes[0].0].saturating_sub(notable.saturating_sub(1));
        let continues = |pair: &&[(NodeId, usize)]| {
            limit.is_none() && pair[1].1 == pair[0].1 + 1 && totals[pair[1].0] >= least
        };
        1 + nodes.windows(2).take_while(continues).count()
    };

    page.row(&cost_heading(), "function")?;
    // The depth in calls of each row above this one that is one of its callers.
    let mut callers = Vec::<usize>::new();
    let mut rest = shown.as_slice();
    while let Some(&(_, depth)) = rest.first() {
        while callers.pop_if(|caller| *caller >= depth).is_some() {}
        let mut indent = "  ".repeat(callers.len().min(MAX_INDENT));
        if callers.len() > MAX_INDENT {
            indent += &format!("({}) ", callers.len());
        }
        let calls = Vec::from_iter(rest[..run_length(rest)].iter().map(call));
        let room = page.room(cost_heading().len() + 4 + indent.len());
        for (index, (text, length)) in call_path::lines(&calls, room).into_iter().enumerate() {
            let last = rest[length - 1].0;
            let columns =
                cost_columns(tree.self_value(last), totals[last], (profile.unit(), whole));
            let continuation = if index > 0 { "> " } else { "" };
            page.line(format!("{columns}  {indent}{continuation}{text}"))?;
            rest = &rest[length..];
        }
        callers.push(depth);
    }
    match tree.nodes.len() - shown.len() {
        0 => Ok(()),
        rest => page.line(format!("... and {}; --limit 0 shows all", count(rest, "lighter call"))),
    }
}
