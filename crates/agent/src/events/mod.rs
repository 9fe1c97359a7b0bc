//! What causes a sample, and the hooks that run inside interpreters.

pub mod allocations;
pub mod handler;
pub mod pypy;
pub mod ruby;
mod tick;
pub mod wakes;
