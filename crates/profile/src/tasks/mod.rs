//! Samples by task in place of by thread.
//!
//! [`show`] gives each sample its task's stack, and adds the samples of suspended tasks. Every report
//! and export then shows tasks without knowing of them. [`groups`] takes like tasks together, and
//! [`give_tracks`] is for the views that have a row for each thread.

mod groups;
mod stacks;
mod tracks;

pub use groups::{TaskGroup, groups, name_of};
pub use stacks::show;
pub use tracks::{Tracks, give_tracks};
