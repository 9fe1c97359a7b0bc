//! What a recording asks of each place that its samples go to.

use softstep_profile::file::event::Lifetime;
use softstep_spool::RecordEntry;

use crate::events::{EventBuilder, PendingSample};

/// Records and samples come in the order in which they happened.
pub trait Sink {
    /// Follows a record, which the builder has taken in already.
    fn add_record(&mut self, _record: &RecordEntry, _builder: &EventBuilder) {}

    /// Takes as much of a sample as it wants.
    fn add_sample(&mut self, sample: &PendingSample, builder: &mut EventBuilder);

    /// Follows the free of a block, whose sample it has been offered.
    fn add_free(&mut self, lifetime: Lifetime, builder: &mut EventBuilder);

    /// The period at which it wants waits to be measured, if it wants any.
    fn wall_period_ns(&self) -> Option<u64>;
}
