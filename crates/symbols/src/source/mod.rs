//! Source files: reading one, and the places where one may be.

mod file;
mod folders;
mod jdk;
mod rust_library;

pub use file::{MAX_SOURCE_BYTES, SourceFile};
pub use folders::{SourceFolders, shared_tail};
pub use jdk::JdkSource;
pub use rust_library::in_rust_library;
