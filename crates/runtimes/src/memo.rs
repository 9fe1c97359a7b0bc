//! A cache that any number of signal handlers can share.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

const SETS: usize = 1 << 12;
const WAYS: usize = 4;

/// Folds a word into a hash.
#[inline]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// What walks remember about functions.
pub struct Memos {
    /// A function's id, by a hash of what tells it from others.
    pub(crate) functions: Memo,
    /// A line, in some runtimes with an id, by a hash of a place in a function's code.
    pub(crate) sites: Memo,
}

impl Memos {
    /// Empty ones, which are all zeroes.
    pub const fn new() -> Self {
        Self { functions: Memo::new(), sites: Memo::new() }
    }

    /// The id of the function that `key` stands for. `define` is called only if it has none yet.
    #[inline]
    pub fn function(&self, key: u64, define: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.functions.get(key).or_else(|| define().inspect(|&id| self.functions.put(key, id)))
    }
}

impl Default for Memos {
    fn default() -> Self {
        Self::new()
    }
}

/// Maps hashes to non-zero words, and forgets some when it is crowded.
///
/// An entry is its value, and its key xor that value, so one that is half written matches no key.
pub(crate) struct Memo([[[AtomicU64; 2]; WAYS]; SETS]);

impl Memo {
    /// An empty one, which is all zeroes.
    const fn new() -> Self {
        Self([const { [const { [AtomicU64::new(0), AtomicU64::new(0)] }; WAYS] }; SETS])
    }

    /// The value that was last put, if it is still there.
    #[inline]
    pub fn get(&self, key: u64) -> Option<u64> {
        self.0[key as usize % SETS].iter().find_map(|[check, value]| {
            Some(value.load(Relaxed))
                .filter(|&value| value != 0 && check.load(Relaxed) ^ value == key)
        })
    }

    /// Remembers a value, in place of any that the key had.
    pub fn put(&self, key: u64, value: u64) {
        let set = &self.0[key as usize % SETS];
        let holds_key =
            |[check, value]: &&[AtomicU64; 2]| check.load(Relaxed) ^ value.load(Relaxed) == key;
        let is_free = |[_, value]: &&[AtomicU64; 2]| value.load(Relaxed) == 0;
        let free = set.iter().find(holds_key).or_else(|| set.iter().find(is_free));
        // The victim depends on the old entries, so two keys cannot go on evicting each other.
        let victim = || set.iter().fold(key, |hash, [check, _]| mix(hash, check.load(Relaxed)));
        let [check, place] = free.unwrap_or_else(|| &set[victim() as usize % WAYS]);
        check.store(key ^ value, Relaxed);
        place.store(value, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_memo_forgets_but_never_confuses() {
        static MEMO: Memo = Memo::new();
        let count = 4 * (SETS * WAYS) as u64;
        for value in 1..=count {
            MEMO.put(mix(0, value), value);
            assert_eq!(MEMO.get(mix(0, value)), Some(value));
        }
        let kept = (1..=count).filter_map(|value| Some((value, MEMO.get(mix(0, value))?)));
        assert!(kept.inspect(|(value, found)| assert_eq!(value, found)).count() > SETS * 3);
    }
}
