//! The addresses being looked for, and the time allowed for it.

use std::cell::Cell;
use std::ops::Range;
use std::time::{Duration, Instant};

/// Real files take seconds at most. Crafted ones can share tables so as to take for ever.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// The time at which the search stops, and keeps what it has found.
pub(super) struct Deadline {
    end: Instant,
    calls: Cell<u32>,
    passed: Cell<bool>,
}

impl Deadline {
    pub fn start() -> Self {
        Self { end: Instant::now() + TIME_LIMIT, calls: Cell::new(0), passed: Cell::new(false) }
    }

    /// Cheap enough to ask at every step: it seldom reads the clock.
    pub fn passed(&self) -> bool {
        self.calls.set(self.calls.get().wrapping_add(1));
        if self.calls.get().is_multiple_of(64) {
            self.passed.set(Instant::now() >= self.end);
        }
        self.passed.get()
    }
}

/// Sorted addresses.
pub(super) struct Wanted<'a> {
    addresses: &'a [u64],
    pub deadline: &'a Deadline,
}

impl<'a> Wanted<'a> {
    pub fn new(addresses: &'a [u64], deadline: &'a Deadline) -> Self {
        Self { addresses, deadline }
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    /// The indices of the addresses in a range of code.
    pub fn within(&self, range: gimli::Range) -> Range<usize> {
        // Linkers move the ranges of functions that they discard to address 0 or 1.
        if range.begin <= 1 || self.deadline.passed() {
            return 0..0;
        }
        let first = self.addresses.partition_point(|&address| address < range.begin);
        first..first + self.addresses[first..].partition_point(|&address| address < range.end)
    }

    /// Adds those indices to `held`, which overlapping ranges cannot make grow without bound.
    pub fn collect(&self, range: gimli::Range, held: &mut Vec<usize>) {
        held.extend(self.within(range));
        if held.len() > 2 * self.len() {
            held.sort_unstable();
            held.dedup();
        }
    }
}
