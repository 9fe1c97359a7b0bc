//! Who was waited for.
//!
//! The [`graph`] has each thread's waits in order. The [`tracer`] follows them backwards through time,
//! and says whose time each instant was. [`timelines`] fills those segments with samples. The
//! [`critical_path`] and the holders of [`locks`] are both found that way.
//!
//! On a critical path each task counts as one more thread, which has its [`task_lives`] and [`task_waits`].

mod critical_path;
mod graph;
mod lock_waits;
mod locks;
mod spans;
mod steps;
mod task_lives;
mod task_waits;
mod timelines;
mod tracer;

pub use critical_path::{CriticalPath, NoPath, Piece, Stretch, path_stretches};

pub use lock_waits::{LockName, LockWaits};
pub use locks::{ContendedLock, contended_locks};
pub use steps::Step;
pub use task_waits::Awaited;
pub use tracer::{Link, LinkId};
