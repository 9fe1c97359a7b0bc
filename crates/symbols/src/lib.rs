//! Internal to softstep: names, source and instructions for addresses.
//!
//! Open a [`Binary`] as soon as its module is met, while the file that ran is still there, and
//! give all its addresses to a [`Symbolizer`] at the end. [`PerfMap`] and [`JitDump`] name generated code.
//! Paths and files come from the profiled programs, so none of them is trusted.

mod advice;
mod allocators;
mod arch;
mod binary;
mod debug_files;
mod debuginfod;
mod demangle;
mod disassembly;
mod dwarf;
mod eh_frame;
mod elf;
mod frame;
mod go;
mod instruction;
mod jit_dump;
mod kernel;
mod loaded;
mod perf_map;
mod probes;
mod regular_file;
mod relocation;
pub mod source;
mod symbol_table;
mod symbolizer;
mod variables;

pub use binary::{Binary, Identity};
pub use debuginfod::Debuginfod;
pub use disassembly::{Disassembly, Instruction, NoCode, Target};
pub use frame::Frame;
pub use jit_dump::JitDump;
pub use kernel::{KERNEL, Kernel};
pub use perf_map::{PerfMap, PerfMapError};
pub use regular_file::open as open_regular_file;
pub use relocation::relocated_section;
pub use symbolizer::{Named, Symbolizer};
