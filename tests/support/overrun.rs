//! Time that a test's programs took beyond what they were asked for.
//!
//! A virtual machine can stall for 100 ms, and the kernel may charge that as CPU time although
//! nothing ran. A program that counted it as work would end early, with no samples to show for it. So
//! each language's `burn` works on, and adds a line with the excess to a file in the test's folder, as
//! does a sleep that ends late. The true time is then at least what was asked for, and at most that and
//! the excess: the agent gives a stall to the code that was running, and the outside engine to none.

use super::{Folder, assert_between};

/// Programs append milliseconds to this file in their working folder, if it is there.
pub const OVERRUNS_FILE: &str = ".overruns";

#[derive(Clone, Copy)]
pub struct Overrun {
    pub ms: f64,
}

impl Overrun {
    /// Checks a time that the programs were asked to take.
    #[track_caller]
    pub fn assert_ms(self, what: &str, found_ms: f64, asked_ms: f64, percent: f64) {
        assert_between(what, found_ms, asked_ms..=asked_ms + self.ms, percent);
    }
}

impl Folder {
    /// The sum of what the programs that ran here have reported.
    pub fn overrun(&self) -> Overrun {
        let lines = String::from_utf8(self.read(OVERRUNS_FILE)).unwrap();
        Overrun { ms: lines.lines().map(|line| line.parse::<f64>().unwrap()).sum() }
    }
}

#[test]
fn work_that_meets_a_stall_is_still_done_and_the_excess_is_reported() {
    let profile = Folder::new().profile_of(super::Setup::Plain, &[&super::program("stalled")]);
    let (all_ms, stall_ms) = (profile.ms_under(&["work"]), profile.ms_under(&["stall"]));
    assert!(all_ms - stall_ms > 360.0 && profile.overrun.ms >= 150.0, "{}", profile.overview());
    profile.assert_ms(&["work"], 400.0);
}
