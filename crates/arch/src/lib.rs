//! Internal to softstep: the facts that differ between processors.
//!
//! Each processor has a folder with the same file names and the same items. Code that must be
//! written for each processor, such as assembly or instruction decoding, is in a folder named
//! `arch/` in the crate that needs it.

#![cfg_attr(not(test), no_std)]

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("softstep supports only x86-64");
