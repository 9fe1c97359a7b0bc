//! The agent's own system calls, and what else it needs in place of a standard library.
//!
//! Each call goes straight to the kernel, leaves `errno` alone, and is not made at all if a sandbox
//! would refuse it.

mod errno;
pub mod file;
pub mod gate;
mod hash;
pub mod lock;
pub mod mapping;
pub mod memory;
pub mod once;
pub mod perf;
mod process;
pub mod resident;
pub mod signal;
pub mod socket;
pub mod text;
pub mod time;
pub mod timer;
mod vdso;

pub use errno::{Errno, Result, errno, set_errno};
pub(crate) use gate::call;
pub use hash::{hash, mix};
pub use process::{auxiliary, limit, parent_pid, pid, real_and_effective, thread_name, tid};
pub use softstep_launch::kernel::calls::Call;
pub use time::is_gvisor;
