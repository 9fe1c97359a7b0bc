//! The recording's own file.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use softstep_profile::file::event::{Event, Lifetime, State};
use softstep_spool::{Block, Control};

use super::journal::Journal;
use super::sink::Sink;
use crate::events::{EventBuilder, PendingSample};

pub struct FileSink {
    pub journal: Journal,
    /// `None` in a recording of CPU time, which leaves out the waits that are measured for scopes.
    wall_period_ns: Option<u64>,
    /// Without this, the allocations that are sampled for scopes are left out.
    has_memory: bool,
    /// Why the last block is not in the file. Meanwhile the spool fills, and agents count what
    /// they drop.
    pub failure: Option<io::Error>,
}

impl FileSink {
    /// A file for what the control page asks of the whole tree.
    pub fn new(journal: Journal, control: &Control) -> Self {
        let wall_period_ns = control.options().wall.then(|| control.period_ns.load(Relaxed));
        Self {
            journal,
            wall_period_ns,
            has_memory: control.allocations.is_recorded(),
            failure: None,
        }
    }
}

impl Sink for FileSink {
    fn add_sample(&mut self, sample: &PendingSample, builder: &mut EventBuilder) {
        let is_wanted = match sample.block {
            Some(block) => self.has_memory && block != Block::COUNTED,
            None => sample.state == State::Running || self.wall_period_ns.is_some(),
        };
        if is_wanted {
            builder.add_sample(sample);
        }
    }

    fn add_free(&mut self, lifetime: Lifetime, builder: &mut EventBuilder) {
        builder.events.extend(self.has_memory.then_some(Event::Lifetime(lifetime)));
    }

    fn wall_period_ns(&self) -> Option<u64> {
        self.wall_period_ns
    }
}
