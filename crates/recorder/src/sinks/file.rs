//! The recording's own file.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use softstep_profile::file::event::{Event, Lifetime, State};
use softstep_spool::{Block, Control};

use super::journal::Journal;
use super::sink::Sink;
use crate::events::{EventBuilder, PendingSample};

/// The part of a spool that belongs in the file. The rest is measured for scopes.
pub struct FileFilter {
    /// `None` in a recording of CPU time, which leaves out the waits.
    wall_period_ns: Option<u64>,
    /// Without this, allocations and frees are left out.
    has_memory: bool,
}

impl FileFilter {
    /// For what the control page asks of the whole tree.
    pub fn new(control: &Control) -> Self {
        let wall_period_ns = control.options().wall.then(|| control.period_ns.load(Relaxed));
        Self { wall_period_ns, has_memory: control.allocations.is_recorded() }
    }

    pub fn add_sample(&self, sample: &PendingSample, builder: &mut EventBuilder) {
        let is_wanted = match sample.block {
            Some(block) => self.has_memory && block != Block::COUNTED,
            None => sample.state == State::Running || self.wall_period_ns.is_some(),
        };
        if is_wanted {
            builder.add_sample(sample);
        }
    }

    pub fn add_free(&self, lifetime: Lifetime, builder: &mut EventBuilder) {
        builder.events.extend(self.has_memory.then_some(Event::Lifetime(lifetime)));
    }
}

pub struct FileSink {
    pub journal: Journal,
    filter: FileFilter,
    /// Why the last block is not in the file. Meanwhile the spool fills, and agents count what
    /// they drop.
    pub failure: Option<io::Error>,
}

impl FileSink {
    pub fn new(journal: Journal, control: &Control) -> Self {
        Self { journal, filter: FileFilter::new(control), failure: None }
    }
}

impl Sink for FileSink {
    fn add_sample(&mut self, sample: &PendingSample, builder: &mut EventBuilder) {
        self.filter.add_sample(sample, builder);
    }

    fn add_free(&mut self, lifetime: Lifetime, builder: &mut EventBuilder) {
        self.filter.add_free(lifetime, builder);
    }

    fn wall_period_ns(&self) -> Option<u64> {
        self.filter.wall_period_ns
    }
}
