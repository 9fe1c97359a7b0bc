//! Walks stacks in other processes, for the wall observer and the outside engine.
//!
//! An [`AddressSpace`] knows a process's [`regions`] of code, reads their [`objects`], and adds the
//! frames of language [`runtimes`]. The stack is that of a sleeper, or one that the kernel has
//! copied into a [`window`]. What lies apart from that copy comes from a [`snapshot`].

mod blocks;
mod lasting_code;
mod objects;
mod regions;
mod runtimes;
mod snapshot;
mod space;
mod view;
mod window;

pub use objects::Object;
pub use runtimes::jvm::JavaNotes;
pub use runtimes::{Subject, Woven};
pub use snapshot::{Moment, Snapshots};
pub use space::{AddressSpace, Interruption, Walker};

/// A thread through which `/proc` shows a process's memory and files. The first thread shows none
/// once it has ended.
pub fn living_thread(pid: u32) -> u32 {
    use crate::procfs::{is_exiting, threads};
    let other = is_exiting(pid).then(|| threads(pid).find(|&tid| !is_exiting(tid)));
    other.flatten().unwrap_or(pid)
}

/// Whether a file is the agent, or a library that carries it.
pub fn is_agent(path: &std::path::Path) -> bool {
    softstep_embed::is_agent_path(path) || softstep_embed::is_library_path(path)
}

/// Whether a file is the dynamic loader.
pub fn is_loader(path: &std::path::Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("ld") && name.contains(".so")
}
