//! Stacks merged by their frames.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::children::Children;
use crate::model::{Id, Interner, LocationId, Profile, StackId, Table};
use crate::names::{FunctionNames, NameId};
use crate::table::id;

id! {
    /// Names a [`Node`].
    NodeId
}

/// One path from a root. Its parent has a lower id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node<Frame = NameId> {
    /// Its caller.
    pub parent: Option<NodeId>,
    /// What it has beyond its caller.
    pub frame: Frame,
}

/// Merges stacks into a tree. The caller decides what a frame is: a function, or a line of one.
pub struct TreeBuilder<'a, Frame> {
    profile: &'a Profile,
    frames: Table<LocationId, Vec<Frame>>,
    nodes: Interner<NodeId, Node<Frame>>,
    root: Option<NodeId>,
    /// The node of each stack that was added. One that is older than the root is out of date.
    known: Table<StackId, Option<NodeId>>,
    unknown_callers: Vec<StackId>,
}

impl<'a, Frame: Copy + Eq + Hash> TreeBuilder<'a, Frame> {
    /// `frames` has those of each location, outermost first.
    pub fn new(profile: &'a Profile, frames: Table<LocationId, Vec<Frame>>) -> Self {
        let (known, unknown_callers) = (profile.stacks.map(|_| None), Vec::new());
        let mut nodes = Interner::default();
        nodes.reserve(profile.stacks.len());
        Self { profile, frames, nodes, root: None, known, unknown_callers }
    }

    /// From now on stacks go under a new root, whose frame must not have been used before.
    pub fn start_root(&mut self, frame: Frame) {
        self.root = Some(self.nodes.intern(Node { parent: None, frame }));
    }

    /// Adds a stack, and returns its node.
    pub fn add(&mut self, stack: StackId) -> NodeId {
        let mut node = self.root;
        for id in self.profile.callers_from(stack) {
            if self.known[id] > self.root {
                node = self.known[id];
                break;
            }
            self.unknown_callers.push(id);
        }
        while let Some(id) = self.unknown_callers.pop() {
            for &frame in &self.frames[self.profile.stacks[id].location] {
                node = Some(self.nodes.intern(Node { parent: node, frame }));
            }
            self.known[id] = node;
        }
        node.expect("every location has a line")
    }

    /// The nodes.
    pub fn finish(self) -> Table<NodeId, Node<Frame>> {
        self.nodes.into_table()
    }
}

/// The tree of all stacks that have samples, by function. An inlined function is a node of its own.
pub struct CallTree {
    /// The names of the frames.
    pub names: FunctionNames,
    /// The nodes.
    pub nodes: Table<NodeId, Node>,
    /// In a deep tree few nodes have any.
    self_values: FxHashMap<NodeId, u64>,
}

impl CallTree {
    /// The tree of a profile.
    pub fn of(profile: &Profile) -> Self {
        Self::with_names(profile, FunctionNames::of(profile))
    }

    /// The same, with functions told apart as `names` does.
    pub fn with_names(profile: &Profile, names: FunctionNames) -> Self {
        let mut builder = TreeBuilder::new(profile, names.frames(profile));
        let sampled = profile.sums().by_stack.iter().filter(|&(_, &value)| value > 0);
        let mut self_values = FxHashMap::default();
        for (stack, value) in sampled {
            *self_values.entry(builder.add(stack)).or_default() += value;
        }
        Self { names, nodes: builder.finish(), self_values }
    }

    /// The sum of the samples whose stacks end at a node.
    pub fn self_value(&self, node: NodeId) -> u64 {
        self.self_values.get(&node).copied().unwrap_or(0)
    }

    /// The sum of the samples whose stacks pass through each node or end there; never 0.
    pub fn totals(&self) -> Table<NodeId, u64> {
        let mut totals = self.nodes.map(|_| 0);
        self.self_values.iter().for_each(|(&node, &value)| totals[node] = value);
        for (id, node) in self.nodes.iter().rev() {
            if let Some(parent) = node.parent {
                totals[parent] += totals[id];
            }
        }
        totals
    }

    /// The nodes with their depths, each before its callees, and siblings in the order of `key`.
    /// A node for which that is `None` is left out with its callees.
    pub fn depth_first<K: Ord>(
        &self,
        key: impl Fn(NodeId) -> Option<K>,
    ) -> impl Iterator<Item = (NodeId, usize)> {
        let children = Children::of(&self.nodes, |node| node.parent);
        let add_children = move |pending: &mut Vec<(NodeId, usize)>, parent, depth| {
            let start = pending.len();
            pending
                .extend(children.all(parent).filter(|&id| key(id).is_some()).map(|id| (id, depth)));
            pending[start..].sort_unstable_by_key(|&(id, _)| Reverse((key(id), id.index())));
        };
        let mut pending = Vec::new();
        add_children(&mut pending, None, 0);
        std::iter::from_fn(move || {
            pending.pop().inspect(|&(id, depth)| add_children(&mut pending, Some(id), depth + 1))
        })
    }

    /// The `limit` heaviest nodes whose totals are at least `least`, with their depths. Each comes
    /// before its callees, and the heaviest sibling first.
    pub fn heaviest_nodes(
        &self,
        totals: &Table<NodeId, u64>,
        least: u64,
        limit: usize,
    ) -> Vec<(NodeId, usize)> {
        let key = |id| (totals[id] >= least).then_some(Reverse(totals[id]));
        // A caller always ranks before its callees, so what is kept is still a tree.
        let rank = |id: NodeId| (Reverse(totals[id]), id);
        let mut ids = Vec::from_iter(self.nodes.ids().filter(|&id| key(id).is_some()));
        let first_left_out =
            (ids.len() > limit).then(|| *ids.select_nth_unstable_by_key(limit, |&id| rank(id)).1);
        drop(ids);
        let is_kept = |id| first_left_out.is_none_or(|first| rank(id) < rank(first));
        self.depth_first(|id| key(id).filter(|_| is_kept(id))).collect()
    }
}
