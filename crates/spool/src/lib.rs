//! Internal to softstep: the shared memory between the agent and the recorder.
//!
//! It carries two kinds of entry: samples, and [`Record`]s, which say everything else. An *image* is one
//! process, from a `fork` or `exec` to its next `exec` or its end.
//!
//! A spool is a [`Control`] page and a row of lanes, each a ring of 64-bit words. A writer holds
//! a lane only while it copies one entry in, and tries the next lane rather than wait, so idle
//! threads and dead processes hold no room. `docs/spool.md` describes the layout and the protocol.

#![cfg_attr(not(test), no_std)]

mod allocations;
mod blocks;
mod control;
mod counting;
mod frame_list;
mod layout;
mod lifeline;
mod opening;
#[cfg(feature = "reader")]
mod reader;
mod record;
mod sample;
mod tasks;
mod watches;
mod writer;

#[cfg(feature = "reader")]
extern crate alloc;

pub use allocations::Allocations;
pub use blocks::{BLOCK_ID_BITS, Free, block_time_ns};
pub use control::{Arguments, Control, Options, RECONFIGURE_SIGNATURE};
pub use counting::{Counting, PIECE_BYTES};
pub use frame_list::{FrameList, ListedFrame, MAX_FRAMES};
pub use layout::{MAX_BYTES, MIN_BYTES, Spool};
pub use lifeline::Lifeline;
pub use opening::{Opening, is_transient};
#[cfg(feature = "reader")]
pub use reader::{Batch, Malformed, Reader, RecordEntry, SampleEntry};
pub use record::{Format, Limit, MAX_TEXT_BYTES, Obstacle, Record, UNNAMED_NAMESPACE, UnseenHeap};
pub use sample::{
    Block, End, Frame, MAX_MODULES, Measure, SampleHeader, StackBuffer, State, Tier, Wake,
};
pub use tasks::{SCOPE_KEY, TaskWriter, task_id};
#[cfg(feature = "reader")]
pub use tasks::{TaskFrames, TaskPart};
pub use watches::{Action, Channel, Hit, Watches, object_at};
pub use writer::Author;
