//! The observer's side of the spool's table of watched channels.

use rustc_hash::FxHashMap;
use softstep_spool::Watches;

use crate::time::MILLISECOND;

/// A waker is asked for its stack once in this long, on average and in the whole tree.
const STACK_INTERVAL_NS: u64 = 4 * MILLISECOND;
const STACK_BURST_NS: u64 = 16 * STACK_INTERVAL_NS;

struct Entry {
    slot: usize,
    /// How many sleeps need it.
    users: u32,
    /// Whether several have needed it at once.
    is_shared: bool,
}

#[derive(Default)]
pub struct WatchList {
    entries: FxHashMap<u64, Entry>,
    /// By slot. Any process may write to the table itself, so that is never asked.
    is_taken: Vec<bool>,
    /// Each request for a stack moves this forward, and none may move it past the present.
    stack_allowance_ns: u64,
}

impl WatchList {
    /// `stack_at_ns` is the time now, if the waker's stack would be of use. A key whose bucket is full
    /// is not watched.
    pub fn add(&mut self, watches: Watches, key: u64, stack_at_ns: Option<u64>) {
        let wants_stack = stack_at_ns.is_some_and(|now_ns| self.may_ask_for_stack(now_ns));
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.users += 1;
            return watches.arm(entry.slot, key, wants_stack);
        }
        let mut bucket = watches.bucket(key);
        self.is_taken.resize(self.is_taken.len().max(bucket.end), false);
        if let Some(slot) = bucket.find(|&slot| !self.is_taken[slot]) {
            self.is_taken[slot] = true;
            self.entries.insert(key, Entry { slot, users: 1, is_shared: false });
            watches.arm(slot, key, wants_stack);
        }
    }

    fn may_ask_for_stack(&mut self, now_ns: u64) -> bool {
        let next_ns = (self.stack_allowance_ns + STACK_INTERVAL_NS).max(now_ns);
        let is_allowed = next_ns <= now_ns + STACK_BURST_NS;
        self.stack_allowance_ns = if is_allowed { next_ns } else { self.stack_allowance_ns };
        is_allowed
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn is_shared(&self, key: u64) -> bool {
        self.entries.get(&key).is_some_and(|entry| entry.is_shared)
    }

    pub fn remove(&mut self, key: u64) {
        self.entries.entry(key).and_modify(|entry| entry.users = entry.users.saturating_sub(1));
    }

    /// Gives each key that is still needed its credits back, and takes the others out of the table.
    pub fn renew(&mut self, watches: Watches) {
        self.entries.retain(|&key, entry| {
            let Entry { slot, users, .. } = *entry;
            entry.is_shared |= users > 1;
            self.is_taken[slot] = users > 0;
            if users > 0 {
                watches.renew(slot, key)
            } else {
                watches.disarm(slot)
            };
            users > 0
        });
    }
}
