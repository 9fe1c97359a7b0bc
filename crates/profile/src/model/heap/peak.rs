//! Finds when the heap was highest. `viewer/src/model/peak.js` does the same.
//!
//! The maximum of a sampled heap reads high: under fast churn some instant has several times its
//! share of samples. The mean over a longer window has less noise, but blurs a real spike. So every
//! instant competes with windows of all lengths, and each is ranked by a lower confidence bound on
//! its mean. The bound never falls as blocks are added, so a heap that only grows peaks at its end.

use std::ops::{Range, RangeInclusive};

use super::block::Block;

/// A shorter window would hold too few samples to differ from an instant.
const SHORTEST_WINDOW_NS: u64 = 16_000;

/// Samples are classed by how much more than their own size they stand for, in steps of four times.
/// Each class is bounded by itself, so that a few coarse samples cast no doubt on many fine ones.
const CLASSES: usize = 16;

/// A block's start or its end. At one time, ends come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    pub time_ns: u64,
    is_start: bool,
    start_ns: u64,
    size: u64,
    value: u64,
}

impl Change {
    /// `None` for a block that was never held.
    pub fn of(block: &Block, is_end: bool) -> Option<Self> {
        let Range { start: start_ns, end: end_ns } = block.held_ns;
        (start_ns < end_ns).then_some(Self {
            time_ns: if is_end { end_ns } else { start_ns },
            is_start: !is_end,
            start_ns,
            size: block.sample.size,
            value: block.sample.value,
        })
    }
}

/// The window with the highest bound. `changes` are in order, and `frees` is their number at most.
pub fn find(
    changes: impl Iterator<Item = Change>,
    range_ns: RangeInclusive<u64>,
    frees: u64,
) -> Range<u64> {
    if range_ns.is_empty() {
        return 0..0;
    }
    let (from_ns, to_ns) = range_ns.into_inner();
    let halves = std::iter::successors(Some(to_ns - from_ns), |ns| Some(ns.div_ceil(2)));
    let lengths_ns = halves.take_while(|&ns| ns >= SHORTEST_WINDOW_NS);
    let mut windows = Vec::from_iter(lengths_ns.map(|ns| Window::new(from_ns, ns)));
    let mut search = Search::new(frees);
    // The time of the last change, and whether that was a start.
    let (mut now_ns, mut is_rising) = (from_ns, false);
    for change in changes.take_while(|change| change.time_ns <= to_ns) {
        let is_in_range = change.time_ns > from_ns;
        if is_rising && !change.is_start && is_in_range {
            search.consider_instant(now_ns);
        }
        (now_ns, is_rising) = (now_ns.max(change.time_ns), change.is_start || !is_in_range);
        let terms = Terms::of(&change);
        for window in windows.iter_mut().filter(|_| is_in_range) {
            if now_ns - window.start_ns >= window.length_ns {
                search.consider_window(window, window.length_ns);
                window.move_to(now_ns);
            }
            window.add(&change, now_ns, &terms);
        }
        search.add(&terms, if change.is_start { 1.0 } else { -1.0 });
    }
    search.consider_instant(now_ns);
    for window in &windows {
        search.consider_window(window, window.length_ns.min(to_ns - window.start_ns));
    }
    search.best_ns
}

/// What one block adds to the heap while it is held.
struct Terms {
    class: usize,
    /// The block itself, which is certain.
    size: f64,
    /// The blocks that it stands for besides.
    excess: f64,
    variance: f64,
}

impl Terms {
    fn of(&Change { size, value, .. }: &Change) -> Self {
        let excess = value - size;
        let class = (excess.max(1).ilog2() as usize / 2).min(CLASSES - 1);
        let (size, excess) = (size as f64, excess as f64);
        Self { class, size, excess, variance: value as f64 * excess }
    }
}

/// The current window of one length.
///
/// Over a window of length L, a block that is held for a time t adds `excess * t / L` to the mean,
/// and `variance * (t / L)²` to its variance. For a block that is still live, t is L less its start.
/// So each sum is a polynomial in L, whose first coefficient is that sum over the live blocks. The
/// window keeps the other coefficients.
struct Window {
    start_ns: u64,
    length_ns: u64,
    changes: u64,
    size: f64,
    excess: [f64; CLASSES],
    /// The coefficients of L and of 1.
    variance: [[f64; 2]; CLASSES],
}

impl Window {
    fn new(start_ns: u64, length_ns: u64) -> Self {
        let (excess, variance) = ([0.0; CLASSES], [[0.0; 2]; CLASSES]);
        Self { start_ns, length_ns, changes: 0, size: 0.0, excess, variance }
    }

    fn move_to(&mut self, time_ns: u64) {
        *self = Self::new(time_ns - (time_ns - self.start_ns) % self.length_ns, self.length_ns);
    }

    fn add(&mut self, change: &Change, now_ns: u64, terms: &Terms) {
        let now = (now_ns - self.start_ns) as f64;
        let start = change.start_ns.saturating_sub(self.start_ns) as f64;
        let (time, linear, constant) = match change.is_start {
            true => (-now, -2.0 * start, start * start),
            false => (now, 2.0 * start, now * (now - 2.0 * start)),
        };
        self.changes += 1;
        self.size += terms.size * time;
        self.excess[terms.class] += terms.excess * time;
        self.variance[terms.class][0] += terms.variance * linear;
        self.variance[terms.class][1] += terms.variance * constant;
    }
}

/// The sums over the live blocks, and the best candidate so far.
struct Search {
    size: f64,
    excess: [f64; CLASSES],
    variance: [f64; CLASSES],
    /// A bound is too high with a probability below e to the minus this.
    strictness: f64,
    best_bound: f64,
    best_ns: Range<u64>,
}

impl Search {
    /// Each free ends one more chance for noise to win, and the bounds allow for all of them.
    fn new(frees: u64) -> Self {
        let (excess, variance) = ([0.0; CLASSES], [0.0; CLASSES]);
        let strictness = (frees as f64).ln_1p() + 2.0;
        Self { size: 0.0, excess, variance, strictness, best_bound: 0.0, best_ns: 0..0 }
    }

    fn add(&mut self, terms: &Terms, sign: f64) {
        self.size += sign * terms.size;
        self.excess[terms.class] += sign * terms.excess;
        self.variance[terms.class] += sign * terms.variance;
    }

    fn consider_instant(&mut self, time_ns: u64) {
        let bounds = (0..CLASSES).map(|class| self.bound(self.excess[class], self.variance[class]));
        self.consider(self.size + bounds.sum::<f64>(), time_ns..time_ns.saturating_add(1));
    }

    fn consider_window(&mut self, window: &Window, length_ns: u64) {
        // With one change, the instant on its higher side is as good.
        if window.changes < 2 || length_ns == 0 {
            return;
        }
        let length = length_ns as f64;
        let bounds = (0..CLASSES).map(|class| {
            let [linear, constant] = window.variance[class];
            let variance = self.variance[class] + (linear + constant / length) / length;
            self.bound(self.excess[class] + window.excess[class] / length, variance)
        });
        let bound = self.size + window.size / length + bounds.sum::<f64>();
        self.consider(bound, window.start_ns..window.start_ns + length_ns);
    }

    fn consider(&mut self, bound: f64, window_ns: Range<u64>) {
        if bound > self.best_bound {
            (self.best_bound, self.best_ns) = (bound, window_ns);
        }
    }

    /// A closed form that is below Chernoff's bound for a Poisson count with these moments. For many
    /// samples it is the mean less some standard errors. For few it is far stricter, as the long tail
    /// of such a count demands.
    fn bound(&self, mean: f64, variance: f64) -> f64 {
        if mean < 1.0 {
            return 0.0;
        }
        let doubt = 2.0 * self.strictness * variance.max(0.0) / (mean * mean);
        mean * (-doubt.sqrt() - doubt).exp()
    }
}
