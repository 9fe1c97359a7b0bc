//! Reads the tasks that are on no thread, and measures their time.
//!
//! The [`reader`] asks the runtimes, and keeps the [`witnesses`] that tell whether an answer still holds.
//! The [`watcher`] polls all tasks of one image, and each [`round`] adds to the [`account`] of each
//! [`task`]. `docs/tasks.md` has the method.

mod account;
mod budget;
mod reader;
mod round;
mod task;
mod watcher;
mod witnesses;

pub use account::TaskShare;
pub use reader::{Sighting, read_all};
pub use round::WatchedThread;
pub use watcher::{Interest, Poll, Watcher};
