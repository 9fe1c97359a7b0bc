//! One recording in progress: from the spool, through the transcript, to the file.
//!
//! A record keeps its room in the spool until the block that holds it is in the file, so at every
//! instant it is in one or the other, and the spool says which.

use std::io;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use softstep_profile::file::event::{Event, Notice, State, Totals};
use softstep_spool::{Batch, Reader, RecordEntry};

use crate::journal::Journal;
use crate::outside::Outside;
use crate::scopes::{Done, Scopes};
use crate::silent_threads::SilentThreads;
use crate::spool_folder::SpoolFolder;
use crate::time::{MILLISECOND, Origin, SECOND};
use crate::transcript::{Progress, Stretch, Transcript};
use crate::wall::Observer;

/// A module is opened within this time of its first sample, before it can be rebuilt.
const READ_NS: u64 = 25 * MILLISECOND;
/// While there are only samples it is read this often, since waking is most of a recorder's cost.
const DOZE_NS: u64 = 125 * MILLISECOND;
/// A killed process's scopes are written within this time.
const DEATH_CHECK_NS: u64 = 100 * MILLISECOND;
/// How old the newest sample in a growing file may be. Longer blocks compress better.
const BLOCK_NS: u64 = 500 * MILLISECOND;
/// A wait that is this long is stored within this time. It is in no spool, so a kill would lose it.
const LONG_WAIT_NS: u64 = 50 * MILLISECOND;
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
    rings: u32,
    request: u32,
}

/// Where each stretch goes.
struct Outlets {
    /// Whether the recording has a file of its own, and with a period whether that takes waits.
    has_file: bool,
    wall_period_ns: Option<u64>,
    has_unstored_long_wait: bool,
    scopes: Scopes,
}

impl Outlets {
    fn take(&mut self, stretch: &Stretch, transcript: &mut Transcript) {
        if self.has_file && (stretch.state == State::Running || self.wall_period_ns.is_some()) {
            transcript.keep(stretch);
            self.has_unstored_long_wait |=
                stretch.state != State::Running && stretch.weight_ns >= LONG_WAIT_NS;
        }
        self.scopes.offer(stretch, transcript);
    }
}

pub struct Recording<'a> {
    folder: &'a SpoolFolder,
    origin: Origin,
    pub transcript: Transcript,
    /// `None` where only scopes are served.
    pub journal: Option<Journal>,
    outlets: Outlets,
    observer: Observer,
    silent_threads: SilentThreads,
    pub outside: Option<&'a Outside<'a>>,
    heeds_requests: bool,
    reader: Reader,
    batch: Batch,
    malformed: u64,
    totals: Totals,
    last: Last,
    /// The time from one read to the next.
    pause_ns: u64,
    /// Why the last block is not in the file. Meanwhile the spool fills, and agents count what
    /// they drop.
    pub failure: Option<io::Error>,
}

impl<'a> Recording<'a> {
    pub fn new(
        folder: &'a SpoolFolder,
        transcript: Transcript,
        journal: Option<Journal>,
        stored_blocks: u64,
    ) -> Self {
        Self {
            folder,
            origin: transcript.origin,
            transcript,
            outlets: Outlets {
                has_file: journal.is_some(),
                wall_period_ns: None,
                has_unstored_long_wait: false,
                scopes: Scopes::default(),
            },
            journal,
            observer: Observer::default(),
            silent_threads: SilentThreads::default(),
            outside: None,
            heeds_requests: true,
            reader: Reader::new(folder.spool(), stored_blocks),
            batch: Batch::default(),
            malformed: 0,
            totals: Totals::default(),
            last: Last::default(),
            pause_ns: READ_NS,
            failure: None,
        }
    }

    /// Makes it a recording of wall time.
    pub fn keep_waits(&mut self, period_ns: u64) {
        self.outlets.wall_period_ns = Some(period_ns);
    }

    /// Takes in a fact that an earlier recorder has had.
    pub fn recall(&mut self, record: &RecordEntry) {
        self.observer.note_record(record, &self.transcript);
        let period_ns = self.outlets.wall_period_ns.unwrap_or(MILLISECOND);
        self.observer.set_period(period_ns, self.origin.elapsed_ns());
    }

    /// For a recovery, which comes too late to watch a thread or to serve a scope.
    pub fn ignore_requests(&mut self) {
        self.heeds_requests = false;
    }

    pub fn notify(&mut self, warning: bool, text: String) {
        self.transcript.events.push(Event::Notice(Notice { warning, text }));
    }

    /// Does whatever is due, and says how long it is until the next step.
    pub fn step(&mut self) -> Duration {
        let now_ns = self.origin.elapsed_ns();
        if self.failure.is_some() {
            if now_ns >= self.last.store_ns + BLOCK_NS {
                self.store();
            }
            return Duration::from_nanos(READ_NS);
        }
        if self.last.read_ns == 0 {
            // Looks are timed to the microsecond.
            let _ = rustix::thread::set_current_timer_slack(1.try_into().ok());
        }
        let is_late =
            (now_ns >= self.observer.next_ns()).then(|| self.observer.judge_wake_up(now_ns));
        let has_rung =
            std::mem::replace(&mut self.last.rings, self.folder.rings()) != self.last.rings;
        if has_rung || now_ns >= self.last.read_ns + self.pause_ns {
            self.drain(now_ns);
        }
        if let Some(is_late) = is_late {
            self.observer.look(&mut self.transcript, is_late);
            self.take_waits();
        }
        self.acknowledge(false);
        let next_ns = self.observer.next_ns().min(self.last.read_ns + self.pause_ns);
        let longest_ns = if self.outlets.scopes.writer.is_busy() { MILLISECOND } else { DOZE_NS };
        Duration::from_nanos(next_ns.saturating_sub(self.origin.elapsed_ns()).min(longest_ns))
    }

    fn drain(&mut self, now_ns: u64) {
        self.last.read_ns = now_ns;
        let spool = self.folder.spool();
        spool.control().heartbeat.fetch_add(1, Relaxed);
        let is_upkeep_due = now_ns >= self.last.upkeep_ns + UPKEEP_NS;
        if is_upkeep_due {
            self.transcript.tree.look(now_ns);
        }
        if self.outlets.has_file {
            self.silent_threads.look(now_ns, &self.transcript, spool);
        }
        let request = spool.control().asked.load(SeqCst);
        // Said before the read, so that no fact falls between the two.
        let was_quiet = self.batch.records.is_empty() && self.observer.next_ns() == u64::MAX;
        spool.control().is_idle.store(was_quiet.into(), SeqCst);
        let is_quiet = !self.read() && was_quiet && !self.reader.holds_much(spool);
        spool.control().is_idle.fetch_and(is_quiet.into(), SeqCst);
        self.pause_ns = if is_quiet { DOZE_NS } else { READ_NS };
        for errand in self.silent_threads.judge(&mut self.transcript, spool) {
            self.outside.inspect(|outside| outside.run_errand(errand));
        }
        self.transcript.tree.settle_launches(now_ns, &mut self.transcript.events);
        self.serve_scopes(request, false);
        if is_upkeep_due {
            self.last.upkeep_ns = now_ns;
            let tree = &mut self.transcript.tree;
            self.reader.free_lanes_of_the_dead(spool, |image| tree.is_known_dead(image));
            tree.forget(now_ns, &mut self.transcript.events);
            self.transcript.relieve();
        }
        self.encode();
        let holds_much =
            self.journal.as_ref().is_none_or(Journal::holds_much) || self.reader.holds_much(spool);
        let block_ns = if self.outlets.has_unstored_long_wait { LONG_WAIT_NS } else { BLOCK_NS };
        if holds_much || now_ns >= self.last.store_ns + block_ns {
            self.store();
        }
    }

    /// Transcribes what is in the spool, and says whether any of it was news of the tree.
    pub fn read(&mut self) -> bool {
        if self.folder.restore_length() {
            self.folder.stop_agents();
            self.notify(true, TRUNCATED.into());
        }
        let spool = self.folder.spool();
        self.reader.read(spool, &mut self.batch);
        self.malformed += self.batch.malformed;
        self.silent_threads.reconcile(&mut self.batch, spool);
        self.transcript.modules.offered.extend(self.outside.iter().flat_map(|it| it.take_files()));
        self.transcript.learn(&self.batch, spool.control());
        self.hand_to_outside();

        // Marks and ticks are taken in the order in which they happened.
        let Self { batch, transcript, observer, outlets, .. } = self;
        let mut records = batch.records.iter().filter(|_| self.heeds_requests).peekable();
        for sample in batch.samples.iter().map(Some).chain([None]) {
            while let Some(record) = records.next_if(|record| {
                sample.is_none_or(|sample| record.author.time_ns <= sample.author.time_ns)
            }) {
                observer.note_record(record, transcript);
                outlets.scopes.note_record(record, transcript);
            }
            if let Some(tick) = sample.map(|record| Stretch::of(batch, record, self.origin)) {
                observer.note_tick(&tick);
                outlets.take(&tick, transcript);
            }
        }
        if !batch.records.is_empty() {
            let periods = outlets.wall_period_ns.into_iter().chain(outlets.scopes.wall_period_ns());
            observer.set_period(periods.min().unwrap_or(MILLISECOND), self.origin.elapsed_ns());
        }
        observer.drop_ended(transcript);
        self.take_waits();
        !self.batch.records.is_empty()
    }

    /// The same, with all that the outside engine has yet to put there.
    pub fn catch_up(&mut self) -> bool {
        self.outside.inspect(|outside| outside.catch_up());
        self.read()
    }

    fn hand_to_outside(&mut self) {
        let (Some(outside), tree) = (self.outside, &mut self.transcript.tree) else { return };
        let launches = tree.take_errands(self.origin.elapsed_ns());
        let others = self.batch.records.iter().filter_map(|record| tree.errand_from(record));
        launches.into_iter().chain(others).for_each(|errand| outside.run_errand(errand));
    }

    /// Transcribes all time up to now, that of sleeps which have yet to end too.
    pub fn settle_waits(&mut self) {
        if self.outlets.wall_period_ns.is_some() && self.failure.is_none() {
            self.catch_up();
            self.observer.settle(None, &mut self.transcript);
            self.take_waits();
        }
    }

    fn take_waits(&mut self) {
        self.observer.drain(|stretch| self.outlets.take(stretch, &mut self.transcript));
    }

    /// Writes the files that were asked for by the last read, which began after this request.
    fn serve_scopes(&mut self, request: u32, is_last: bool) {
        let is_asked = std::mem::replace(&mut self.last.request, request) != request;
        if !self.outlets.scopes.is_empty() {
            let pause_ns = if is_asked { MILLISECOND } else { DEATH_CHECK_NS };
            if is_last || self.last.read_ns >= self.last.death_check_ns + pause_ns {
                self.last.death_check_ns = self.last.read_ns;
                self.outlets.scopes.close_ended(is_last, &self.transcript);
            }
            if let (true, images) = self.outlets.scopes.ripen() {
                self.read();
                images
                    .into_iter()
                    .for_each(|image| self.observer.settle(Some(image), &mut self.transcript));
                self.take_waits();
                let Self { outlets, observer, transcript, .. } = self;
                for image in outlets
                    .scopes
                    .write_ripe(transcript)
                    .into_iter()
                    .filter(|_| outlets.wall_period_ns.is_none())
                {
                    observer.retain(image, |thread| {
                        outlets.scopes.wants_waits(image, thread, transcript)
                    });
                }
            }
        }
        if is_asked {
            self.outlets.scopes.writer.report(Done::Served(request));
        }
    }

    fn acknowledge(&mut self, wait: bool) {
        for done in self.outlets.scopes.writer.take_done(wait) {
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
        let events = self.transcript.events.drain(..);
        if let Some(journal) = &mut self.journal {
            events.for_each(|event| journal.push(event));
        }
    }

    fn note_totals(&mut self, cpu_ns: Option<u64>) {
        let control = self.folder.spool().control();
        let totals = Totals {
            cpu_ns: cpu_ns.or(self.totals.cpu_ns),
            dropped_samples: control.dropped_samples.load(Relaxed),
            dropped_ns: control.dropped_ns.load(Relaxed),
            dropped_records: control.dropped_records.load(Relaxed).saturating_add(self.malformed),
        };
        if std::mem::replace(&mut self.totals, totals) != totals {
            self.transcript.events.push(Event::Totals(totals));
        }
    }

    /// Writes all that has been transcribed to the file.
    pub fn store(&mut self) {
        self.last.store_ns = self.origin.elapsed_ns();
        self.outlets.has_unstored_long_wait = false;
        if self.failure.is_none() {
            self.note_totals(None);
        }
        self.encode();
        let spool = self.folder.spool();
        if let Some(journal) = &mut self.journal
            && let Some(block) = journal.seal()
        {
            self.reader.stage(spool, block);
            self.failure = journal.store().err();
        }
        if self.failure.is_none() {
            self.reader.release(spool);
        }
    }

    /// Stores all that has happened until now, open waits too.
    pub fn store_everything(&mut self) {
        if self.failure.is_none() {
            self.catch_up();
            self.observer.settle(None, &mut self.transcript);
            self.take_waits();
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
        let is_empty = self.transcript.tree.running().next().is_none();
        is_empty && !self.folder.is_mapped() && !self.catch_up()
    }

    /// Stops the agents, and takes in the last that they wrote.
    pub fn stop(&mut self, now_ns: u64) {
        self.folder.stop_agents();
        self.outside.inspect(|outside| outside.stop());
        self.transcript.tree.look(now_ns);
        let request = self.folder.spool().control().asked.load(SeqCst);
        self.read();
        self.observer.settle(None, &mut self.transcript);
        self.take_waits();
        self.serve_scopes(request, true);
        self.acknowledge(true);
        let (tree, events) = (&mut self.transcript.tree, &mut self.transcript.events);
        tree.settle_launches(u64::MAX, events);
        tree.note_unfinished();
        tree.bury(u64::MAX, events);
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
        self.transcript.forget_stacks();
        self.transcript.name(progress);
        self.transcript.events.push(Event::End { time_ns: end_ns });
        self.store();
        if self.failure.is_none() {
            self.folder.remove();
        }
    }
}
