//! What this machine lets the tests do.

use std::env;
use std::process::{Command, Stdio};

use softstep_testing::{Requirement, require};

use super::program;

/// Runs what follows as an ordinary user. Needs root.
pub const NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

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
