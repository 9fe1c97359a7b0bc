//! Builds the agent with a cargo of its own, since it needs other settings than the recorder: no
//! standard library, no unwinding, and full optimisation even in a debug build.
//!
//! `sources/` links to the real manifests and `src` folders of the agent and its dependencies, so
//! that this package holds all that it needs when it is published. The manifests are named
//! `manifest.toml` there, because cargo packages no folder that has a `Cargo.toml`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const MANIFEST: &str = "manifest.toml";

/// `initfirst` starts the agent before any library that might create a thread. `now` keeps the
/// loader out of the signal handler, and `nodelete` keeps that handler mapped.
const LINK_ARGUMENTS: &[&str] =
    &["-nostartfiles", "-lc", "-Wl,-z,initfirst,-z,now,-z,nodelete,--build-id=sha1,-Bsymbolic"];

/// Keeps the large tables apart from the small variables, which then fit in the pages that the
/// loader touches anyway. Page faults are most of what the agent adds to a brief process.
const LAYOUT: &str =
    "SECTIONS { .tables (NOLOAD) : { *(.bss.threads) *(.bss.tables) } } INSERT AFTER .bss;";

/// The outer build's settings, which are meant for other code.
const OUTER_VARIABLES: &[&str] = &[
    "RUSTFLAGS",
    "RUSTC_WORKSPACE_WRAPPER",
    "RUSTC_WRAPPER",
    "CARGO_BUILD_TARGET",
    "CARGO_BUILD_BUILD_DIR",
    "CARGO_INCREMENTAL",
];

/// One build of the agent.
struct Library {
    file: &'static str,
    features: &'static str,
    link_arguments: &'static [&'static str],
}

const LIBRARIES: &[Library] = &[
    // The wheel takes this file from `OUT_DIR`, by its name.
    Library { file: "libsoftstep.so", features: "standalone", link_arguments: &[] },
    Library {
        file: "async_profiler.so",
        features: "standalone,async-profiler",
        link_arguments: &[],
    },
    Library {
        file: "gperftools.so",
        features: "standalone,gperftools",
        link_arguments: &["-Wl,-soname,libprofiler.so.0"],
    },
];

fn main() -> io::Result<()> {
    if cfg!(clippy) {
        // Linting runs nothing, so it needs only files of the right names.
        println!("cargo::rerun-if-changed=build.rs");
        return LIBRARIES
            .iter()
            .try_for_each(|it| fs::write(variable("OUT_DIR").join(it.file), []));
    }
    println!("cargo::rerun-if-changed=sources/");
    let workspace = variable("OUT_DIR").join("workspace");
    assemble(&variable("CARGO_MANIFEST_DIR").join("sources"), &workspace)?;
    fs::write(workspace.join("layout.ld"), LAYOUT)?;
    LIBRARIES.iter().try_for_each(|library| build(&workspace, library))
}

fn variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}")).into()
}

/// Lays out a workspace like the repository's, with only the crates that are in `sources`.
fn assemble(sources: &Path, workspace: &Path) -> io::Result<()> {
    let crates = workspace.join("crates");
    if crates.exists() {
        fs::remove_dir_all(&crates)?;
    }
    for entry in fs::read_dir(sources)? {
        let entry = entry?;
        if entry.file_name() != MANIFEST {
            let folder = crates.join(entry.file_name());
            fs::create_dir_all(&folder)?;
            copy_manifest(&entry.path(), &folder)?;
            std::os::unix::fs::symlink(entry.path().join("src"), folder.join("src"))?;
        }
    }
    copy_manifest(sources, workspace)
}

/// Leaves out the tables that serve only tests. Their dependencies may not have been downloaded, and
/// their files are not in `sources`.
fn copy_manifest(from: &Path, to: &Path) -> io::Result<()> {
    let manifest = fs::read_to_string(from.join(MANIFEST))?;
    let mut is_for_tests = false;
    let lines = manifest.split_inclusive('\n').filter(|line| {
        if line.starts_with('[') {
            is_for_tests = line.starts_with("[dev-dependencies") || line.starts_with("[[test]]");
        }
        !is_for_tests
    });
    fs::write(to.join("Cargo.toml"), String::from_iter(lines))
}

fn build(workspace: &Path, library: &Library) -> io::Result<()> {
    let (target, folder) = (variable("TARGET"), workspace.join("target"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--profile=agent", "--offline", "--quiet", "--crate-type=cdylib"]);
    cargo.args(["--no-default-features", "--features", library.features]);
    cargo.arg("--manifest-path").arg(workspace.join("crates/agent/Cargo.toml"));
    cargo.arg("--target").arg(&target).arg("--target-dir").arg(&folder).arg("--");
    let link_arguments = LINK_ARGUMENTS.iter().chain(library.link_arguments);
    cargo.args(link_arguments.map(|argument| format!("-Clink-arg={argument}")));
    cargo.arg(format!("-Clink-arg=-T{}", workspace.join("layout.ld").display()));
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if OUTER_VARIABLES.contains(&&*name) || name.starts_with("CARGO_PROFILE_") {
            cargo.env_remove(&*name);
        }
    }
    // A lint of some later compiler must not keep a user from installing softstep.
    let flags = ["-Cforce-unwind-tables=yes", "--cap-lints=warn"];
    let status = cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).status()?;
    assert!(status.success(), "the agent did not build");
    let built = folder.join(target).join("agent/libsoftstep_agent.so");
    fs::copy(built, variable("OUT_DIR").join(library.file)).map(drop)
}
