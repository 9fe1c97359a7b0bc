//! What causes a sample, and the hooks that run inside interpreters.

pub mod allocations;
pub mod greenlets;
pub mod handler;
pub mod new_tasks;
pub mod pypy;
pub mod ruby;
mod tick;
pub mod wakes;
