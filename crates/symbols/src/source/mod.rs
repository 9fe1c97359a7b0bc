//! Source files: reading one, the places where one may be, and the maps that lead to one.

mod file;
mod folders;
mod jdk;
mod map;
mod rust_library;

pub use file::{MAX_SOURCE_BYTES, SourceFile};
pub use folders::{SourceFolders, shared_tail};
pub use jdk::JdkSource;
pub use map::{Original, Place, SourceMap};
pub use rust_library::in_rust_library;
