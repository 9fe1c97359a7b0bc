//! This process, as the native stack walker sees it.

mod debug_frame;
mod go;
mod modules;
mod target;

pub use modules::RecentModules;
pub use target::{OwnThread, RULES};
