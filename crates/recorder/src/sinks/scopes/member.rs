//! One process's part in a scope.

use std::sync::Arc;

use softstep_profile::file::event::{Lifetime, State};

use super::chosen_threads::ChosenThreads;
use super::collection::Collection;
use super::heap_series::HeapSeries;
use super::writer::{Done, Job, Writer};
use super::{Claim, Scope};
use crate::events::{EventBuilder, PendingSample};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Due {
    #[default]
    Nothing,
    /// A file is wanted, but some of its samples may still be in the spool.
    Soon,
    Now,
}

/// A file other than the scope's own.
pub struct Dump {
    pub destination: Claim,
    pub style: String,
}

pub struct Member {
    pub scope: Arc<Scope>,
    pub image: u64,
    pub thread: Option<u64>,
    pub chosen_threads: Option<ChosenThreads>,
    pub suffix: String,
    /// For the format whose own files are numbered.
    pub heap_series: Option<HeapSeries>,
    pub open_ns: u64,
    pub close_ns: Option<u64>,
    /// Whether it stays after it is closed, to be dumped or resumed.
    pub is_kept: bool,
    pub due: Due,
    pub wants_own_file: bool,
    pub dumps: Vec<Dump>,
    pub collection: Collection,
}

impl Member {
    pub fn close(&mut self, time_ns: u64) {
        if self.close_ns.is_none() {
            (self.close_ns, self.due, self.wants_own_file) = (Some(time_ns), Due::Soon, true);
        }
    }

    /// Whether it is closed, and has all its samples.
    pub fn is_finished(&self) -> bool {
        self.close_ns.is_some() && self.due == Due::Nothing
    }

    pub fn takes_waits(&self) -> bool {
        self.scope.wall && !self.is_finished()
    }

    /// Takes the part of a sample that lies in the scope.
    pub fn offer(&mut self, sample: &PendingSample, builder: &EventBuilder) {
        let (scope, close_ns) = (&self.scope, self.close_ns.unwrap_or(u64::MAX));
        let is_its_own = self.thread.is_none_or(|thread| thread == sample.thread)
            && (scope.across_exec || self.image == sample.image)
            && (!scope.follows_task || sample.task.is_in_scope(scope.id))
            && (!sample.is_suspended || scope.takes_suspended());
        if !is_its_own || scope.filtered && sample.refused || !scope.takes(sample.block) {
            return;
        }
        let mut overlap_ns = |start_ns: u64, end_ns: u64| {
            let time = start_ns.max(self.open_ns)..end_ns.min(close_ns.saturating_add(1));
            match &mut self.chosen_threads {
                None => time.end.saturating_sub(time.start),
                Some(chosen) => (builder.threads.record(sample.thread))
                    .map_or(0, |thread| chosen.overlap_ns(thread.tid, time)),
            }
        };
        // A tick or an allocation is an instant that stands for more. A wait has a length, and may be cut.
        let time_ns = sample.time_ns.min(close_ns);
        let value = match sample.state {
            State::Running => {
                sample.value * overlap_ns(sample.time_ns, sample.time_ns.saturating_add(1))
            }
            _ if !scope.wall => 0,
            _ => overlap_ns(sample.time_ns.saturating_sub(sample.value), time_ns),
        };
        if value > 0 {
            self.collection.add(&PendingSample { time_ns, value, ..*sample }, builder);
        }
    }

    pub fn offer_free(&mut self, lifetime: Lifetime) {
        match lifetime.freed_ns > self.close_ns && self.close_ns.is_some() {
            true => self.collection.defer_free(lifetime),
            false => self.collection.free(lifetime),
        }
    }

    /// Has the next of its numbered files written, if that has come due by this time.
    pub fn write_if_due(&mut self, time_ns: u64, writer: &mut Writer, builder: &EventBuilder) {
        let is_due = |series: &HeapSeries| series.is_due(&self.collection.blocks, time_ns);
        if self.close_ns.is_none() && self.heap_series.as_ref().is_some_and(is_due) {
            self.write_own(time_ns, writer, builder);
        }
    }

    /// Has every file that is wanted written.
    pub fn write(&mut self, writer: &mut Writer, builder: &EventBuilder) {
        self.due = Due::Nothing;
        let end_ns = self.close_ns.unwrap_or(builder.origin.elapsed_ns());
        if std::mem::take(&mut self.wants_own_file) {
            self.write_own(end_ns, writer, builder);
        }
        for Dump { destination, style } in std::mem::take(&mut self.dumps) {
            self.write_to(destination, String::new(), Some(style), end_ns, writer, builder);
        }
    }

    fn write_own(&mut self, end_ns: u64, writer: &mut Writer, builder: &EventBuilder) {
        let number =
            self.heap_series.as_mut().map(|it| it.next_suffix(&self.collection.blocks, end_ns));
        let suffix = self.suffix.clone() + &number.unwrap_or_default();
        self.write_to(self.scope.destination.clone(), suffix, None, end_ns, writer, builder);
    }

    fn write_to(
        &self,
        destination: Claim,
        suffix: String,
        dump_style: Option<String>,
        end_ns: u64,
        writer: &mut Writer,
        builder: &EventBuilder,
    ) {
        match destination {
            Ok(Some(destination)) => writer.write(Job {
                scope: self.scope.id,
                draft: self.collection.draft(end_ns, builder),
                format: self.scope.format,
                destination,
                suffix,
                style: self.scope.style.clone(),
                dump_style,
            }),
            Ok(None) => {}
            Err(()) => writer.report(Done::Failed { scope: self.scope.id }),
        }
    }
}
