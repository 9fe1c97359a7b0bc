//! What a sleeping thread waits for, as far as another process can find out. The wall observer and
//! `dump` both ask.
//!
//! The thread's system [`call`] says what kind of wait it is. Memory tells which [`lock`] is behind a
//! futex. [`descriptors`] finds who is at the other end of a pipe, and with [`sockets`] of a socket.

mod call;
mod descriptors;
mod holders;
mod lock;
mod sockets;
mod task;

pub use call::{Awaited, Call, Deadline, Descriptors};
pub use descriptors::Counterparts;
pub use lock::lock_or_thread;
pub use task::{Activity, SchedStat, Task};
