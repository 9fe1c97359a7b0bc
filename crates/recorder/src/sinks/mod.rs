//! Where a recording's samples go: to its [`file`], and to the [`scopes`] that programs open.

mod file;
pub mod journal;
pub mod scopes;
mod sink;

pub use file::{FileFilter, FileSink};
use scopes::Scopes;
pub use sink::Sink;

/// Those of one recording.
#[derive(Default)]
pub struct Sinks {
    /// `None` where only scopes are served.
    pub file: Option<FileSink>,
    pub scopes: Scopes,
}

impl Sinks {
    pub fn each(&mut self) -> impl Iterator<Item = &mut dyn Sink> {
        self.file.iter_mut().map(|file| file as &mut dyn Sink).chain([&mut self.scopes as _])
    }
}
