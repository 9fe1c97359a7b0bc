//! Spaces out a recurring job, so that it takes a bounded share of a core.

use crate::time::MILLISECOND;

/// No pause is longer, even after a round that has cost far more than usual.
const LONGEST_PAUSE_NS: u64 = 5000 * MILLISECOND;

/// How much of a core a job may take.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// In the long run, one part in this many.
    pub divisor: u64,
    /// This long on top. So a brief run, or a burst of tasks, is seen closely.
    pub burst_ns: u64,
}

#[derive(Default)]
pub struct Budget {
    next_ns: u64,
    /// Each cost moves this time forward, by as long as it takes to earn that.
    paid_until_ns: u64,
    /// A running mean. A pause that followed the last cost alone would be longest after a change, and so
    /// favour whatever comes next.
    usual_cost_ns: u64,
}

impl Budget {
    pub fn is_due(&self, now_ns: u64) -> bool {
        now_ns >= self.next_ns
    }

    /// For a round that has just ended.
    pub fn charge(
        &mut self,
        cost_ns: u64,
        now_ns: u64,
        Allowance { divisor, burst_ns }: Allowance,
    ) {
        // A virtual machine that stalls charges that as CPU time.
        let cost_ns = cost_ns.min(4 * self.usual_cost_ns + 10 * MILLISECOND);
        self.paid_until_ns = self.paid_until_ns.max(now_ns) + cost_ns * divisor;
        self.usual_cost_ns = (3 * self.usual_cost_ns + cost_ns) / 4;
        let debt = (self.paid_until_ns - now_ns) as f64 / (burst_ns * divisor) as f64;
        // Even a burst leaves the recorder time for its other work.
        let factor = (divisor as f64 * debt.powi(3).min(1.5)).max(2.0);
        self.next_ns = now_ns + ((self.usual_cost_ns as f64 * factor) as u64).min(LONGEST_PAUSE_NS);
    }
}

#[test]
fn a_costly_job_begins_often_and_then_keeps_to_its_share() {
    let (mut budget, mut rounds_ns) = (Budget::default(), Vec::new());
    for now_ns in (0..60_000).map(|ms| ms * MILLISECOND) {
        if budget.is_due(now_ns) {
            budget.charge(
                MILLISECOND,
                now_ns,
                Allowance { divisor: 40, burst_ns: 100 * MILLISECOND },
            );
            rounds_ns.push(now_ns);
        }
    }
    assert!(rounds_ns[10] < 50 * MILLISECOND);
    let late = rounds_ns.iter().filter(|&&it| it >= 40_000 * MILLISECOND).count();
    assert!((450..=510).contains(&late), "{late}");
}
