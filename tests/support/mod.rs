//! What the tests share: building programs, running softstep, and reading what it recorded.

mod folder;
pub mod fpm;
pub mod java;
mod machine;
mod overrun;
mod process;
mod profile;
mod programs;
pub mod site;

pub use folder::{Folder, Setup};
pub use machine::{NOBODY, full_size, is_root, mount_namespaces, perf_events, sized};
pub use overrun::{OVERRUNS_FILE, Overrun};
pub use process::{Finished, Running, send, status_kib, wait_until};
pub use profile::{Profile, assert_between, assert_near};
pub use programs::{SOURCES, library, program, program_linked_to, program_with};
pub use softstep_testing::{installed, need, satisfied};

/// The binary under test.
pub const SOFTSTEP: &str = env!("CARGO_BIN_EXE_softstep");

pub const MIB: f64 = (1 << 20) as f64;
