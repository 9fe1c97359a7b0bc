//! Remembers the rule for each code address, since finding one costs seventy times as much.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

const SET_BITS: u32 = 12;

/// A slot holds `key ^ rule` beside `rule`, so a torn read is a miss and needs no lock.
struct Slot {
    check: AtomicU64,
    rule: AtomicU64,
}

#[repr(align(32))]
struct Set([Slot; 2]);

/// A two-way cache that all threads share. Keys derive from a module's contents and not from where
/// it is loaded, so nothing goes stale when a library is unloaded.
pub struct RuleCache([Set; 1 << SET_BITS]);

/// Names one address in one module.
#[derive(Clone, Copy)]
pub(crate) struct Key(u64);

impl Key {
    #[inline]
    pub fn new(module_key: u64, file_address: u64) -> Self {
        Self(module_key.wrapping_add(file_address).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

impl RuleCache {
    /// An empty cache. It is all zeroes, so a static one costs only the pages that are used.
    pub const fn new() -> Self {
        const fn slot() -> Slot {
            Slot { check: AtomicU64::new(0), rule: AtomicU64::new(0) }
        }
        Self([const { Set([slot(), slot()]) }; 1 << SET_BITS])
    }

    #[inline]
    fn set(&self, key: Key) -> &[Slot; 2] {
        &self.0[(key.0 >> (64 - SET_BITS)) as usize].0
    }

    /// The packed rule, or frame shape, that was inserted. Neither is ever 0.
    #[inline]
    pub(crate) fn get(&self, key: Key) -> Option<u64> {
        self.set(key).iter().find_map(|slot| {
            let bits = slot.rule.load(Relaxed);
            (slot.check.load(Relaxed) ^ bits == key.0 && bits != 0).then_some(bits)
        })
    }

    pub(crate) fn insert(&self, key: Key, bits: u64) {
        let [newer, older] = self.set(key);
        older.check.store(newer.check.load(Relaxed), Relaxed);
        older.rule.store(newer.rule.load(Relaxed), Relaxed);
        newer.check.store(key.0 ^ bits, Relaxed);
        newer.rule.store(bits, Relaxed);
    }
}

impl Default for RuleCache {
    fn default() -> Self {
        Self::new()
    }
}
