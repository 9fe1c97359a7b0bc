//! What this machine lets the tests do.

use std::env;
use std::process::{Command, Stdio};

use super::program;

/// Runs what follows as an ordinary user. Needs root.
pub const NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// Something that a test needs, or what is missing.
pub type Requirement = Result<(), String>;

/// Ends the test unless all requirements are met: as a failure in CI, elsewhere with a note.
macro_rules! need {
    ($($requirement:expr),+) => {
        if !($(crate::support::satisfied($requirement))&&+) {
            return;
        }
    };
}
pub(crate) use need;

pub fn satisfied(requirement: Requirement) -> bool {
    let Err(missing) = requirement else {
        return true;
    };
    assert!(env::var_os("CI").is_none(), "this test needs {missing}");
    eprintln!("skipped: needs {missing}");
    false
}

/// A program on `PATH`, or a file by its absolute path.
pub fn installed(name: &str) -> Requirement {
    let path = env::var_os("PATH").unwrap_or_default();
    require(env::split_paths(&path).any(|folder| folder.join(name).exists()), name)
}

pub fn is_root() -> Requirement {
    require(rustix::process::geteuid().is_root(), "root")
}

/// Perf events for ordinary users.
pub fn perf_events() -> Requirement {
    let probe = program("probe_perf");
    let user = if is_root().is_ok() { &NOBODY[..] } else { &[] };
    require(succeeds(&[user, &[&probe]].concat()), "perf events (perf_event_paranoid at most 2)")
}

pub fn mount_namespaces() -> Requirement {
    require(succeeds(&["unshare", "--map-root-user", "--mount", "true"]), "user namespaces")
}

pub fn full_size() -> bool {
    env::var_os("SOFTSTEP_TEST_FULL").is_some_and(|value| value != "0")
}

/// The size of a long run.
pub fn sized<T>(small: T, full: T) -> T {
    if full_size() { full } else { small }
}

fn succeeds(words: &[&str]) -> bool {
    let status = Command::new(words[0]).args(&words[1..]).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

fn require(met: bool, what: &str) -> Requirement {
    if met { Ok(()) } else { Err(what.to_owned()) }
}
