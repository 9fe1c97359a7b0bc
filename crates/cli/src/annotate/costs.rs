//! What each line or instruction of one function costs.

use std::collections::BTreeMap;
use std::iter::successors;

use softstep_profile::Profile;
use softstep_profile::model::{Location, StackId, Table};

/// The cost of one line or instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The sum of the samples whose stacks end in it.
    pub self_value: u64,
    /// The sum of the samples whose stacks hold it, however often.
    pub total: u64,
    /// The sum of the samples in which it is the function's last place. This tells the hottest line
    /// of a recursive function, where the recursive call has the greatest total.
    pub innermost: u64,
}

/// A frame that belongs in the listing.
pub struct Visit<K> {
    /// Its line or instruction.
    pub key: K,
    /// Whether nothing is inlined below it, so that a sample at its location is its own.
    pub is_innermost: bool,
    /// Whether it is of a closure or the like, which counts only below the function itself.
    pub is_nested: bool,
}

/// The function's frames in one stack.
#[derive(Clone, Copy)]
struct Path<K> {
    /// The head of the list of their keys, each once.
    distinct: usize,
    last: K,
}

/// Sums the samples by the keys that `visits` finds at each location, outermost first.
pub fn by_key<K: Copy + Ord>(
    profile: &Profile,
    visits: impl Fn(&Location) -> Vec<Visit<K>>,
) -> BTreeMap<K, Cost> {
    let visits = profile.locations.map(visits);
    let values = &profile.sums().by_stack;
    let totals = profile.with_callees(values.clone());
    let mut costs = BTreeMap::<K, Cost>::new();
    // Stacks share these linked lists, so deep recursion costs no more than its distinct keys.
    let mut links = Vec::<(K, Option<usize>)>::new();
    let mut paths = Table::<StackId, Option<Path<K>>>::default();
    for (id, stack) in profile.stacks.iter() {
        let mut path = stack.caller.and_then(|caller| paths[caller]);
        for &Visit { key, is_innermost, is_nested } in &visits[stack.location] {
            if totals[id] == 0 || is_nested && path.is_none() {
                continue;
            }
            let cost = costs.entry(key).or_default();
            cost.self_value += if is_innermost { values[id] } else { 0 };
            let head = path.map(|path| path.distinct);
            let is_repeat = successors(head, |&at| links[at].1).any(|at| links[at].0 == key);
            let distinct = head.filter(|_| is_repeat).unwrap_or_else(|| {
                cost.total += totals[id];
                links.push((key, head));
                links.len() - 1
            });
            path = Some(Path { distinct, last: key });
        }
        if let Some(path) = path.filter(|_| values[id] > 0) {
            costs.entry(path.last).or_default().innermost += values[id];
        }
        paths.push(path);
    }
    costs
}

/// The key that stands out in a listing.
pub fn hottest<K: Copy>(costs: &BTreeMap<K, Cost>) -> Option<K> {
    costs.iter().max_by_key(|(_, cost)| cost.innermost).map(|(&key, _)| key)
}
