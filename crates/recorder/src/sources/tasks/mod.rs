//! Reads the tasks that are on no thread, and measures their time.
//!
//! The [`reader`] asks the runtimes, and keeps the [`witnesses`] that tell whether an answer still holds.
//! The [`watcher`] polls all tasks of one image, and keeps the [`account`] of each. `docs/tasks.md` has
//! the method.

mod account;
mod budget;
mod reader;
mod watcher;
mod witnesses;

pub use account::TaskShare;
pub use reader::{Sighting, read_all};
pub use watcher::{Interest, Poll, WatchedThread, Watcher};
