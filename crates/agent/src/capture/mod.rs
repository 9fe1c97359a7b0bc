//! Takes one sample of the calling thread, whatever has caused it and whatever it measures.

mod sample;
mod thread;

pub use sample::{Origin, Sampler};
pub use thread::{Start, Thread};
