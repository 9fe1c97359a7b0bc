//! Builds the agent with a cargo of its own, since it needs other settings than the recorder: no
//! standard library, no unwinding, and full optimisation even in a debug build.
//!
//! `sources/` links to the crates' `src` folders and the manifests are made here, so that this
//! package holds all that it needs when it is published.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Exact, because this build does not see the workspace's lock file.
const LIBC: &str = r#"libc = { version = "=0.2.192", default-features = false }"#;
const GIMLI: &str =
    r#"gimli = { version = "=0.34.1", default-features = false, features = ["read-core"] }"#;
const SPOOL: &str = r#"softstep-spool = { path = "../spool" }"#;
const ENTRY: &str = r#"softstep-entry = { path = "../entry" }"#;
const UNWIND: &str = r#"softstep-unwind = { path = "../unwind" }"#;
const RUNTIMES: &str = r#"softstep-runtimes = { path = "../runtimes" }"#;

const CRATES: &[(&str, &[&str])] = &[
    ("spool", &[]),
    ("entry", &[LIBC, SPOOL]),
    ("unwind", &[GIMLI, SPOOL]),
    ("runtimes", &[SPOOL, UNWIND]),
    ("agent", &[LIBC, SPOOL, ENTRY, UNWIND, RUNTIMES]),
];

const WORKSPACE: &str = r#"
[workspace]
resolver = "3"
members = ["agent"]

[profile.release]
lto = true
codegen-units = 1
panic = "abort"
strip = "debuginfo"
"#;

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

fn main() -> std::io::Result<()> {
    let sources = variable("CARGO_MANIFEST_DIR").join("sources");
    let workspace = variable("OUT_DIR").join("workspace");
    for (name, dependencies) in CRATES {
        println!("cargo::rerun-if-changed=sources/{name}/");
        let manifest = format!(
            "[package]\nname = \"softstep-{name}\"\nedition = \"2024\"\n\
             [lib]\npath = {:?}\n[dependencies]\n{}\n",
            sources.join(name).join("lib.rs"),
            dependencies.join("\n")
        );
        fs::create_dir_all(workspace.join(name))?;
        fs::write(workspace.join(name).join("Cargo.toml"), manifest)?;
    }
    fs::write(workspace.join("Cargo.toml"), WORKSPACE)?;
    fs::write(workspace.join("layout.ld"), LAYOUT)?;
    // The wheel takes this file from here, by its name.
    build(&workspace, &sources, "libsoftstep.so", &[])?;
    build(&workspace, &sources, "async_profiler.so", &["--cfg", "async_profiler"])?;
    let as_gperftools = ["--cfg", "gperftools", "-Clink-arg=-Wl,-soname,libprofiler.so.0"];
    build(&workspace, &sources, "gperftools.so", &as_gperftools)
}

fn variable(name: &str) -> PathBuf {
    env::var_os(name).unwrap_or_else(|| panic!("cargo sets {name}")).into()
}

fn build(workspace: &Path, sources: &Path, output: &str, flags: &[&str]) -> std::io::Result<()> {
    if cfg!(clippy) {
        // Linting runs nothing.
        return fs::write(variable("OUT_DIR").join(output), []);
    }
    let (target, folder) = (variable("TARGET"), workspace.join("target"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--release", "--offline", "--quiet", "--crate-type=cdylib"]);
    cargo.arg("--manifest-path").arg(workspace.join("agent/Cargo.toml"));
    cargo.arg("--target").arg(&target).arg("--target-dir").arg(&folder);
    cargo.args(["--", "--cfg", "agent_library"]).args(flags);
    cargo.args(LINK_ARGUMENTS.iter().map(|argument| format!("-Clink-arg={argument}")));
    cargo.arg(format!("-Clink-arg=-T{}", workspace.join("layout.ld").display()));
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if OUTER_VARIABLES.contains(&&*name) || name.starts_with("CARGO_PROFILE_") {
            cargo.env_remove(&*name);
        }
    }
    let remap = format!("--remap-path-prefix={}=", sources.display());
    let common = ["-Cforce-unwind-tables=yes", "--cap-lints=allow", &remap];
    let status = cargo.env("CARGO_ENCODED_RUSTFLAGS", common.join("\x1f")).status()?;
    assert!(status.success(), "the agent did not build");
    let built = folder.join(target).join("release/libsoftstep_agent.so");
    fs::copy(built, variable("OUT_DIR").join(output)).map(drop)
}
