//! Scopes: the parts of a process's or a thread's life that the program wants a profile of.
//!
//! The agent only runs its clocks at the highest rate that is asked for, and marks where each
//! scope begins and ends. The recorder sorts the samples and writes the files. This module holds
//! the state; `lifecycle::scopes` opens and closes them.

pub mod filter;
pub mod inheritance;
mod observer;
mod samples;
mod table;

pub use observer::{is_any_observed, is_observed, is_tree_observed, start_observing};
#[cfg(feature = "gperftools")]
pub use samples::sample_counter;
pub use samples::{count_sample, sampled_ns};
pub use table::{
    Place, SET_UP, Scope, ThreadScopes, close_process_scopes, covers_process, find_in_process,
    has_any, memory_interval, process_period_ns, refresh_process, shortest,
};
