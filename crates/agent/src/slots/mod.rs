//! Each thread's id and memory. A thread has a slot in one table, with a region of memory that is
//! kept for the slot's next thread, so a program that starts and ends threads all the time maps nothing.

mod name;
pub mod region;
mod scratch;
mod stacks;
mod table;

pub use name::{OWN_NAME, ThreadName, has_own_name, note_renaming};
pub use scratch::ExecScratch;
pub use stacks::{PrivateStack, StackExtent};
pub use table::{
    ClockHandles, MAX_THREADS, Slot, after_fork, claim, has_unseen_threads, in_use,
    note_unseen_threads,
};
