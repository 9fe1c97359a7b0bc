//! From the ids in a file, which may be any numbers, to the model's.

use rustc_hash::FxHashMap;

/// Writers mostly count upwards, and such ids are kept in a plain list.
#[derive(Clone, Debug)]
pub struct IdMap<T> {
    first: u64,
    dense: Vec<Option<T>>,
    sparse: FxHashMap<u64, T>,
    inserted: u64,
}

impl<T> Default for IdMap<T> {
    fn default() -> Self {
        Self { first: 0, dense: Vec::new(), sparse: FxHashMap::default(), inserted: 0 }
    }
}

impl<T: Copy> IdMap<T> {
    /// One with room for so many ids.
    pub fn with_capacity(ids: usize) -> Self {
        Self { dense: Vec::with_capacity(ids), ..Self::default() }
    }

    pub fn insert(&mut self, id: u64, value: T) {
        const SLACK: u64 = 64;
        if self.inserted == 0 {
            self.first = id;
        }
        self.inserted += 1;
        let index = id.wrapping_sub(self.first);
        if index < 2 * self.inserted + SLACK {
            self.dense.resize(self.dense.len().max(index as usize + 1), None);
            self.dense[index as usize] = Some(value);
        } else {
            self.sparse.insert(id, value);
        }
    }

    #[inline]
    pub fn get(&self, id: u64) -> Option<T> {
        match self.dense.get(id.wrapping_sub(self.first) as usize) {
            Some(&Some(value)) => Some(value),
            _ => self.sparse.get(&id).copied(),
        }
    }
}

#[test]
fn the_latest_value_of_any_id_is_found() {
    let (mut map, mut truth) = (IdMap::default(), FxHashMap::default());
    let ids = [100, 1000, 99, u64::MAX].into_iter().chain(101..900).chain([1000, 99, 100]);
    for (value, id) in ids.enumerate() {
        map.insert(id, value);
        truth.insert(id, value);
    }
    assert!((0..2000).chain([u64::MAX]).all(|id| map.get(id) == truth.get(&id).copied()));
}
