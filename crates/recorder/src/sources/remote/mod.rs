//! Walks stacks in other processes, for the wall observer and the outside engine.
//!
//! An [`AddressSpace`] knows a process's [`regions`] of code and their [`objects`]. A [`Walker`] looks
//! at it through a [`view`], for the length of one walk. The stack is that of a sleeper, or one that
//! the kernel has copied into a [`window`]. What lies apart from that copy comes from a [`snapshot`].
//! Of a running thread that no perf event has sampled, only the [`interpreted`] frames are to be had.

mod blocks;
mod confirmation;
mod heap_frames;
mod interpreted;
mod known_frames;
mod lasting_code;
mod objects;
mod regions;
mod snapshot;
mod space;
mod streaming;
mod view;
mod walker;
mod window;

pub use blocks::Copying;
pub use interpreted::{Hints, Reading};
pub use snapshot::{Moment, Snapshots};
pub use space::AddressSpace;
pub use streaming::Streaming;
pub use view::{Findings, reserve_function_id};
pub use walker::{Interruption, Request, Walked, Walker};
