//! pprof, the protocol buffer that Go's tools and most profile stores speak.

mod main_binary;
mod proto;
mod read;
mod write;

pub use read::read;
pub use write::{for_store, write};

/// The comment that marks a profile whose labels have the meanings in [`key`].
const SIGNATURE: &str = "Written by softstep";

/// The labels in which a sample's process, thread and state travel.
mod key {
    pub const PID: &str = "pid";
    pub const PROCESS: &str = "process";
    pub const TID: &str = "tid";
    pub const THREAD: &str = "thread";
    pub const STATE: &str = "state";
    pub const SYSCALL: &str = "syscall";

    /// The size of a heap profile's blocks. Its value is a number, and no user's is.
    pub const BYTES: &str = "bytes";

    /// Goes before a user's key that would otherwise be taken for one of these.
    pub const USER_PREFIX: &str = "label.";

    pub fn needs_prefix(key: &str) -> bool {
        [PID, PROCESS, TID, THREAD, STATE, SYSCALL].contains(&key) || key.starts_with(USER_PREFIX)
    }
}
