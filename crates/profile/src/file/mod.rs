//! The stored profile: a run of checksummed blocks of [`event::Event`]s, only ever appended to.
//! `docs/file-format.md` describes the bytes.

mod append;
mod block;
mod catalog;
mod copy;
mod encoder;
pub mod event;
mod payload;
mod reader;
mod stored;

pub use append::append_block;
pub use block::{MAX_BLOCK_BYTES, VERSION, begins, recognises};
pub use catalog::Catalog;
pub use copy::closed_copy;
pub use encoder::{Encoder, FLUSH_BYTES};
pub use reader::{Error, read};
pub use stored::{Damage, Stored, StoredRecording, StoredStack};
