//! The recent calls that agents have reported, each of which may have ended a sleep.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softstep_spool::{Batch, Measure};

use super::roster::Member;
use crate::sources::wall::ledger::Trace;
use crate::time::Origin;

pub struct Wake {
    pub time_ns: u64,
    pub caller: Member,
    /// For a futex, its address in the caller's image. For a signal, the id of its process, or 0.
    pub address: u64,
    pub trace: Option<Arc<Trace>>,
}

/// By the key of their channel, oldest first.
#[derive(Default)]
pub struct Wakes(FxHashMap<u64, Vec<Wake>>);

impl Wakes {
    pub fn add(&mut self, batch: &Batch, origin: Origin) {
        for entry in &batch.wakes {
            let Measure::Wake(reported) = entry.header.measure else { continue };
            let (frames, time_ns) = (batch.stack(entry), origin.since(entry.author.time_ns));
            let trace = (!frames.is_empty())
                .then(|| Arc::new(Trace { frames: frames.into(), end: entry.header.end }));
            let caller = Member { image: entry.author.image, thread: entry.header.thread };
            let list = self.0.entry(reported.key).or_default();
            let place = list.partition_point(|wake| wake.time_ns <= time_ns);
            list.insert(place, Wake { time_ns, caller, address: reported.address, trace });
        }
    }

    pub fn during(&self, key: u64, time_ns: &RangeInclusive<u64>) -> &[Wake] {
        let list = self.0.get(&key).map_or(&[][..], Vec::as_slice);
        let list = &list[list.partition_point(|wake| wake.time_ns < *time_ns.start())..];
        &list[..list.partition_point(|wake| wake.time_ns <= *time_ns.end())]
    }

    /// Also forgets any that claims to be from the far future, which no sleep would ever use.
    pub(super) fn forget(&mut self, before_ns: u64) {
        const FAR_NS: u64 = 600 * crate::time::SECOND;
        self.0.retain(|_, list| {
            list.retain(|wake| wake.time_ns.wrapping_sub(before_ns) < FAR_NS);
            !list.is_empty()
        });
    }
}
