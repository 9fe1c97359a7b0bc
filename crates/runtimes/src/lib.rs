//! Internal to softstep: reads interpreters' stacks, in a signal handler or from outside.
//!
//! It sees a process only through [`Memory`](softstep_unwind::Memory), runs none of its code,
//! allocates nothing, and takes every pointer for one that may be wrong.

#![cfg_attr(not(test), no_std)]

pub mod cpython;
mod elf;
pub mod go;
pub mod jvm;
mod memo;
mod names;
pub mod pypy;
mod read;
pub mod ruby;

pub use memo::{Memo, mix};
pub use names::Names;
pub use read::is_thread;
