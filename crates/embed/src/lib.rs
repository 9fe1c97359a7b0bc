//! Internal to softstep: builds the agent, carries it, and writes it out.

mod bundle;
mod install_dir;
mod library;

use std::io;
use std::path::{Path, PathBuf};

pub use bundle::Bundle;
use install_dir::InstallDir;
pub use install_dir::SHARED_FOLDERS;
pub use library::{ASPROF_NAME, Library, is_library_path};

/// The library that is preloaded into profiled programs.
pub const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsoftstep.so"));

const AGENT_PREFIX: &str = "softstep-agent-";

/// The path of a file that holds the agent and that any user may load.
///
/// The file outlives the run: were it missing, the loader would complain on the standard error of
/// every program that a daemon starts later.
pub fn agent_path() -> io::Result<PathBuf> {
    InstallDir::with_any(|dir| dir.put(&agent_name(), AGENT))
}

fn agent_name() -> String {
    format!("{AGENT_PREFIX}{}.so", digest(AGENT))
}

/// Whether a path is one that [`agent_path`] gives, in any version of softstep.
pub fn is_agent_path(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(AGENT_PREFIX.as_bytes()))
}

/// Tells versions apart. It need not resist forgery, since only one user can write to the folder.
fn digest(bytes: &[u8]) -> String {
    format!("{:08x}{:x}", crc32fast::hash(bytes), bytes.len())
}
