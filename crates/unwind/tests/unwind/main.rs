//! The walker on stacks made by hand, and on this process beside libgcc's unwinder.

mod arrays;
mod live;
mod sleepers;
mod stepping;
