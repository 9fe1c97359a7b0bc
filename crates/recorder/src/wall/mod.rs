//! Measures the time that threads wait, from outside and without ever waking one.
//!
//! The agents' ticks divide a thread's running time among stacks. This observer adds the rest: it
//! reads each [`task`] in `/proc` at random moments, walks a sleeper's stack, and
//! keeps a [`ledger`] of the scheduler's totals. `docs/wall-time.md` has the method.

mod ledger;
mod process;
mod task;

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use process::{Looking, Owned, Process};
use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::{Record, RecordEntry};

use crate::outside::sees_kernel_time;
use crate::remote::Walker;
use crate::time::{MILLISECOND, SECOND, cost_ns};
use crate::transcript::{Stretch, Transcript};

const SHORTEST_PERIOD_NS: u64 = MILLISECOND / 2;
const COLD_CHECK_NS: u64 = 5 * MILLISECOND;
/// Looks take this part of a core at most, and checks of cold threads this part.
const LOOK_SHARE: u64 = 4;
const CHECK_SHARE: u64 = 25;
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
    walker: Walker,
    shares: Vec<Owned>,
    /// The mean time between looks.
    period_ns: u64,
    next_look_ns: u64,
    next_check_ns: u64,
    next_settle_ns: u64,
    /// Follows the lowest quarter of the delays in waking.
    usual_delay_ns: u64,
    random: RandomState,
}

impl Observer {
    pub fn set_period(&mut self, period_ns: u64, now_ns: u64) {
        let period_ns = period_ns.max(SHORTEST_PERIOD_NS);
        if period_ns < self.period_ns {
            // The pause that was chosen for the longer period could outlast whole threads.
            self.next_look_ns = self.next_look_ns.min(now_ns + period_ns);
        }
        self.period_ns = period_ns;
    }

    /// When [`Self::look`] is next due.
    pub fn next_ns(&self) -> u64 {
        match self.processes.values().any(Process::has_warm_threads) {
            true => self.next_look_ns,
            false if self.processes.is_empty() => u64::MAX,
            false => self.next_check_ns,
        }
    }

    pub fn note_record(&mut self, record: &RecordEntry, transcript: &Transcript) -> Option<()> {
        let (image, time_ns) =
            (record.author.image, transcript.origin.since(record.author.time_ns));
        match record.body {
            Record::Mark { thread, cpu_ns } => {
                let tid =
                    transcript.threads.record(thread).filter(|known| known.image == image)?.tid;
                let process = match self.processes.entry(image) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(place) => {
                        let lacks_kernel_ticks = self.covered.remove(&image) && !sees_kernel_time();
                        place.insert(Process::find(image, lacks_kernel_ticks, transcript)?)
                    }
                };
                process.mark(thread, tid, time_ns, cpu_ns, &mut self.shares);
            }
            Record::Labels { thread, key } => {
                self.processes.get_mut(&image)?.thread(thread)?.ledger.labels = key
            }
            Record::Renamed {} => self.processes.get_mut(&image)?.note_renaming(),
            Record::ThreadEnded { thread } => {
                self.processes.get_mut(&image)?.drop_thread(thread, time_ns, &mut self.shares)
            }
            // The outside engine announces the threads anew.
            Record::Exiting { .. } | Record::Ended { .. } | Record::SampledFromOutside {} => {
                if let Record::SampledFromOutside {} = record.body {
                    self.covered.insert(image);
                }
                self.processes
                    .remove(&image)?
                    .drop_threads(Some(time_ns), &mut self.shares, |_| true)
            }
            _ => {}
        }
        Some(())
    }

    pub fn note_tick(&mut self, tick: &Stretch) {
        if let Some(thread) =
            self.processes.get_mut(&tick.image).and_then(|process| process.thread(tick.thread))
        {
            thread.ledger.tick(tick.frames, tick.root, tick.weight_ns);
        }
    }

    /// Stops watching the images that have ended.
    pub fn drop_ended(&mut self, transcript: &Transcript) {
        self.covered.retain(|&image| !transcript.tree.has_ended(image));
        let ended = self
            .processes
            .extract_if(|&image, process| process.is_empty() || transcript.tree.has_ended(image));
        for (_, mut process) in ended {
            process.drop_threads(None, &mut self.shares, |_| true);
        }
    }

    /// Stops watching the threads of an image, but for those that are still wanted.
    pub fn retain(&mut self, image: u64, is_wanted: impl Fn(u64) -> bool) {
        if let Some(process) = self.processes.get_mut(&image) {
            process.drop_threads(None, &mut self.shares, |thread| !is_wanted(thread));
        }
    }

    /// Whether a wake-up at this time came too late for a look to be fair.
    pub fn judge_wake_up(&mut self, woke_ns: u64) -> bool {
        let delay_ns = woke_ns.saturating_sub(self.next_look_ns);
        let step_ns = self.usual_delay_ns / 64 + 100;
        self.usual_delay_ns = match delay_ns > self.usual_delay_ns {
            true => self.usual_delay_ns + step_ns,
            false => self.usual_delay_ns.saturating_sub(3 * step_ns),
        };
        delay_ns > LATE_NS.max(2 * self.usual_delay_ns)
    }

    /// Does whatever is due.
    pub fn look(&mut self, transcript: &mut Transcript, is_late: bool) {
        let origin = transcript.origin;
        let mut looking =
            Looking { transcript, walker: &mut self.walker, shares: &mut self.shares, is_late };
        let start_ns = origin.elapsed_ns();
        let processes = self.processes.values_mut();
        let look_cost_ns =
            cost_ns(|| processes.for_each(|process| process.look_at_warm(start_ns, &mut looking)));
        let looked_ns = origin.elapsed_ns();
        if start_ns >= self.next_check_ns {
            let processes = self.processes.values_mut();
            let cost_ns = cost_ns(|| {
                processes.for_each(|process| process.check_cold(looked_ns, &mut looking))
            });
            self.next_check_ns = looked_ns + COLD_CHECK_NS.max(cost_ns * CHECK_SHARE);
        }
        if start_ns >= self.next_settle_ns {
            self.processes.values_mut().for_each(|process| process.settle(&mut looking));
            let threads: usize = self.processes.values().map(Process::thread_count).sum();
            let pause_ns = threads as u64 * SETTLE_NS_PER_THREAD;
            self.next_settle_ns = start_ns + pause_ns.clamp(*SETTLE_NS.start(), *SETTLE_NS.end());
        }
        // At random, since a fixed period can fall in step with the program.
        let mean_ns = self
            .period_ns
            .max(SHORTEST_PERIOD_NS)
            .max(look_cost_ns.min(10 * MILLISECOND) * (LOOK_SHARE - 1));
        self.next_look_ns =
            origin.elapsed_ns() + mean_ns / 2 + self.random.hash_one(start_ns) % mean_ns;
    }

    /// Brings the accounts of one image, or with `None` of all, up to now.
    pub fn settle(&mut self, image: Option<u64>, transcript: &mut Transcript) {
        let mut looking = Looking {
            transcript,
            walker: &mut self.walker,
            shares: &mut self.shares,
            is_late: false,
        };
        let chosen =
            self.processes.iter_mut().filter(|(id, _)| image.is_none_or(|image| image == **id));
        chosen.for_each(|(_, process)| process.settle(&mut looking));
    }

    /// Hands over the waits that have found their stacks.
    pub fn drain(&mut self, mut take: impl FnMut(&Stretch)) {
        for (image, thread, share) in self.shares.drain(..) {
            let (state, trace) = (share.wait.state, &share.wait.trace);
            let (time_ns, weight_ns, labels) = (share.time_ns, share.weight_ns, share.labels);
            take(&Stretch {
                image,
                thread,
                time_ns,
                weight_ns,
                state,
                labels,
                refused: false,
                frames: &trace.frames,
                root: trace.root,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shorter_period_brings_the_next_look_forward() {
        let mut observer =
            Observer { period_ns: SECOND, next_look_ns: 9 * SECOND, ..Observer::default() };
        observer.set_period(SECOND, 7 * SECOND);
        assert_eq!(observer.next_look_ns, 9 * SECOND);
        observer.set_period(MILLISECOND, 8 * SECOND);
        assert_eq!(observer.next_look_ns, 8 * SECOND + MILLISECOND);
    }
}
