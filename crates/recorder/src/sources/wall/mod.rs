//! Measures the time that threads wait, from outside and without ever waking one.
//!
//! The agents' ticks divide a thread's running time among stacks. This observer adds the rest: it
//! reads each thread in `/proc` at random moments, walks a sleeper's stack, and
//! keeps a [`ledger`] of the scheduler's totals. Its samples go to the spool through an [`outbox`].
//! [`edges`] finds out who ends each sleep, and [`tasks`] adds the time of those that are on no thread.
//! `docs/wall-time.md` has the method.

mod edges;
mod ledger;
mod outbox;
mod poll;
mod process;
mod tasks;

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use outbox::Outbox;
use poll::{PollContext, Results};
use process::Process;
use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::Limit;
use softstep_spool::{Batch, Frame, Record, RecordEntry, SampleEntry, Spool, State};

use crate::events::EventBuilder;
use crate::sources::perf::sees_kernel_time;
use crate::sources::remote::{AddressSpace, Walker};
use crate::sources::tasks::Interest;
use crate::time::{MILLISECOND, Origin, SECOND, cost_ns};

const SHORTEST_PERIOD_NS: u64 = MILLISECOND / 2;
const COLD_CHECK_NS: u64 = 5 * MILLISECOND;
/// Polls take at most one part in this many of a core, and checks of cold threads one part in the
/// next.
const POLL_DIVISOR: u64 = 4;
const CHECK_DIVISOR: u64 = 25;
/// How often long sleeps are handed over: less often with many threads, since each is read for it.
const SETTLE_NS: RangeInclusive<u64> = SECOND / 4..=SECOND;
const SETTLE_NS_PER_THREAD: u64 = MILLISECOND;
/// A wake-up is late past this, or past twice what is usual on the machine.
const LATE_NS: u64 = 40_000;

#[derive(Default)]
pub struct Observer {
    /// By image.
    processes: FxHashMap<u64, Process>,
    /// The images that the outside engine samples, until their threads are announced.
    covered: FxHashSet<u64>,
    /// What is known of the memory of images that go on, and whose next scope will need it again.
    spaces: FxHashMap<u64, AddressSpace>,
    walker: Walker,
    results: Results,
    /// The mean time between polls.
    period_ns: u64,
    next_poll_ns: u64,
    next_check_ns: u64,
    next_settle_ns: u64,
    /// Follows the lowest quarter of the delays in waking.
    usual_delay_ns: u64,
    random: RandomState,
    /// Whether nobody wants its samples for now.
    pub is_idle: bool,
}

impl Observer {
    /// `finds_edges` is whether it is to find out who ends each sleep.
    pub fn new(finds_edges: bool) -> Self {
        let mut observer = Self::default();
        observer.results.edges.is_on = finds_edges;
        observer
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.results.outbox
    }

    pub fn set_period(&mut self, period_ns: u64, now_ns: u64) {
        let period_ns = period_ns.max(SHORTEST_PERIOD_NS);
        if period_ns < self.period_ns {
            // The pause that was chosen for the longer period could outlast whole threads.
            self.next_poll_ns = self.next_poll_ns.min(now_ns + period_ns);
        }
        self.period_ns = period_ns;
    }

    /// Says for each image how closely its tasks are to be watched, if at all.
    pub fn set_interest_in_tasks(&mut self, of_image: impl Fn(u64) -> Option<Interest>) {
        for (&image, process) in &mut self.processes {
            process.set_interest_in_tasks(of_image(image), &mut self.walker, &mut self.results);
        }
    }

    /// When [`Self::poll`] is next due.
    pub fn next_ns(&self) -> u64 {
        match self.processes.values().any(Process::has_warm_threads) {
            _ if self.is_idle => u64::MAX,
            true => self.next_poll_ns,
            false if self.processes.is_empty() => u64::MAX,
            false => self.next_check_ns,
        }
    }

    /// Follows a record. Records and samples must come in the order in which they happened.
    pub fn note_record(&mut self, record: &RecordEntry, builder: &EventBuilder) {
        let (image, time_ns) = (record.author.image, builder.origin.since(record.author.time_ns));
        if self.results.edges.is_on {
            self.results.edges.roster.note_record(record, builder);
        }
        match (record.body, self.processes.get_mut(&image)) {
            (Record::Mark { thread, cpu_ns }, _) => {
                self.mark(image, thread, (time_ns, cpu_ns), builder)
            }
            (Record::Labels { thread, key }, Some(process)) => {
                process.thread(thread).into_iter().for_each(|thread| thread.ledger.labels = key)
            }
            (Record::Renamed {}, Some(process)) => process.note_renaming(),
            (Record::ThreadEnded { thread }, Some(process)) => {
                process.drop_thread(thread, time_ns, &mut self.results)
            }
            (Record::Exiting { .. } | Record::Ended { .. }, _) => self.drop_process(image, time_ns),
            // The outside engine announces the threads anew.
            (Record::SampledFromOutside {}, _) => {
                self.covered.insert(image);
                self.drop_process(image, time_ns);
            }
            // Polls miss no time in the kernel.
            (Record::Limited { limit: Limit::Polled }, _) => _ = self.covered.remove(&image),
            // The agent announces the threads anew.
            (Record::Attached {}, _) => self.drop_process(image, time_ns),
            _ => {}
        }
    }

    fn mark(
        &mut self,
        image: u64,
        thread: u64,
        (time_ns, cpu_ns): (u64, Option<u64>),
        builder: &EventBuilder,
    ) {
        let Some(known) = builder.threads.record(thread).filter(|known| known.image == image)
        else {
            return;
        };
        if let Entry::Vacant(place) = self.processes.entry(image) {
            let lacks_kernel_ticks = self.covered.remove(&image) && !sees_kernel_time();
            if let Some(mut process) = Process::find(image, lacks_kernel_ticks, builder) {
                *process.space() = self.spaces.remove(&image);
                self.results.edges.roster.add_image(image, place.insert(process).pid(), builder);
            }
        }
        if let Some(process) = self.processes.get_mut(&image) {
            process.mark(thread, known.tid, time_ns, cpu_ns, &mut self.results);
        }
    }

    fn drop_process(&mut self, image: u64, time_ns: u64) {
        if let Some(mut process) = self.processes.remove(&image) {
            process.end_tasks(time_ns, &mut self.results);
            process.drop_threads(Some(time_ns), &mut self.results, |_| true);
            self.results.edges.roster.end_image(image, time_ns);
        }
    }

    /// Follows a sample, unless it is one of the observer's own.
    pub fn note_sample(
        &mut self,
        SampleEntry { author, header, .. }: &SampleEntry,
        frames: &[Frame],
    ) {
        let process =
            self.processes.get_mut(&author.image).filter(|_| header.state == State::Running);
        let Some(process) = process else { return };
        process.task_ticks.note(header.thread, frames);
        if let Some(thread) = process.thread(header.thread) {
            thread.ledger.tick(frames, header.end, header.value);
        }
    }

    /// Stops watching the images that have ended.
    pub fn drop_ended(&mut self, builder: &EventBuilder) {
        self.covered.retain(|&image| !builder.tree.has_ended(image));
        let ended = self
            .processes
            .extract_if(|&image, process| process.is_empty() || builder.tree.has_ended(image));
        for (image, mut process) in ended {
            process.settle_tasks(true, &mut self.results);
            self.spaces.extend(process.space().take().map(|space| (image, space)));
            process.drop_threads(None, &mut self.results, |_| true);
            self.results.edges.roster.end_image(image, process.last_seen_ns());
        }
        self.spaces.retain(|&image, _| !builder.tree.has_ended(image));
    }

    /// Stops watching the threads of an image, but for those that are still wanted.
    pub fn retain(&mut self, image: u64, is_wanted: impl Fn(u64) -> bool) {
        if let Some(process) = self.processes.get_mut(&image) {
            process.drop_threads(None, &mut self.results, |thread| !is_wanted(thread));
        }
    }

    /// Whether a wake-up at this time came too late for a poll to be fair.
    pub fn judge_wake_up(&mut self, woke_ns: u64) -> bool {
        let delay_ns = woke_ns.saturating_sub(self.next_poll_ns);
        let step_ns = self.usual_delay_ns / 64 + 100;
        self.usual_delay_ns = match delay_ns > self.usual_delay_ns {
            true => self.usual_delay_ns + step_ns,
            false => self.usual_delay_ns.saturating_sub(3 * step_ns),
        };
        delay_ns > LATE_NS.max(2 * self.usual_delay_ns)
    }

    /// Does whatever is due.
    pub fn poll(&mut self, origin: Origin, spool: Spool, is_late: bool) {
        let watches = spool.watches();
        self.results.edges.prepare(watches);
        let mut context =
            PollContext { walker: &mut self.walker, results: &mut self.results, watches, is_late };
        let start_ns = origin.elapsed_ns();
        let processes = self.processes.values_mut();
        let poll_cost_ns =
            cost_ns(|| processes.for_each(|process| process.poll_warm(start_ns, &mut context)));
        let polled_ns = origin.elapsed_ns();
        if start_ns >= self.next_check_ns {
            let processes = self.processes.values_mut();
            let cost_ns = cost_ns(|| {
                processes.for_each(|process| process.check_cold(polled_ns, &mut context))
            });
            self.next_check_ns = polled_ns + COLD_CHECK_NS.max(cost_ns * CHECK_DIVISOR);
        }
        self.processes.values_mut().for_each(|process| process.poll_tasks(start_ns, &mut context));
        if start_ns >= self.next_settle_ns {
            for process in self.processes.values_mut() {
                process.settle(&mut context);
                process.settle_tasks(false, context.results);
            }
            let threads: usize = self.processes.values().map(Process::thread_count).sum();
            let pause_ns = threads as u64 * SETTLE_NS_PER_THREAD;
            self.next_settle_ns = start_ns + pause_ns.clamp(*SETTLE_NS.start(), *SETTLE_NS.end());
        }
        // At random, since a fixed period can fall in step with the program.
        let mean_ns = self
            .period_ns
            .max(SHORTEST_PERIOD_NS)
            .max(poll_cost_ns.min(10 * MILLISECOND) * (POLL_DIVISOR - 1));
        self.next_poll_ns =
            origin.elapsed_ns() + mean_ns / 2 + self.random.hash_one(start_ns) % mean_ns;
    }

    /// Brings the accounts of one image, or with `None` of all, up to now.
    pub fn settle(&mut self, image: Option<u64>, spool: Spool) {
        let watches = spool.watches();
        let mut context = PollContext {
            walker: &mut self.walker,
            results: &mut self.results,
            watches,
            is_late: false,
        };
        let chosen =
            self.processes.iter_mut().filter(|(id, _)| image.is_none_or(|image| image == **id));
        chosen.for_each(|(_, process)| process.settle_without_ticks(&mut context));
    }

    /// Gives the builder the objects that its samples refer to.
    pub fn hand_over_objects(&mut self, builder: &mut EventBuilder) {
        self.results.edges.objects.drain(..).for_each(|object| builder.objects.add(object));
    }

    /// Takes in a batch that was read from `read_ns` on, and stores the waits that can be judged by now.
    pub fn store_waits(&mut self, batch: &Batch, read_ns: u64, builder: &mut EventBuilder) {
        self.results.edges.wakes.add(batch, builder.origin);
        self.results.edges.store(read_ns, builder);
    }

    /// For the end of a recording: stores all other waits, those that go on too.
    pub fn store_last_waits(&mut self, builder: &mut EventBuilder) {
        self.cut_sleeps();
        self.results.edges.store(u64::MAX, builder);
    }

    /// The sleeps that go on are judged as far as they have come.
    pub fn cut_sleeps(&mut self) {
        self.processes.values_mut().for_each(|it| it.cut_sleeps(&mut self.results.edges));
    }

    /// For the end of a pause: no time before this one is given out any more.
    pub fn restart(&mut self, now_ns: u64) {
        self.cut_sleeps();
        self.processes.values_mut().for_each(|process| process.restart(now_ns));
    }

    /// The files of the modules that it has announced, by their keys.
    pub fn take_files(&mut self) -> Vec<(u64, std::fs::File)> {
        self.results.outbox.files.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shorter_period_brings_the_next_poll_forward() {
        let mut observer =
            Observer { period_ns: SECOND, next_poll_ns: 9 * SECOND, ..Observer::default() };
        observer.set_period(SECOND, 7 * SECOND);
        assert_eq!(observer.next_poll_ns, 9 * SECOND);
        observer.set_period(MILLISECOND, 8 * SECOND);
        assert_eq!(observer.next_poll_ns, 8 * SECOND + MILLISECOND);
    }
}
