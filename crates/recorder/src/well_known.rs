//! Tells a few special files by their paths.

use std::path::Path;

/// Whether a file is the agent, or a library that carries it.
pub fn is_agent(path: &Path) -> bool {
    softstep_embed::is_agent_path(path) || softstep_embed::is_library_path(path)
}

/// Whether a file is the dynamic loader.
pub fn is_loader(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("ld") && name.contains(".so")
}
