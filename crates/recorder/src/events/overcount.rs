//! Keeps a thread's samples within its CPU time where its agent may not read that.
//!
//! A CPU timer counts the kernel's ticks that find its thread running, so a thread that shares a
//! CPU can be charged twice what it used. An agent corrects that by the thread's precise clock.
//! Where a sandbox forbids that clock, the recorder reads the same figure in `/proc`.

use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::{Control, SampleEntry, State};

use super::Tree;
use super::threads::ThreadTable;
use crate::procfs;

/// Samples may be this many of the kernel's ticks ahead, since `/proc` lags by one, and chance
/// accounts for another.
const SLACK_TICKS: u64 = 2;

#[derive(Default)]
pub struct Overcount {
    images: FxHashSet<u64>,
    /// By thread.
    accounts: FxHashMap<u64, Account>,
}

#[derive(Default)]
struct Account {
    /// The thread's CPU time that its samples have covered, or that it used before they were checked.
    covered_ns: Option<u64>,
    claimed_ns: u64,
    granted_ns: u64,
}

impl Account {
    /// How much of what a batch claims for the thread it gets. Once the thread has ended its CPU
    /// time is unknown, and it gets the share that it has had so far.
    fn grant(&mut self, claimed_ns: u64, cpu_ns: Option<u64>, slack_ns: u64) -> u64 {
        let granted_ns = match cpu_ns {
            Some(cpu_ns) => {
                let covered_ns = self.covered_ns.get_or_insert(cpu_ns.saturating_sub(claimed_ns));
                let room_ns = cpu_ns.saturating_add(slack_ns).saturating_sub(*covered_ns);
                *covered_ns += claimed_ns.min(room_ns);
                claimed_ns.min(room_ns)
            }
            None => scale(claimed_ns, self.granted_ns, self.claimed_ns),
        };
        self.claimed_ns = self.claimed_ns.saturating_add(claimed_ns);
        self.granted_ns = self.granted_ns.saturating_add(granted_ns);
        granted_ns
    }
}

/// `part` is at most `whole`. Nothing of nothing counts as all.
fn scale(value: u64, part: u64, whole: u64) -> u64 {
    let scaled = (u128::from(value) * u128::from(part)).checked_div(whole.into());
    scaled.map_or(value, |scaled| scaled as u64)
}

impl Overcount {
    /// Has this image's samples checked from now on.
    pub fn check_image(&mut self, image: u64) {
        self.images.insert(image);
    }

    /// Lightens each thread's ticks, all by the same share, to what the thread has used.
    pub fn correct(
        &mut self,
        samples: &mut [SampleEntry],
        threads: &ThreadTable,
        tree: &Tree,
        control: &Control,
    ) {
        if self.images.is_empty() {
            return;
        }
        let mut by_thread = FxHashMap::<u64, Vec<&mut u64>>::default();
        for SampleEntry { author, header, .. } in samples {
            if header.state == State::Running && self.images.contains(&author.image) {
                by_thread.entry(header.thread).or_default().push(&mut header.value);
            }
        }
        let slack_ns = control.tick_ns.load(Relaxed).saturating_mul(SLACK_TICKS);
        for (id, weights) in by_thread {
            let Some(thread) = threads.record(id) else { continue };
            let cpu_ns = tree
                .visible_pid(thread.image)
                .and_then(|pid| procfs::thread_cpu_ns(pid, thread.tid))
                // A kernel that keeps no such account shows zeroes.
                .filter(|&cpu_ns| cpu_ns != 0);
            let claimed_ns = weights.iter().fold(0, |sum, weight| weight.saturating_add(sum));
            let account = self.accounts.entry(id).or_default();
            let granted_ns = account.grant(claimed_ns, cpu_ns, slack_ns);
            // A sample of no weight would lose its stack.
            weights.into_iter().for_each(|it| *it = scale(*it, granted_ns, claimed_ns).max(1));
        }
        self.accounts.retain(|&id, _| threads.knows(id));
        self.images.retain(|&image| tree.process_record(image).is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(batches: &[(u64, Option<u64>)]) -> Vec<u64> {
        let mut account = Account::default();
        batches.iter().map(|&(claimed, cpu)| account.grant(claimed, cpu, 8)).collect()
    }

    #[test]
    fn a_thread_gets_what_it_used_and_its_last_batch_the_same_share() {
        assert_eq!(granted(&[(100, Some(42)), (100, Some(92)), (60, None)]), [50, 50, 30]);
    }

    #[test]
    fn time_from_before_the_check_leaves_no_room_for_later_samples() {
        assert_eq!(granted(&[(8, Some(9000)), (100, Some(9050))]), [8, 58]);
    }

    #[test]
    fn true_samples_stay_whole_though_they_come_late_or_the_thread_was_never_seen() {
        assert_eq!(granted(&[(4, Some(4)), (4, Some(100)), (196, Some(200))]), [4, 4, 196]);
        assert_eq!(granted(&[(12, None), (4, None)]), [12, 4]);
    }
}
