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
        folder.overrun().assert_ms(
            ending[0],
            folder.profile().ms_under(&["main", "alpha"]),
            400.0,
            10.0,
        );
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
    send(wait_until("a standby", || process_with(&spool, "record-standby")), Signal::KILL);
    send(recording.pid(), Signal::KILL);
    recording.wait();
    folder.write("go", "");
    recording.await_line("done");
    assert_eq!(recording.wait().stderr, "");
    wait_until("the program to end", || has_ended(pid).then_some(()));

    for _reading in 0..2 {
        let profile = folder.profile();
        profile.assert_ms(&["main", "alpha"], 400.0);
        profile.assert_ms(&["main", "beta"], 400.0);
        assert!(!spool.exists(), "{spool:?} was left behind");
    }
}

/// The process of this name that holds a spool's file mapped.
fn process_with(spool: &std::path::Path, name: &str) -> Option<u32> {
    let pids = fs::read_dir("/proc").unwrap().flatten();
    pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .find(|&pid| holds_spool(pid, spool, name))
}

fn holds_spool(pid: u32, spool: &std::path::Path, name: &str) -> bool {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    read("comm").trim_end() == name && read("maps").contains(spool.to_str().unwrap())
}

fn has_ended(pid: u32) -> bool {
    !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn recording_goes_on_after_each_kill_of_the_recorder() {
    for setup in [Setup::Plain, Setup::OrdinaryRefused(1)] {
        let (folder, work) = (Folder::new(), program("work"));
        // Each part is more than the spool holds.
        let steps =
            ["pid", "await:go", "wander:1200", "say:half", "await:on", "fork", "exec", &work];
        let command = [&[&work[..]], &steps[..], &["wander:1200", "say:done"]].concat();
        let flags = ["--spool-size", "1048576", "--rate", "250"];
        let recording = folder.start_recording(setup, &flags, &command);
        let pid = recording.program_pid();
        let spool = spool_of(pid);
        wait_until("the first block", || (!folder.read("out.softstep").is_empty()).then_some(()));
        let mut recorder = recording.pid();
        for (file, line) in [("go", "half"), ("on", "done")] {
            let standby = wait_until("a standby", || process_with(&spool, "record-standby"));
            send(recorder, Signal::KILL);
            // A search by name could find one of the brief forks that start the next standby.
            recorder = wait_until("the standby to take over", || {
                (has_ended(recorder) && holds_spool(standby, &spool, "softstep")).then_some(standby)
            });
            folder.write(file, "");
            recording.await_line(line);
        }
        wait_until("the program to end", || has_ended(pid).then_some(()));
        let profile = folder.profile().with_period_ms(4.0);
        profile.assert_ms(&["main", "wander"], 2400.0);
        assert_eq!(
            (&profile.info["finished"], profile.figure_ms("dropped_ns")),
            (&true.into(), 0.0)
        );
        assert!(!spool.exists(), "{spool:?} was left behind");
    }
}

#[test]
fn waits_survive_a_kill_of_the_recorder() {
    let (folder, work) = (Folder::new(), program("work"));
    let command = [&work, "pid", "nap:1500", "alpha:200", "nap:500", "say:done"];
    let recording = folder.start_recording(Setup::Plain, &["--mode", "wall"], &command);
    let pid = recording.program_pid();
    wait_until("the first block", || (!folder.read("out.softstep").is_empty()).then_some(()));
    std::thread::sleep(std::time::Duration::from_millis(700));
    send(recording.pid(), Signal::KILL);
    recording.await_line("done");
    wait_until("the program to end", || has_ended(pid).then_some(()));
    Profile::filtered(&folder, "out.softstep", &["--state", "blocked"])
        .assert_ms(&["main", "nap"], 2000.0);
    Profile::filtered(&folder, "out.softstep", &["--state", "running"])
        .assert_ms(&["alpha"], 200.0);
}

#[test]
fn a_static_program_is_sampled_again_after_a_kill_of_the_recorder() {
    need!(perf_events());
    let (folder, work) = (Folder::new(), program_with("work", "gcc -static"));
    let command = [&work, "alpha:100", "pid", "await:go", "beta:400", "say:done"];
    let recording = folder.start_recording(Setup::Plain, &[], &command);
    let pid = recording.program_pid();
    wait_until("the samples to show", || {
        (folder.profile().ms_under(&["alpha"]) > 0.0).then_some(())
    });
    send(recording.pid(), Signal::KILL);
    let has_successor =
        || folder.profile().info["notices"].to_string().contains("another took over");
    wait_until("a successor", || has_successor().then_some(()));
    folder.write("go", "");
    wait_until("the program to end", || has_ended(pid).then_some(()));
    let profile = folder.profile();
    profile.assert_ms(&["main", "beta"], 400.0);
    assert_eq!(profile.processes().len(), 1);
}

#[test]
fn a_truncated_spool_harms_nobody() {
    for length in ["truncate:0", "truncate:4096"] {
        let (folder, work) = (Folder::new(), program("work"));
        let steps = ["alpha:100", "await:go", length, "thread:100", "fork", "beta:100", "say:done"];
        let recording =
            folder.start_recording(Setup::Plain, &[], &[&[&work[..], "pid"], &steps[..]].concat());
        recording.program_pid();
        wait_until("the samples to show", || {
            (folder.profile().ms_under(&["alpha"]) > 0.0).then_some(())
        });
        folder.write("go", "");
        let run = recording.wait().success();
        assert!(
            run.stdout.ends_with("done\n") && run.stderr.contains("truncated the spool"),
            "{run:?}"
        );
        assert!(folder.profile().ms_under(&["main", "alpha"]) > 0.0);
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
