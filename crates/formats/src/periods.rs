//! Whole counts for formats that have no fractions.

/// Turns values into counts of periods. What rounding takes from one value it gives to the next,
/// so the counts of any run of values are within one of their true sum.
pub struct PeriodCounter {
    period: u128,
    carried: u128,
}

impl PeriodCounter {
    pub fn new(period: u64) -> Self {
        Self { period: period.into(), carried: (period / 2).into() }
    }

    pub fn count(&mut self, value: u64) -> u64 {
        let sum = self.carried + u128::from(value);
        self.carried = sum % self.period;
        (sum / self.period) as u64
    }
}
