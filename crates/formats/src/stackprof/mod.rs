//! stackprof's dumps: a Ruby hash, as Marshal or as JSON.

mod marshal;
mod read;
mod write;

pub use read::{is_dump, is_marshal, read};
pub use write::{write, write_dump};

/// The frame that stands for [`State::InterpreterLock`](softstep_profile::model::State).
const GVL_WAIT: &str = "(waiting for the GVL)";
const COLLECTOR: &str = "(garbage collection)";
/// The file of a method that is written in C.
const NO_FILE: &str = "<cfunc>";
