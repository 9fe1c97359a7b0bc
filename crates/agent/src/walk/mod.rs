//! Walks the calling thread's stack. The walker and the runtimes' readers are crates of their own,
//! and this is their view of the process.

mod debug_frame;
mod helpers;
mod modules;
mod native;
mod process;
mod runtimes;

pub use helpers::{Helper, Interrupted, Taker, register_helper};
pub use modules::RecentModules;
pub use native::OwnThread;
#[cfg(feature = "gperftools")]
pub use native::RULES;
#[cfg(feature = "async-profiler")]
pub use process::set_flag;
pub use process::{define_function, named_frame, warn};
pub use runtimes::{runtime_modules, runtimes_found, walk};
