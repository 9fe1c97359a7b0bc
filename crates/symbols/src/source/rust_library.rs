//! The source of Rust's standard library, which rustup's component `rust-src` installs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

/// Each toolchain's commit, and its copy of the source.
static TOOLCHAINS: LazyLock<Vec<(String, PathBuf)>> = LazyLock::new(|| {
    let home = env::var_os("RUSTUP_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".rustup")));
    let toolchains = home.and_then(|home| fs::read_dir(home.join("toolchains")).ok());
    toolchains.into_iter().flatten().filter_map(|entry| describe(&entry.ok()?.path())).collect()
});

/// Where a path such as `/rustc/COMMIT/library/core/src/fmt/mod.rs` is on this machine.
pub fn in_rust_library(path: &str) -> Option<PathBuf> {
    let (commit, rest) = path.strip_prefix("/rustc/")?.split_once('/')?;
    let (_, source) = TOOLCHAINS.iter().find(|(own, _)| own == commit)?;
    Some(source.join(rest))
}

fn describe(toolchain: &Path) -> Option<(String, PathBuf)> {
    let source = Some(toolchain.join("lib/rustlib/src/rust")).filter(|it| it.is_dir())?;
    let version = Command::new(toolchain.join("bin/rustc")).arg("-vV").output().ok()?.stdout;
    let version = String::from_utf8_lossy(&version);
    let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: "))?;
    Some((commit.into(), source))
}
