//! The recorder's own writers to the spool, for what no agent can measure.
//!
//! The [`wall`] observer measures waits through `/proc`. The [`outside`] engine samples where there is
//! no agent, by [`perf`] events or by [`poll`]s, and can have a running [`jvm`] load one. All walk stacks
//! through [`remote`]. [`silent_threads`] finds the threads that an agent has missed, and [`tasks`] reads
//! for the observer those tasks that are on no thread.

pub mod announce;
pub mod jvm;
mod outside;
pub mod perf;
pub mod poll;
pub mod remote;
mod resumption;
mod silent_threads;
pub mod sleep;
pub mod tasks;
mod wall;
pub mod writer;

use softstep_spool::{Batch, Spool};

use crate::events::EventBuilder;
pub use outside::Outside;
use resumption::Resumption;
pub use resumption::can_signal as can_signal_resumption;
use silent_threads::SilentThreads;
pub use wall::Observer;

/// Those of one recording.
pub struct Sources<'a> {
    /// `None` once it is too late to watch any thread.
    pub observer: Option<Observer>,
    pub outside: Option<&'a Outside<'a>>,
    silent_threads: SilentThreads,
    resumption: Resumption,
}

impl Sources<'_> {
    /// `is_wall` is whether the whole tree is recorded in wall mode.
    pub fn new(is_wall: bool) -> Self {
        Self {
            observer: Some(Observer::new(is_wall)),
            outside: None,
            silent_threads: SilentThreads::default(),
            resumption: Resumption::default(),
        }
    }

    /// When the observer is next due.
    pub fn next_poll_ns(&self) -> u64 {
        self.observer.as_ref().map_or(u64::MAX, Observer::next_ns)
    }

    /// Lists the threads that may be silent. Read the spool, and then call [`Self::cover_silent_threads`].
    pub fn list_silent_threads(&mut self, now_ns: u64, builder: &EventBuilder, spool: Spool) {
        self.silent_threads.poll(now_ns, builder, spool);
    }

    pub fn cover_silent_threads(&mut self, builder: &mut EventBuilder, spool: Spool) {
        for request in self.silent_threads.judge(builder, spool) {
            self.outside.inspect(|outside| outside.handle_request(request));
        }
    }

    /// For when a pause has ended, and the spool has been read since. Gives a notice if one is due.
    pub fn resume_agents(&mut self, builder: &EventBuilder, spool: Spool) -> Option<String> {
        self.silent_threads.start_afresh(builder);
        let pids = builder.tree.agents().map(|(_, pid, _)| pid);
        spool.control().options().signals_resumption.then(|| self.resumption.signal(pids))?
    }

    /// For when a pause has begun.
    pub fn pause_agents(&mut self) {
        self.resumption.cancel();
    }

    /// Readies a batch for the builder: leaves no time in it twice, and hands over the files of the
    /// modules that the sources have announced, and the objects that their samples refer to.
    pub fn prepare(&mut self, batch: &mut Batch, builder: &mut EventBuilder, spool: Spool) {
        self.silent_threads.reconcile(batch, spool);
        let offered = &mut builder.modules.offered;
        offered.extend(self.outside.iter().flat_map(|outside| outside.take_files()));
        offered.extend(self.observer.iter_mut().flat_map(Observer::take_files));
        self.observer.iter_mut().for_each(|observer| observer.hand_over_objects(builder));
    }

    /// Has the outside engine take on what the agents, by this batch, have left to it.
    pub fn attach_where_needed(&self, batch: &Batch, builder: &mut EventBuilder) {
        let (Some(outside), tree) = (self.outside, &mut builder.tree) else { return };
        let launches = tree.take_attach_requests(builder.origin.elapsed_ns());
        let others = batch.records.iter().filter_map(|record| tree.attach_request_from(record));
        launches.into_iter().chain(others).for_each(|request| outside.handle_request(request));
    }
}
