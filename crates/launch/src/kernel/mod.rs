//! What the agent asks of the kernel, so that a refusal can be foreseen before the agent asks.

pub mod calls;
pub mod gvisor;
pub mod perf;
pub mod seccomp;
