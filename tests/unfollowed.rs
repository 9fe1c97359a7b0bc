//! Programs that the agent cannot enter run as before, and are listed with the reason.

use crate::support::*;

const AGENT_ALONE: [&str; 3] = ["--quiet", "--engine", "agent"];

/// Runs `subject` first in the tree and then below it. It starts a dynamic program in its turn.
fn check(folder: &Folder, setup: Setup, subject: &str, reason: &str, descendant_is_followed: bool) {
    let work = program("work");
    let command = [&work, "spawn", subject, "alpha:50", "say:done", "spawn", &work, "beta:400"];
    for command in [&command[2..], &command] {
        let run = folder.start_recording(setup, &AGENT_ALONE, command).wait().success();
        assert_eq!(run.stdout, "done\n");
        assert!(run.stderr.lines().all(|line| line.starts_with("warning:")), "{}", run.stderr);
        let profile = folder.profile();
        assert_eq!(profile.unfollowed(), [reason]);
        if descendant_is_followed {
            profile.assert_ms(&["main", "beta"], 400.0);
        }
    }
    assert!(folder.softstep(&["info"]).success().stdout.contains(subject));
}

#[test]
fn a_static_program() {
    for compiler in ["gcc -static", "gcc -static-pie"] {
        check(&Folder::new(), Setup::Plain, &program_with("work", compiler), "static", true);
    }
}

#[test]
fn a_32_bit_program() {
    need!(installed("/usr/lib32/crt1.o"));
    check(
        &Folder::new(),
        Setup::Plain,
        &program_with("work", "gcc -m32"),
        "other-architecture",
        false,
    );
}

#[test]
fn a_program_built_with_a_sanitizer() {
    check(
        &Folder::new(),
        Setup::Plain,
        &program_with("work", "gcc -fsanitize=address"),
        "sanitizer",
        false,
    );
}

#[test]
fn a_setuid_program() {
    need!(is_root());
    let folder = Folder::new();
    // It runs what it is told to, so it belongs to a user that owns nothing else.
    folder
        .run(&[
            "install",
            "-o",
            "1999999999",
            "-g",
            "65534",
            "-m",
            "4750",
            &program("work"),
            "privileged",
        ])
        .success();
    check(&folder, Setup::Ordinary, "./privileged", "setuid", false);
}

#[test]
fn a_program_under_a_root_without_the_agent() {
    need!(is_root());
    let (folder, work) = (Folder::new(), program("work"));
    let furnish = format!(
        "mkdir root && cp {work} root && cp --parents $(ldd {work} | grep -o '/[^ ]*') root"
    );
    folder.run(&["sh", "-c", &furnish]).success();
    let run = folder
        .record(&AGENT_ALONE, &[&work, "chroot:root", "alpha:400", "exec", "/work", "say:done"])
        .success();
    assert_eq!(run.stdout, "done\n");
    assert!(run.stderr.lines().all(|line| line.starts_with("warning:")), "{}", run.stderr);
    let profile = folder.profile();
    profile.assert_ms(&["main", "alpha"], 400.0);
    assert_eq!(profile.unfollowed(), ["unreachable"]);
}

#[test]
fn softstep_inside_softstep() {
    let (folder, work) = (Folder::new(), program("work"));
    let script = format!("{SOFTSTEP} record -o inner -- {work} alpha:400 && {work} beta:400");
    let outer = folder.profile_of(Setup::Plain, &["sh", "-c", &script]);
    Profile::read(&folder, "inner").assert_ms(&["main", "alpha"], 400.0);
    outer.assert_ms(&["main", "beta"], 400.0);
    assert!(
        outer.ms_under(&["alpha"]) > 360.0 || outer.unfollowed().contains(&"other-recorder"),
        "{}",
        outer.info
    );
}
