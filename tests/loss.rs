//! A sample that was taken survives the death of any process.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn every_way_to_end_keeps_the_samples() {
    for ending in [&["_exit:0"][..], &["abort"], &["crash"], &["raise:9"], &["exec", "/bin/true"]] {
        let (folder, work) = (Folder::new(), program("work"));
        folder.record(&[], &[&["prlimit", "--core=0", &work, "alpha:400"], ending].concat());
        assert_near(ending[0], folder.profile().ms_under(&["main", "alpha"]), 400.0, 10.0);
    }
}

#[test]
fn workers_killed_with_their_parent_lose_nothing_even_with_the_recorder() {
    for round in 0..sized(6, 100) {
        let folder = Folder::new();
        let recording = folder.start_recording(Setup::Plain, &[], &[&program("workers")]);
        let parent = recording.program_pid();
        let used_ms = || -> f64 {
            folder.read("ledger").as_chunks().0.iter().map(|bytes| f64::from_ne_bytes(*bytes)).sum()
        };
        let moment = f64::from(500 + round * 7919 % 400);
        wait_until("the workers to work", || (used_ms() > moment).then_some(()));
        if round % 2 == 1 {
            send(recording.pid(), Signal::KILL);
        }
        send(parent, Signal::KILL);
        recording.wait();
        let ledger = File::open(folder.path("ledger")).unwrap();
        wait_until("the workers to die", || ledger.try_lock().ok());
        folder.profile().assert_ms(&["main", "toil"], used_ms());
    }
}

/// A recording whose program has done `alpha`, and does `beta` once the file `go` appears.
fn paused_halfway(folder: &Folder) -> (Running, u32) {
    let work = program("work");
    let command =
        [&work, "alpha:400", "pid", "await:go", "fork", "exec", &work, "beta:400", "say:done"];
    let recording = folder.start_recording(Setup::Plain, &[], &command);
    let pid = recording.program_pid();
    (recording, pid)
}

/// The first file that the process has mapped with these permissions and that `accept` likes.
fn mapped(pid: u32, permissions: &str, accept: impl Fn(&str) -> bool) -> PathBuf {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let mut paths = maps
        .lines()
        .filter(|line| line.contains(permissions))
        .filter_map(|line| Some(&line[line.find(" /")? + 1..]));
    paths.find(|path| accept(path)).unwrap_or_else(|| panic!("{maps}")).into()
}

fn spool_of(pid: u32) -> PathBuf {
    mapped(pid, " rw-s ", |path| path.contains("softstep"))
}

#[test]
fn the_file_can_be_read_while_it_is_recorded() {
    let folder = Folder::new();
    let (recording, _) = paused_halfway(&folder);
    wait_until("the samples to show", || {
        (folder.profile().ms_under(&["main", "alpha"]) > 360.0).then_some(())
    });
    folder.write("go", "");
    recording.wait().success();
    let profile = folder.profile();
    profile.assert_ms(&["alpha"], 400.0);
    profile.assert_ms(&["beta"], 400.0);
}

#[test]
fn the_program_runs_on_while_the_recorder_is_stopped() {
    let folder = Folder::new();
    let (recording, pid) = paused_halfway(&folder);
    let spool = spool_of(pid);
    send(recording.pid(), Signal::STOP);
    folder.write("go", "");
    recording.await_line("done");
    send(recording.pid(), Signal::CONT);
    recording.wait().success();
    assert!(!spool.parent().unwrap().exists(), "{spool:?} was left behind");
    folder.profile().assert_ms(&["main", "beta"], 400.0);
}

#[test]
fn a_dead_recorder_s_spool_is_recovered_and_then_removed() {
    let folder = Folder::new();
    let (recording, pid) = paused_halfway(&folder);
    let spool = spool_of(pid);
    send(recording.pid(), Signal::KILL);
    recording.wait();
    folder.write("go", "");
    recording.await_line("done");
    assert_eq!(recording.wait().stderr, "");
    let alive =
        || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "));
    wait_until("the program to end", || (!alive()).then_some(()));

    for _reading in 0..2 {
        let profile = folder.profile();
        profile.assert_ms(&["main", "alpha"], 400.0);
        profile.assert_ms(&["main", "beta"], 400.0);
        assert!(!spool.exists(), "{spool:?} was left behind");
    }
}

#[test]
fn other_users_can_neither_find_the_spool_nor_change_the_agent() {
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode();
    let spools = [(); 2].map(|()| {
        let folder = Folder::new();
        let (recording, pid) = paused_halfway(&folder);
        let spool = spool_of(pid);
        assert_eq!(
            mode(spool.parent().unwrap()) & 0o066,
            0,
            "others may list or change its folder"
        );
        let agent = mapped(pid, " r-xp ", |path| path.contains("softstep") && path.contains(".so"));
        assert_eq!((mode(&agent) | mode(agent.parent().unwrap())) & 0o022, 0, "{agent:?}");
        folder.write("go", "");
        recording.wait().success();
        spool
    });
    assert_ne!(spools[0].file_name(), spools[1].file_name());
}
