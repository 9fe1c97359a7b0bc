//! The helper that runs inside PyPy, which tells about its frames only through its built-in profiler.
//! The [`listener`] turns that on and keeps the names that it writes, and a walk asks its [`handler`].

mod handler;
mod listener;

pub use listener::{is_loaded, listen, prepare};
