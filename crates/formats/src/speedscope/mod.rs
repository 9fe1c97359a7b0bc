//! speedscope's JSON: a list of frames, and a sampled or evented profile for each thread.

mod meaning;
mod read;
mod write;

pub use read::read;
pub(crate) use read::recognises;
pub use write::write;
