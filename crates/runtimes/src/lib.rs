//! Internal to softstep: reads the stacks of language runtimes, in a signal handler or from outside.
//!
//! Each runtime is a folder that implements [`Runtime`], and a line in `list.rs`. A reader sees the
//! program only through [`Process`], allocates nothing, and takes every pointer for one that may be
//! wrong. [`Runtimes`] holds those that have been found in a process, and a [`Walk`] applies them
//! all to one thread.

#![cfg_attr(not(test), no_std)]

pub mod cpython;
pub mod go;
pub mod greenlet;
pub mod jvm;
pub mod new_tasks;
pub mod php;
pub mod pypy;
pub mod ruby;
pub mod v8;

mod definition;
mod detected;
mod elf;
mod list;
mod memo;
mod merge;
mod names;
mod process;
mod read;
mod runtime;
mod tasks;
#[cfg(test)]
mod testing;
mod walk;

pub use detected::Runtimes;
pub use list::{Loaded, ThreadContext, ThreadStates};
pub use memo::{Memos, mix};
pub use merge::{FrameSink, MergedStack, StackEntry};
pub use names::Names;
pub use process::{Flag, Getter, LastingAddress, Loading, Marks, Process, ProcessMemory};
pub use runtime::{
    Call, HeapFrames, LockKind, MAX_THREAD_NAME_BYTES, Queued, Retry, Runtime, Step, Subject,
    ThreadView, Unsupported, WaitObject, WalkError,
};
pub use tasks::{Listing, TaskHandle, TaskReading, TaskState, TaskView, Tasks};
pub use walk::{Plan, Walk};
