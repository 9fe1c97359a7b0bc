//! Whole counts for formats that have no fractions.

/// Turns weights into counts of periods. What rounding takes from one weight it gives to the next,
/// so the counts of any run of weights are within one of their true sum.
pub struct PeriodCounter {
    period_ns: u128,
    carried_ns: u128,
}

impl PeriodCounter {
    pub fn new(period_ns: u64) -> Self {
        Self { period_ns: period_ns.into(), carried_ns: (period_ns / 2).into() }
    }

    pub fn count(&mut self, weight_ns: u64) -> u64 {
        let ns = self.carried_ns + u128::from(weight_ns);
        self.carried_ns = ns % self.period_ns;
        (ns / self.period_ns) as u64
    }
}
