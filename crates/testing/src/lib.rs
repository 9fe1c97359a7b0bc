//! Internal to softstep: how a test says what it needs of the machine.
//!
//! A test whose requirement is not met fails in CI. Elsewhere it prints that it has skipped.

use std::env;
use std::io::{self, Write};

/// Something that a test needs, or a description of what is missing.
pub type Requirement = Result<(), String>;

/// Returns from the test unless all requirements are [`satisfied`].
#[macro_export]
macro_rules! need {
    ($($requirement:expr),+) => {
        if !($($crate::satisfied($requirement))&&+) {
            return;
        }
    };
}

/// Whether the test can go on.
#[track_caller]
pub fn satisfied(requirement: Requirement) -> bool {
    let Err(missing) = requirement else {
        return true;
    };
    assert!(env::var_os("CI").is_none(), "this test needs {missing}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // Not `eprintln!`, whose output the harness hides when a test passes.
    let _ = io::stderr().write_all(format!("skipped: {test} needs {missing}\n").as_bytes());
    false
}

/// A requirement for `what`, which is met or not.
pub fn require(is_met: bool, what: &str) -> Requirement {
    if is_met { Ok(()) } else { Err(what.to_owned()) }
}

/// A program on `PATH`, or a file by its absolute path.
pub fn installed(name: &str) -> Requirement {
    let path = env::var_os("PATH").unwrap_or_default();
    require(env::split_paths(&path).any(|folder| folder.join(name).exists()), name)
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Output};

    use super::*;

    const SUBJECT: &str = "tests::needs_what_the_environment_names";

    /// The tests below run this one in a harness of its own.
    #[test]
    fn needs_what_the_environment_names() {
        let program = env::var("NEEDED").unwrap_or("sh".into());
        need!(installed(&program));
        assert_eq!(program, "sh");
    }

    fn run_without_its_program(is_ci: bool) -> Output {
        let mut harness = Command::new(env::current_exe().unwrap());
        harness.args(["--exact", SUBJECT]).env("NEEDED", "/nonexistent").env_remove("CI");
        harness.envs(is_ci.then_some(("CI", "1"))).output().unwrap()
    }

    #[test]
    fn a_skip_is_printed_though_the_test_passes() {
        let run = run_without_its_program(false);
        assert!(run.status.success(), "{run:?}");
        let printed = String::from_utf8(run.stderr).unwrap();
        assert_eq!(printed, format!("skipped: {SUBJECT} needs /nonexistent\n"));
    }

    #[test]
    fn in_ci_a_skip_is_a_failure() {
        assert!(!run_without_its_program(true).status.success());
    }
}
