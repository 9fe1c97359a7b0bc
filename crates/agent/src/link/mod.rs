//! The agent's link to the recorder: the spool, what is written into it, and waking its reader.
//!
//! An *image* is one process, from a `fork` or `exec` to its next `exec` or its end.

mod image;
mod mapping;
pub mod module_files;
mod modules;
mod notify;
mod writer;

pub use image::{
    after_fork, allow_observer, attach, decline, is_active, is_beside_recorder, is_caller,
    is_joined, is_sampled, join, leave, mark_active, note_pid, peak_resident, pid,
};
pub use mapping::{
    control, has_locked_memory, is_attached, map, replace_spool_at, spool, spool_path, watches,
    without_spool,
};
pub use modules::announce_module;
pub use notify::{Urgency, await_outputs, notify};
pub use writer::{author, emit, emit_at, emit_limit, emit_with, generation};

/// Forgets what the last recorder was told, before another takes its place.
pub fn begin_generation() {
    modules::forget_announcements();
    module_files::forget_requests();
    writer::begin_generation();
}
