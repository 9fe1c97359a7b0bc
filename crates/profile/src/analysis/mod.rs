//! Sums over a profile's samples: everything that a report prints.

mod call_tree;
mod coverage;
mod difference;
mod gaps;
mod groups;
mod thread_states;

pub use call_tree::{CallTree, Cost, Granularity, NameId, Node, NodeId};
pub use coverage::{Coverage, Tally, process_tallies};
pub use difference::{Change, Comparison, Difference, Shift, effective_samples};
pub use gaps::Gap;
pub use groups::{by_label, by_process, by_thread};
pub use thread_states::{Activity, ThreadGroup, thread_groups, tree_without_idle_pools};

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Sums weights by key, heaviest first. Equal sums keep the order in which their keys first came.
fn sum_by<K: Clone + Eq + Hash>(weights: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let mut positions = FxHashMap::default();
    let mut sums: Vec<(K, u64)> = Vec::new();
    for (key, weight) in weights {
        let position = *positions.entry(key).or_insert_with_key(|key| {
            sums.push((key.clone(), 0));
            sums.len() - 1
        });
        sums[position].1 += weight;
    }
    sums.sort_by_key(|&(_, sum)| Reverse(sum));
    sums
}
