//! The stored profile: a run of checksummed blocks of [`event::Event`]s, only ever appended to.
//! `docs/file-format.md` describes the bytes.

mod append;
mod block;
mod catalog;
mod columns;
mod copy;
mod definitions;
mod description;
mod encoder;
pub mod event;
mod packed;
mod reader;
mod stored;
mod version_1;

pub use append::append_block;
pub use block::{MAX_BLOCK_BYTES, Unreadable, VERSION, begins, recognises};
pub use catalog::Catalog;
pub use copy::{closed_copy, copy_from_block};
pub use encoder::{Encoder, FLUSH_BYTES};
pub use packed::Rows;
pub use reader::{Error, Reader, read, read_file};
pub use stored::{Damage, Stored, StoredRecording};

/// Where `record` writes, and the other commands read, unless told otherwise.
pub const DEFAULT_FILE: &str = "out.softstep";
