//! The one model of a profile. It holds the definitions, and reads the samples block by block.
//!
//! Every id in it is valid, a stack's caller has a lower id than the stack, and the values of all
//! samples sum to at most `i64::MAX`. Times are nanoseconds since the earliest recording began.

mod command;
mod definitions;
mod heap;
mod id_map;
mod profile;
mod samples;
mod sorted;
mod words;

pub use definitions::*;
pub(crate) use heap::{Allocations, Heap, Release, Scope};
pub use heap::{Block, HeapMeasure};
pub(crate) use id_map::IdMap;
pub use profile::Profile;
pub(crate) use samples::{Axis, Ids, Source, Step};
pub use samples::{Lifetime, Resident, Sample, Sums, Tally, Wait, Waker};

pub use crate::file::event::{
    Clock, DEFAULT_PERIOD_NS, Ending, Fingerprint, Language, Marker, Measure, Mode, Notice,
    ObjectKind, State, Tier, Totals, Unfollowed, Unit, Unsampled, UnseenHeap, Word,
};
pub use crate::table::{Id, Interner, Table};
