//! Takes one sample of the calling thread, whatever has caused it and whatever it measures.

mod mutexes;
mod sample;
mod thread;

pub use mutexes::CONTENDED;
pub use sample::{Origin, Sampler};
pub use thread::{Start, Thread};
