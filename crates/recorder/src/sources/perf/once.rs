//! One sample of each of some running threads, for `dump`.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::perf_events::PerfEvents;
use super::records::{self, Record, User};
use crate::sources::remote::Interruption;
use crate::time::{MILLISECOND, monotonic_ns};

/// A thread that has had no tick by then has fallen asleep, or waits for a CPU.
const PATIENCE_NS: u64 = 25 * MILLISECOND;

/// Visits each thread that can be sampled. Without perf events that is none.
pub fn sample_once(tids: impl Iterator<Item = u32>, mut visit: impl FnMut(Interruption)) {
    let Ok(mut events) = PerfEvents::new(MILLISECOND / 2, false) else { return };
    let mut wanted =
        FxHashMap::from_iter(tids.filter_map(|tid| Some((tid, events.attach(tid).ok()?))));
    let until_ns = monotonic_ns() + PATIENCE_NS;
    while !wanted.is_empty() && monotonic_ns() < until_ns {
        std::thread::sleep(Duration::from_nanos(MILLISECOND / 2));
        events.drain(
            u64::MAX,
            |_, _| true,
            |stamp, _, record| {
                if let Some(Record::Sample(sample)) = records::parse(record)
                    && let User::At(registers) = sample.user
                    && wanted.remove(&stamp.tid).is_some()
                {
                    let (copy, chain) = (sample.stack, &sample.user_chain);
                    visit(Interruption {
                        tid: stamp.tid,
                        time_ns: stamp.time_ns,
                        registers,
                        copy,
                        chain,
                    });
                }
            },
        );
        events.retain(|attach_id| wanted.values().any(|&id| id == attach_id));
    }
}
