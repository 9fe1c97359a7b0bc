//! The recording's own file.

use std::io;

use softstep_profile::file::event::State;

use super::journal::Journal;
use super::sink::Sink;
use crate::events::{EventBuilder, PendingSample};

pub struct FileSink {
    pub journal: Journal,
    /// `None` in a recording of CPU time, which leaves out the waits that are measured for scopes.
    wall_period_ns: Option<u64>,
    /// Why the last block is not in the file. Meanwhile the spool fills, and agents count what
    /// they drop.
    pub failure: Option<io::Error>,
}

impl FileSink {
    pub fn new(journal: Journal, wall_period_ns: Option<u64>) -> Self {
        Self { journal, wall_period_ns, failure: None }
    }
}

impl Sink for FileSink {
    fn add_sample(&mut self, sample: &PendingSample, builder: &mut EventBuilder) {
        if sample.state == State::Running || self.wall_period_ns.is_some() {
            builder.add_sample(sample);
        }
    }

    fn wall_period_ns(&self) -> Option<u64> {
        self.wall_period_ns
    }
}
