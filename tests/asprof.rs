//! The stand-in for async-profiler's launcher.

use crate::support::java::{DEBIAN, java, jfr_events};
use crate::support::*;

fn busy_jvm(folder: &Folder) -> Running {
    let command = java(DEBIAN, &[], &["main:200", "say", "thread:99000"]);
    let target = folder.start(&command);
    target.await_line("ready");
    target
}

#[track_caller]
fn assert_is_of_the_worker(folder: &Folder, collapsed: &str) {
    let profile = Profile::of_folded(folder, collapsed);
    assert!(
        profile.ms_under(&["Work.inThread", "Work.burn"]) > profile.ms_under(&[]) / 2.0,
        "{collapsed}"
    );
}

#[test]
fn start_status_dump_and_stop_print_nothing_in_the_jvm() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let target = busy_jvm(&folder);
    let launcher = library("async-profiler").replace("libasyncProfiler.so", "asprof");
    let asprof =
        |words: &[&str]| folder.run(&[&[&*launcher], words, &[&target.pid().to_string()]].concat());
    assert_eq!(asprof(&["status"]).success().stdout, "Profiler is not active\n");
    assert_eq!(
        asprof(&["start", "-e", "cpu", "-i", "1ms"]).success().stdout,
        "Profiling started\n"
    );
    let again = asprof(&["start"]);
    assert!(!again.status.success() && again.stderr.contains("already started"), "{again:?}");
    assert!(asprof(&["status"]).success().stdout.starts_with("Profiling is running"));
    let dump = || Some(asprof(&["dump", "-o", "collapsed"]).success().stdout);
    let has_enough =
        |text: &String| Profile::of_folded(&folder, text).ms_under(&["Work.burn"]) > 300.0;
    assert_is_of_the_worker(&folder, &wait_until("samples", || dump().filter(has_enough)));
    asprof(&["stop", "-f", "out.collapsed"]).success();
    assert_is_of_the_worker(&folder, &String::from_utf8(folder.read("out.collapsed")).unwrap());
    assert_eq!(asprof(&["status"]).success().stdout, "Profiler is not active\n");
    assert_eq!(target.output(), "ready\n");
}

#[test]
fn a_collection_goes_to_a_file_or_to_standard_output() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let target = busy_jvm(&folder);
    let asprof = |words: &[&str]| {
        folder.softstep(&[&["asprof", "-d", "1"], words, &[&target.pid().to_string()]].concat())
    };
    asprof(&["-f", "out.jfr"]).success();
    assert!(jfr_events(&folder, DEBIAN, "out.jfr", "Work.burn") > 0.0);
    let waits = asprof(&["-e", "wall", "-t", "-o", "collapsed"]).success().stdout;
    assert!(
        waits.lines().any(|line| line.starts_with("[main") && line.contains("Thread.join")),
        "{waits}"
    );
    let wrong = asprof(&["-i", "fast"]);
    assert!(!wrong.status.success() && wrong.stderr.contains("interval"), "{wrong:?}");
    assert_eq!(target.output(), "ready\n");
}

#[test]
fn root_collects_from_another_user_in_a_container() {
    need!(is_root(), mount_namespaces());
    let Some(site) = site::Site::start(site::JAVA, &site::in_container()) else { return };
    let outer = site.server.pid();
    let pid = std::fs::read_to_string(format!("/proc/{outer}/task/{outer}/children")).unwrap();
    let run = site.folder.softstep(&["asprof", "-d", "1", "-o", "collapsed", pid.trim()]).success();
    assert!(
        Profile::of_folded(&site.folder, &run.stdout).ms_under(&["BusySite.heavy"]) > 0.0,
        "{run:?}"
    );
    site.assert_serves(2);
}
