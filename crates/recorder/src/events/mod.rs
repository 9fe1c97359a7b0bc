//! Turns what is in the spool into the events of a profile.
//!
//! Ids of images, threads and modules are the agents' own, so that another recorder can carry on
//! from the stored events alone. Whatever has ended is forgotten, so memory stays flat.

mod builder;
mod fingerprints;
pub mod functions;
mod generated;
mod labels;
mod module_files;
mod modules;
mod names;
mod notices;
mod objects;
mod overcount;
mod pauses;
mod pending_sample;
mod source_maps;
mod stacks;
mod tasks;
#[cfg(test)]
mod tests;
mod threads;
mod torn_store;
mod tree;
mod unseen_heaps;

pub use builder::EventBuilder;
pub use modules::Modules;
pub use names::name;
pub use objects::Object;
pub use pending_sample::{PendingSample, PendingWait, lifetime, root_marker, stored_state};
pub use softstep_naming::{Namer, Progress};
pub use stacks::{Stacks, Unnamed};
pub use tree::{AttachReason, AttachRequest, Tree, is_for_outside};
pub use unseen_heaps::unseen_heap;
