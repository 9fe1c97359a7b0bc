//! Summing by a key, in memory that follows the number of keys.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use crate::model::{Id, Interner, Sample, Table};

/// Sums values by key, heaviest first. Equal sums keep the order in which their keys first came.
pub fn sum_by<K: Eq + Hash>(values: impl IntoIterator<Item = (K, u64)>) -> Vec<(K, u64)> {
    let (mut keys, mut sums) = (Interner::<u32, K>::default(), Table::<u32, u64>::default());
    for (key, value) in values {
        *sums.extend_to(keys.intern(key)) += value;
    }
    let mut rows = Vec::from_iter(keys.into_table().into_iter().zip(sums));
    rows.sort_by_key(|&(_, sum)| Reverse(sum));
    rows
}

/// One sample for each key, in the order of their first appearance. It is the first that has the
/// key, with the sum of all their values.
pub fn merge_samples<K: Eq + Hash>(
    samples: impl IntoIterator<Item = Sample>,
    key: impl Fn(&Sample) -> K,
) -> Vec<Sample> {
    let (mut merged, mut index) = (Vec::<Sample>::new(), HashTable::<u32>::new());
    for sample in samples {
        let own = key(&sample);
        let key_at = |at: &u32| key(&merged[at.index()]);
        let hash = |key: &K| FxBuildHasher.hash_one(key);
        let entry = index.entry(hash(&own), |at| key_at(at) == own, |at| hash(&key_at(at)));
        let at = entry.or_insert(u32::from_index(merged.len())).get().index();
        match merged.get_mut(at) {
            Some(like) => like.value += sample.value,
            None => merged.push(sample),
        }
    }
    merged
}
