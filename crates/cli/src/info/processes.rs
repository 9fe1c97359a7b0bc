//! Which processes `info` lists.

use softstep_profile::analysis::process_tallies;
use softstep_profile::model::{ProcessId, Tally};

use crate::input::Input;

/// Every process; or under filters, those with samples that match.
pub fn listed_processes(input: &Input) -> Vec<(ProcessId, Tally)> {
    (process_tallies(&input.profile).iter())
        .filter(|(_, tally)| input.unfiltered_total.is_none() || tally.samples > 0)
        .map(|(id, &tally)| (id, tally))
        .collect()
}
