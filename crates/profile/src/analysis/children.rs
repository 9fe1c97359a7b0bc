//! Walking down a tree whose nodes know only their parents.

use crate::model::{Id, Table};

/// The links from each node to its children, which are in the order of their ids.
pub struct Children<I> {
    first_root: Option<I>,
    first_child: Table<I, Option<I>>,
    next_sibling: Table<I, Option<I>>,
}

impl<I: Id> Children<I> {
    pub fn of<T>(nodes: &Table<I, T>, parent_of: impl Fn(&T) -> Option<I>) -> Self {
        let (mut first_child, mut next_sibling) = (nodes.map(|_| None), nodes.map(|_| None));
        let mut first_root = None;
        for (id, node) in nodes.iter().rev() {
            let first = parent_of(node).map_or(&mut first_root, |parent| &mut first_child[parent]);
            next_sibling[id] = first.replace(id);
        }
        Self { first_root, first_child, next_sibling }
    }

    /// The first child of a node, or for `None` the first root.
    pub fn first(&self, parent: Option<I>) -> Option<I> {
        parent.map_or(self.first_root, |parent| self.first_child[parent])
    }

    pub fn next_sibling(&self, node: I) -> Option<I> {
        self.next_sibling[node]
    }

    /// The children of a node, or for `None` the roots.
    pub fn all(&self, parent: Option<I>) -> impl Iterator<Item = I> {
        std::iter::successors(self.first(parent), |&node| self.next_sibling[node])
    }
}
