//! Internal to softstep: a stack walker that is fit for a signal handler.
//!
//! It follows `.eh_frame` or `.debug_frame`, allocates nothing and takes no lock. It sees the program
//! only through [`Target`], so one walker serves a handler, an observer in another process and a test.

#![cfg_attr(not(test), no_std)]

mod arch;
mod cache;
mod debug_frame;
mod eh_frame;
mod registers;
mod target;
mod walk;

pub use arch::{follows_call, interrupted_by_signal, is_signal_return, system_call_number};
pub use cache::RuleCache;
pub use debug_frame::DebugFrame;
pub use registers::Registers;
pub use softstep_elf::Memory;
pub use target::{Extent, Module, Target};
pub use walk::{walk, walk_with_registers};
