//! vmprof's format: five words like gperftools', then tagged records. Samples are stacks of ids,
//! one for each period, and other records name the ids as `py:NAME:LINE:FILE` or `n:NAME:LINE:FILE`.

mod read;
mod write;

pub use read::{read, recognises};
pub use write::{Detail, write};

const SAMPLE: u8 = 1;
const PYTHON_NAME: u8 = 2;
const TRAILER: u8 = 3;
const HEADER: u8 = 5;
const START_TIME: u8 = 6;
const META: u8 = 7;
const NATIVE_NAME: u8 = 8;

// The header's flags.
const MEMORY: u8 = 1;
const LINES: u8 = 2;
const NATIVE: u8 = 4;
const RPYTHON: u8 = 8;
const REAL_TIME: u8 = 16;

/// The version that every release of vmprof reads. The next adds a time to each sample.
const VERSION: u8 = 6;
