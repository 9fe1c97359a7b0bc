//! One recording in progress: it reads the spool, and passes what it finds to the builder, the
//! sources and the sinks.
//!
//! An entry keeps its room in the spool until the block that holds it is in the file, so at every
//! instant it is in one or the other, and the spool says which.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use softstep_profile::file::event::{Event, Notice, Totals};
use softstep_spool::{Batch, Reader, RecordEntry};

use crate::events::{EventBuilder, Progress, lifetime};

use crate::sinks::journal::Journal;
use crate::sinks::scopes::Done;
use crate::sinks::{FileSink, Sink, Sinks};
use crate::sources::tasks::Interest;
use crate::sources::{Observer, Sources};
use crate::spool_folder::SpoolFolder;
use crate::time::{MILLISECOND, SECOND};

/// A module is opened within this time of its first sample, before it can be rebuilt.
const READ_NS: u64 = 25 * MILLISECOND;
/// While there are only samples it is read this often, since waking is most of a recorder's cost.
const IDLE_READ_NS: u64 = 125 * MILLISECOND;
/// A killed process's scopes are written within this time.
const DEATH_CHECK_NS: u64 = 100 * MILLISECOND;
/// How old the newest sample in a growing file may be. Longer blocks compress better.
const BLOCK_NS: u64 = 500 * MILLISECOND;
/// Resident sizes are read with the first read of the spool after this time.
const RESIDENT_NS: u64 = 100 * MILLISECOND;
const UPKEEP_NS: u64 = SECOND;

const TRUNCATED: &str = "something truncated the spool, so sampling stopped there; keep cleaners, \
    and the command itself, away from the file that SOFTSTEP_SPOOL names";

/// When each recurring job was last done.
#[derive(Default)]
struct Last {
    read_ns: u64,
    death_check_ns: u64,
    store_ns: u64,
    upkeep_ns: u64,
    resident_ns: u64,
    notifications: u32,
    request: u32,
}

pub struct Recording<'a> {
    folder: &'a SpoolFolder,
    reader: Reader,
    batch: Batch,
    pub sources: Sources<'a>,
    pub builder: EventBuilder,
    sinks: Sinks,
    /// False in a recovery, which comes too late to serve a scope.
    is_live: bool,
    /// Whether the observer has written to the spool since it was last read.
    has_unread_waits: bool,
    malformed: u64,
    totals: Totals,
    last: Last,
    /// The time from one read to the next.
    pause_ns: u64,
}

impl<'a> Recording<'a> {
    /// The file, if there is one, holds the blocks that are numbered below `stored_blocks`.
    pub fn new(
        folder: &'a SpoolFolder,
        builder: EventBuilder,
        file: Option<FileSink>,
        stored_blocks: u64,
    ) -> Self {
        Self {
            folder,
            reader: Reader::new(folder.spool(), stored_blocks),
            batch: Batch::default(),
            sources: Sources::new(file.as_ref().is_some_and(|it| it.wall_period_ns().is_some())),
            builder,
            sinks: Sinks { file, ..Sinks::default() },
            is_live: true,
            has_unread_waits: false,
            malformed: 0,
            totals: Totals::default(),
            last: Last::default(),
            pause_ns: READ_NS,
        }
    }

    /// Makes it a recovery, which neither watches a thread nor serves a scope.
    pub fn for_recovery(mut self) -> Self {
        (self.is_live, self.sources.observer) = (false, None);
        self
    }

    pub fn journal(&mut self) -> Option<&mut Journal> {
        self.sinks.file.as_mut().map(|file| &mut file.journal)
    }

    /// Why the last block is not in the file.
    pub fn failure(&self) -> Option<&io::Error> {
        self.sinks.file.as_ref()?.failure.as_ref()
    }

    fn is_wall(&self) -> bool {
        self.sinks.file.as_ref().is_some_and(|file| file.wall_period_ns().is_some())
    }

    fn elapsed_ns(&self) -> u64 {
        self.builder.origin.elapsed_ns()
    }

    /// Takes in what is in the spool without showing it to the observer, and gives its records.
    pub fn read_unobserved(&mut self) -> Vec<RecordEntry> {
        let observer = self.sources.observer.take();
        self.read();
        self.sources.observer = observer;
        self.batch.records.clone()
    }

    /// Has the observer follow a record that it has not been shown.
    pub fn replay(&mut self, record: &RecordEntry) {
        self.sources.observer.iter_mut().for_each(|it| it.note_record(record, &self.builder));
        self.update_wall_period();
    }

    fn update_wall_period(&mut self) {
        let period_ns = self.sinks.each().filter_map(|sink| sink.wall_period_ns()).min();
        let (period_ns, now_ns) = (period_ns.unwrap_or(MILLISECOND), self.elapsed_ns());
        let (is_wall, scopes) = (self.is_wall(), &self.sinks.scopes);
        if let Some(observer) = &mut self.sources.observer {
            observer.set_period(period_ns, now_ns);
            let wanted = scopes.interest_in_tasks();
            let is_paused = self.builder.pauses.is_paused();
            observer.is_idle = is_paused && scopes.wall_period_ns().is_none();
            let usual = (is_wall && !is_paused).then_some(Interest::Usual);
            observer.set_interest_in_tasks(|image| wanted.get(&image).copied().or(usual));
        }
    }

    /// Begins or ends a pause, in which only scopes have samples.
    pub fn set_paused(&mut self, is_paused: bool) {
        let control = self.folder.spool().control();
        match (self.builder.pauses.is_paused(), is_paused) {
            // It has begun so, or has been taken over so.
            (false, true) if control.is_paused() => {
                self.note_pause(self.builder.latest_ns);
            }
            (false, true) => {
                control.pauses.fetch_add(1, SeqCst);
                self.sources.pause_agents();
                self.sources.outside.inspect(|outside| outside.follow_pause());
                self.catch_up();
                self.settle([None]);
                self.sources.observer.iter_mut().for_each(Observer::cut_sleeps);
                self.note_pause(self.elapsed_ns());
            }
            (_, false) if control.is_paused() => self.resume(),
            _ => {}
        }
    }

    fn note_pause(&mut self, time_ns: u64) {
        self.builder.pause(time_ns);
        self.update_wall_period();
    }

    fn resume(&mut self) {
        let spool = self.folder.spool();
        self.read();
        self.settle([None]);
        let (now_ns, is_wall) = (self.elapsed_ns(), self.is_wall());
        self.builder.end_pause(now_ns);
        self.sources.observer.iter_mut().filter(|_| is_wall).for_each(|it| it.restart(now_ns));
        spool.control().pauses.fetch_add(1, SeqCst);
        self.sources.outside.inspect(|outside| outside.follow_pause());
        self.update_wall_period();
        self.read();
        let failure = self.sources.resume_agents(&self.builder, spool);
        failure.into_iter().for_each(|text| self.add_notice(true, text));
    }

    /// Adds a sentence for the user to the profile.
    pub fn add_notice(&mut self, warning: bool, text: String) {
        self.builder.events.push(Event::Notice(Notice { warning, text }));
    }

    /// Does whatever is due, and says how long it is until the next step.
    pub fn step(&mut self) -> Duration {
        let now_ns = self.elapsed_ns();
        if self.failure().is_some() {
            if now_ns >= self.last.store_ns + BLOCK_NS {
                self.store();
            }
            return Duration::from_nanos(READ_NS);
        }
        if self.last.read_ns == 0 {
            // The observer's polls are timed to the microsecond.
            let _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
        }
        let due = self.sources.observer.as_mut().filter(|observer| now_ns >= observer.next_ns());
        let is_late = due.map(|observer| observer.judge_wake_up(now_ns));
        let notifications = self.folder.notifications();
        let is_notified =
            std::mem::replace(&mut self.last.notifications, notifications) != notifications;
        if is_notified || now_ns >= self.last.read_ns + self.pause_ns {
            self.drain(now_ns);
        }
        if let Some((observer, is_late)) = self.sources.observer.as_mut().zip(is_late) {
            observer.poll(self.builder.origin, self.folder.spool(), is_late);
            self.write_waits();
        }
        self.acknowledge(false);
        let next_ns = self.sources.next_poll_ns().min(self.last.read_ns + self.pause_ns);
        let longest_ns =
            if self.sinks.scopes.writer.is_busy() { MILLISECOND } else { IDLE_READ_NS };
        Duration::from_nanos(next_ns.saturating_sub(self.elapsed_ns()).min(longest_ns))
    }

    /// Reads the spool, and does the recurring jobs that go with that.
    fn drain(&mut self, now_ns: u64) {
        self.last.read_ns = now_ns;
        let spool = self.folder.spool();
        spool.control().heartbeat.fetch_add(1, Relaxed);
        let is_upkeep_due = now_ns >= self.last.upkeep_ns + UPKEEP_NS;
        if is_upkeep_due {
            self.builder.tree.poll(now_ns);
        }
        if self.sinks.file.is_some() {
            self.sources.list_silent_threads(now_ns, &self.builder, spool);
        }
        let request = spool.control().asked.load(SeqCst);
        // Stored before the read, so that the writer of any later record wakes the recorder.
        let was_quiet = self.batch.records.is_empty() && self.sources.next_poll_ns() == u64::MAX;
        spool.control().is_idle.store(was_quiet.into(), SeqCst);
        let is_quiet = !self.read() && was_quiet && !self.reader.holds_much(spool);
        spool.control().is_idle.fetch_and(is_quiet.into(), SeqCst);
        self.pause_ns = if is_quiet { IDLE_READ_NS } else { READ_NS };
        self.sources.cover_silent_threads(&mut self.builder, spool);
        self.builder.tree.settle_launches(now_ns, &mut self.builder.events);
        if now_ns >= self.last.resident_ns + RESIDENT_NS {
            self.poll_resident();
        }
        self.serve_scopes(request, false);
        if is_upkeep_due {
            self.last.upkeep_ns = now_ns;
            let tree = &mut self.builder.tree;
            self.reader.free_room_of_the_dead(spool, |image| tree.is_known_dead(image));
            tree.forget(now_ns, &mut self.builder.events);
            self.builder.symbolize_if_full();
        }
        self.encode();
        let holds_much =
            self.journal().is_none_or(|it| it.holds_much()) || self.reader.holds_much(spool);
        if holds_much || now_ns >= self.last.store_ns + BLOCK_NS {
            self.store();
        }
    }

    /// Reads the resident sizes. A recovery comes too late for that.
    fn poll_resident(&mut self) {
        self.last.resident_ns = self.elapsed_ns();
        if self.is_live {
            for size in self.builder.tree.poll_resident(self.last.resident_ns) {
                self.sinks.scopes.add_resident(size);
                self.builder.events.push(Event::Resident(size));
            }
        }
    }

    /// Takes in what is in the spool, and says whether any of it was a record.
    pub fn read(&mut self) -> bool {
        let has_records = self.read_batch();
        self.write_waits();
        has_records
    }

    fn read_batch(&mut self) -> bool {
        if self.folder.restore_length() {
            self.folder.stop_agents();
            self.add_notice(true, TRUNCATED.into());
        }
        let Self { folder, reader, batch, sources, builder, sinks, is_live, .. } = self;
        let spool = folder.spool();
        let read_ns = builder.origin.elapsed_ns();
        reader.read(spool, batch);
        sources.prepare(batch, builder, spool);
        builder.add_records(batch, spool.control());
        sources.attach_where_needed(batch, builder);

        let mut records = batch.records.iter().filter(|_| *is_live).peekable();
        let mut frees = batch.frees.iter().peekable();
        for entry in batch.all_samples().map(Some).chain([None]) {
            let until_ns = entry.map_or(u64::MAX, |sample| sample.author.time_ns);
            while let Some(record) = records.next_if(|record| record.author.time_ns <= until_ns) {
                sources.observer.iter_mut().for_each(|it| it.note_record(record, builder));
                sinks.each().for_each(|sink| sink.add_record(record, builder));
            }
            while let Some(&free) = frees.next_if(|free| entry.is_none() || free.time_ns < until_ns)
            {
                sinks
                    .each()
                    .for_each(|sink| sink.add_free(lifetime(free, builder.origin), builder));
            }
            if let Some(entry) = entry {
                let sample = builder.pending(batch, entry);
                if let Some(observer) = sources.observer.as_mut().filter(|_| sample.block.is_none())
                {
                    observer.note_sample(entry, batch.stack(entry));
                }
                sinks.each().for_each(|sink| sink.add_sample(&sample, builder));
            }
        }
        if let Some(observer) = &mut sources.observer {
            observer.drop_ended(builder);
            observer.store_waits(batch, read_ns, builder);
        }

        (self.malformed, self.has_unread_waits) = (self.malformed + self.batch.malformed, false);
        if !self.batch.records.is_empty() {
            self.update_wall_period();
        }
        !self.batch.records.is_empty()
    }

    /// The same, with all that the outside engine has yet to put there.
    pub fn catch_up(&mut self) -> bool {
        self.sources.outside.inspect(|outside| outside.catch_up());
        self.read()
    }

    /// Puts all that the observer has measured into the spool. Where that is much, the spool is
    /// emptied on the way.
    fn write_waits(&mut self) {
        let mut is_emptied = false;
        while self.failure().is_none()
            && let Some(outbox) =
                self.sources.observer.as_mut().map(Observer::outbox).filter(|it| !it.is_empty())
        {
            outbox.flush(self.folder.spool(), self.folder.bytes(), is_emptied);
            self.has_unread_waits = true;
            if !outbox.is_empty() {
                self.read_batch();
                self.store();
                is_emptied = true;
            }
        }
    }

    /// Takes in the waits of these images up to now, or with `None` of all, though they may go on.
    fn settle(&mut self, images: impl IntoIterator<Item = Option<u64>>) {
        if let Some(observer) = &mut self.sources.observer {
            images.into_iter().for_each(|image| observer.settle(image, self.folder.spool()));
        }
        self.write_waits();
        if self.has_unread_waits {
            self.read();
        }
    }

    /// In a wall recording, takes in all time up to now, that of sleeps which have yet to end too.
    pub fn settle_waits(&mut self) {
        if self.is_wall() && self.failure().is_none() {
            self.catch_up();
            self.settle([None]);
        }
    }

    /// Writes the files that were asked for by the last read, which began after this request.
    fn serve_scopes(&mut self, request: u32, is_last: bool) {
        let is_asked = std::mem::replace(&mut self.last.request, request) != request;
        let pause_ns = if is_asked { MILLISECOND } else { DEATH_CHECK_NS };
        let is_check_due = is_last || self.last.read_ns >= self.last.death_check_ns + pause_ns;
        if is_check_due && !self.sinks.scopes.is_empty() {
            self.last.death_check_ns = self.last.read_ns;
            self.sinks.scopes.close_ended(is_last, &self.builder);
        }
        if let Some(images) = self.sinks.scopes.mark_due() {
            self.read();
            self.settle(images.into_iter().map(Some));
            let finished = self.sinks.scopes.write_due(&self.builder);
            let is_for_scopes_only = !self.is_wall();
            let Self { sources, sinks, builder, .. } = self;
            if let Some(observer) = sources.observer.as_mut().filter(|_| is_for_scopes_only) {
                for image in finished {
                    observer
                        .retain(image, |thread| sinks.scopes.wants_waits(image, thread, builder));
                }
            }
        }
        if is_asked {
            self.sinks.scopes.writer.report(Done::Served(request));
        }
    }

    fn acknowledge(&mut self, wait: bool) {
        for done in self.sinks.scopes.writer.take_done(wait) {
            match done {
                Done::Written => {}
                Done::Failed { scope } => {
                    self.folder.spool().control().failure_of(scope).store(scope, SeqCst)
                }
                Done::Served(request) => self.folder.acknowledge(request),
            }
        }
    }

    fn encode(&mut self) {
        let events = self.builder.events.drain(..);
        if let Some(file) = &mut self.sinks.file {
            events.for_each(|event| file.journal.push(event));
        }
    }

    fn note_totals(&mut self, cpu_ns: Option<u64>) {
        let control = self.folder.spool().control();
        let totals = Totals {
            cpu_ns: cpu_ns.or(self.totals.cpu_ns),
            dropped_samples: control.dropped_samples.load(Relaxed),
            dropped_ns: control.dropped_ns.load(Relaxed),
            dropped_records: control.dropped_records.load(Relaxed).saturating_add(self.malformed),
            dropped_bytes: Some(control.allocations.dropped_bytes.load(Relaxed))
                .filter(|&bytes| bytes != 0),
        };
        if std::mem::replace(&mut self.totals, totals) != totals {
            self.builder.events.push(Event::Totals(totals));
        }
    }

    /// Writes all events that have been built to the file, and gives their room in the spool back.
    pub fn store(&mut self) {
        self.last.store_ns = self.elapsed_ns();
        if self.failure().is_none() {
            self.note_totals(None);
        }
        self.encode();
        let spool = self.folder.spool();
        if let Some(file) = &mut self.sinks.file
            && let Some(block) = file.journal.seal()
        {
            self.reader.stage(spool, block);
            file.failure = file.journal.store().err();
        }
        if self.failure().is_none() {
            self.reader.release(spool);
        }
    }

    /// Stores all that has happened until now, open waits too.
    pub fn store_everything(&mut self) {
        if self.failure().is_none() {
            self.catch_up();
            self.settle([None]);
        }
        self.store();
    }

    /// Whether every process has ended. One that is between two programs has no mapping of the
    /// spool, and one that nobody announced has nothing else, so it takes both kinds of evidence.
    pub fn tree_has_ended(&mut self) -> bool {
        if self.folder.is_mapped() {
            return false;
        }
        self.catch_up();
        let is_empty = self.builder.tree.running().next().is_none();
        is_empty && !self.folder.is_mapped() && !self.catch_up()
    }

    /// Stops the agents, and takes in the last that they wrote.
    pub fn stop(&mut self, now_ns: u64) {
        self.folder.stop_agents();
        self.sources.outside.inspect(|outside| outside.stop());
        self.poll_resident();
        self.builder.tree.poll(now_ns);
        let request = self.folder.spool().control().asked.load(SeqCst);
        self.read();
        self.settle([None]);
        if let Some(mut observer) = self.sources.observer.take() {
            observer.outbox().flush_or_drop(self.folder.spool());
            observer.hand_over_objects(&mut self.builder);
            self.builder.modules.offered.extend(observer.take_files());
            self.read();
            observer.store_last_waits(&mut self.builder);
        }
        self.serve_scopes(request, true);
        self.acknowledge(true);
        let (tree, events) = (&mut self.builder.tree, &mut self.builder.events);
        tree.settle_launches(u64::MAX, events);
        tree.note_unfinished();
        tree.emit_exits(u64::MAX, events);
    }

    /// Names the frames, ends the recording, and removes the spool unless it is still needed.
    pub fn finish(
        &mut self,
        cpu_ns: Option<u64>,
        end_ns: u64,
        progress: &(dyn Fn(Progress) + Sync),
    ) {
        self.note_totals(cpu_ns);
        self.store();
        // Symbolizing and the summary need the memory that the table of stacks holds.
        self.builder.forget_stacks();
        self.builder.name(progress);
        self.builder.events.push(Event::End { time_ns: end_ns });
        self.store();
        if self.failure().is_none() {
            self.folder.remove();
        }
    }
}
