//! The sets of labels that are in use.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use softstep_profile::file::event::Event;
use softstep_spool::TaskFrames;

const FEWEST_KEPT: usize = 1024;

struct Set {
    pairs: Vec<(String, String)>,
    /// A set is kept for one more batch after its last use, since a sample may arrive that late.
    may_be_forgotten: bool,
}

#[derive(Default)]
pub struct LabelSets {
    sets: FxHashMap<u64, Set>,
    culled_to: usize,
}

impl LabelSets {
    pub fn add(&mut self, key: u64, text: &[u8], events: &mut Vec<Event>) {
        if let Some(known) = self.sets.get_mut(&key) {
            known.may_be_forgotten = false;
        } else if key != 0 {
            let mut words = text
                .split(|&byte| byte == 0)
                .map(|word| String::from_utf8_lossy(word).into_owned());
            let pairs = std::iter::from_fn(|| words.next().zip(words.next())).collect();
            self.sets.insert(key, Set { pairs, may_be_forgotten: false });
            events.extend(self.describe(key));
        }
    }

    /// The key of the set that has a task's labels, and for other keys those of the set with this key.
    pub fn with_those_of(
        &mut self,
        of_thread: u64,
        task: TaskFrames,
        events: &mut Vec<Event>,
    ) -> u64 {
        if task.label_words().is_empty() {
            return of_thread;
        }
        let key = FxBuildHasher.hash_one((of_thread, task.label_words())).max(1);
        if let Some(known) = self.sets.get_mut(&key) {
            known.may_be_forgotten = false;
            return key;
        }
        let own = Vec::from_iter(task.labels());
        let mut pairs = self.sets.get(&of_thread).map_or(Vec::new(), |set| set.pairs.clone());
        pairs.retain(|pair| own.iter().all(|it| it.0 != pair.0));
        pairs.extend(own);
        self.sets.insert(key, Set { pairs, may_be_forgotten: false });
        events.extend(self.describe(key));
        key
    }

    pub fn describe(&self, key: u64) -> Option<Event> {
        self.sets.get(&key).map(|set| Event::Labels { id: key, pairs: set.pairs.clone() })
    }

    /// Labels such as request ids are never used twice.
    pub fn forget_unused(&mut self, in_use: impl Iterator<Item = u64>) {
        if self.sets.len() > 2 * self.culled_to + FEWEST_KEPT {
            let in_use: FxHashSet<u64> = in_use.collect();
            self.sets.retain(|key, set| {
                let is_unused = !in_use.contains(key);
                !(std::mem::replace(&mut set.may_be_forgotten, is_unused) && is_unused)
            });
            self.culled_to = self.sets.len() * 2 / 3;
        }
    }
}
