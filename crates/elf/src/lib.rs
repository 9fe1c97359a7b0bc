//! Internal to softstep: reads the few parts of 64-bit ELF that a sampler needs.
//!
//! Nothing here allocates or trusts its input, so the same code serves the agent's signal handler
//! and the recorder. Headers are parsed from bytes, and a loaded object's tables through [`Memory`].

#![cfg_attr(not(test), no_std)]

mod bytes;
mod dynamic;
mod eh_frame;
mod headers;
mod memory;

pub use dynamic::{Definition, Dynamic, NEEDED, STRING_TABLE, dynamic_entries};
pub use eh_frame::{EhFrameHeader, find_eh_frame, segment_with_tables};
pub use headers::{
    HEADER_BYTES, Header, Note, SEGMENT_BYTES, Segment, find_section, is_elf, notes, segments,
};
pub use memory::{Fields, Memory};
