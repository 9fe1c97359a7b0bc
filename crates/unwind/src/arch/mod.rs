//! The code that reads instructions and knows the shapes of frames, which has to be written for
//! each processor. Each has a folder with the same file names.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
