//! The system calls that have no safe wrapper. All of this crate's `unsafe` is here.

#![allow(unsafe_code)]

pub mod file;
pub mod lifeline;
pub mod memory;
pub mod perf;
pub mod probe;
pub mod process;
pub mod scheduler;
pub mod signal;
pub mod socket;

use std::io;

fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
