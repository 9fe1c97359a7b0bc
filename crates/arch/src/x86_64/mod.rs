//! x86-64, with the System V ABI.

pub mod elf;
pub mod page;
pub mod perf;
pub mod registers;
pub mod system_call;
pub mod thread;

/// The architecture's name, as `uname -m` prints it. Recordings store this name.
pub const NAME: &str = "x86_64";
/// The architecture's name, as a message to the user spells it.
pub const DISPLAY_NAME: &str = "x86-64";
