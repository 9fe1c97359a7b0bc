//! Stacks merged by the names of their frames.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::model::{Id, Interner, Line, Profile, StackId, Table, Unit, id};

id! {
    /// Names a [`Node`].
    NodeId
}
id! {
    /// Names a frame's name in a [`CallTree`].
    NameId
}

/// What makes two frames the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Granularity {
    /// The function's name.
    Function,
    /// The function's name, file and line.
    Line,
}

/// One path from a root. Its parent has a lower id.
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// Its caller.
    pub parent: Option<NodeId>,
    /// Its name.
    pub name: NameId,
    /// How many callers are above it.
    pub depth: usize,
    /// The time in stacks that end here.
    pub self_ns: u64,
    /// The time in stacks that pass through here or end here; never 0.
    pub total_ns: u64,
}

/// The time of one name, wherever it occurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost<'a> {
    /// The name.
    pub name: &'a str,
    /// The time in stacks that end in it.
    pub self_ns: u64,
    /// The time in stacks that hold it, however often.
    pub total_ns: u64,
}

/// The tree of all stacks that have any weight, with inlined functions as frames of their own.
pub struct CallTree {
    /// The frames' names, each once.
    pub names: Table<NameId, String>,
    /// The nodes.
    pub nodes: Table<NodeId, Node>,
    /// The unit of their weights.
    pub unit: Unit,
}

impl CallTree {
    /// The tree of all samples, by function.
    pub fn of(profile: &Profile) -> Self {
        Self::new(profile, &profile.stack_weights(), Granularity::Function)
    }

    /// The tree of stacks with these weights.
    pub fn new(profile: &Profile, weights: &Table<StackId, u64>, by: Granularity) -> Self {
        let mut totals = weights.clone();
        for (id, stack) in profile.stacks.iter().rev() {
            if let Some(caller) = stack.caller {
                totals[caller] += totals[id];
            }
        }

        let mut names = Interner::default();
        let mut known = FxHashMap::default();
        let frames = profile.locations.map(|location| -> Vec<NameId> {
            let name_of = |line: &Line| {
                let number = (by == Granularity::Line).then_some(line.line);
                *(known.entry((line.function, number)))
                    .or_insert_with(|| names.intern(frame_name(profile, line, by)))
            };
            location.lines.iter().rev().map(name_of).collect()
        });

        let mut nodes: Table<NodeId, Node> = Table::default();
        let mut children = FxHashMap::default();
        let mut leaves: Table<StackId, Option<NodeId>> = profile.stacks.map(|_| None);
        for (id, stack) in profile.stacks.iter().filter(|&(id, _)| totals[id] > 0) {
            let mut parent = stack.caller.and_then(|caller| leaves[caller]);
            for &name in &frames[stack.location] {
                let node = *children.entry((parent, name)).or_insert_with(|| {
                    nodes.push(Node {
                        parent,
                        name,
                        depth: parent.map_or(0, |parent| nodes[parent].depth + 1),
                        self_ns: 0,
                        total_ns: 0,
                    })
                });
                nodes[node].total_ns += totals[id];
                parent = Some(node);
            }
            leaves[id] = parent;
            if let Some(leaf) = parent {
                nodes[leaf].self_ns += weights[id];
            }
        }
        let names = names.into_table();
        Self { names, nodes, unit: profile.unit() }
    }

    /// The time in the whole tree.
    pub fn total_ns(&self) -> u64 {
        self.nodes.values().map(|node| node.self_ns).sum()
    }

    /// The nodes, each before its callees, and siblings in the order of `key`.
    pub fn depth_first<K: Ord>(&self, key: impl Fn(&Node) -> K) -> Vec<NodeId> {
        let mut by_parent: Vec<NodeId> = self.nodes.iter().map(|(id, _)| id).collect();
        by_parent.sort_unstable_by_key(|&id| self.nodes[id].parent);

        let mut roots = &[][..];
        let mut children = self.nodes.map(|_| &[][..]);
        for siblings in
            by_parent.chunk_by_mut(|&a, &b| self.nodes[a].parent == self.nodes[b].parent)
        {
            siblings.sort_by_key(|&id| (key(&self.nodes[id]), id));
            match self.nodes[siblings[0]].parent {
                Some(parent) => children[parent] = siblings,
                None => roots = siblings,
            }
        }

        let mut order = Vec::with_capacity(self.nodes.len());
        let mut pending: Vec<NodeId> = roots.iter().rev().copied().collect();
        while let Some(id) = pending.pop() {
            order.push(id);
            pending.extend(children[id].iter().rev());
        }
        order
    }

    /// The `limit` heaviest nodes of at least `least_ns`, each before its callees, heaviest first.
    pub fn heaviest_nodes(&self, least_ns: u64, limit: usize) -> Vec<NodeId> {
        let mut order = self.depth_first(|node| Reverse(node.total_ns));
        order.retain(|&id| self.nodes[id].total_ns >= least_ns);
        // A caller always ranks before its callees, so what is kept is still a tree.
        let rank = |&id: &NodeId| (Reverse(self.nodes[id].total_ns), id);
        if order.len() > limit {
            let mut ranks: Vec<_> = order.iter().map(rank).collect();
            let first_left_out = *ranks.select_nth_unstable(limit).1;
            order.retain(|id| rank(id) < first_left_out);
        }
        order
    }

    /// The cost of every name, by self time and then by total time.
    pub fn costs(&self) -> Vec<Cost<'_>> {
        let mut costs = self.costs_by(|node| Some(node.name));
        costs.sort_unstable_by_key(|c| (Reverse((c.self_ns, c.total_ns)), c.name));
        costs
    }

    /// What the functions that match cost under each direct caller, by total time.
    pub fn callers(&self, matches: impl Fn(&str) -> bool) -> Vec<Cost<'_>> {
        let wanted = self.names.map(|name| matches(name));
        let mut costs = self.costs_by(|node| {
            let caller = node.parent.filter(|_| wanted[node.name])?;
            Some(self.nodes[caller].name)
        });
        costs.sort_unstable_by_key(|cost| (Reverse(cost.total_ns), cost.name));
        costs
    }

    /// Charges each node to a name. A node under another that is charged to the same name adds
    /// nothing to the total, so recursion counts once.
    fn costs_by(&self, charged_to: impl Fn(&Node) -> Option<NameId>) -> Vec<Cost<'_>> {
        let mut costs = self.names.map(|name| Cost { name, self_ns: 0, total_ns: 0 });
        let mut times_on_path = vec![0usize; self.names.len()];
        let mut path: Vec<Option<NameId>> = Vec::new();
        for id in self.depth_first(|_| ()) {
            let node = &self.nodes[id];
            for left in path.drain(node.depth..).flatten() {
                times_on_path[left.index()] -= 1;
            }
            let name = charged_to(node);
            path.push(name);
            if let Some(name) = name {
                costs[name].self_ns += node.self_ns;
                if times_on_path[name.index()] == 0 {
                    costs[name].total_ns += node.total_ns;
                }
                times_on_path[name.index()] += 1;
            }
        }
        costs.values().filter(|c| c.total_ns > 0).copied().collect()
    }
}

fn frame_name(profile: &Profile, line: &Line, by: Granularity) -> String {
    let function = &profile.functions[line.function];
    match (by, &function.file, line.line) {
        (Granularity::Function, ..) | (_, None, 0) => function.name.clone(),
        (_, Some(file), 0) => format!("{} {file}", function.name),
        (_, file, line) => format!("{} {}:{line}", function.name, file.as_deref().unwrap_or("?")),
    }
}
