//! Every descendant is in the profile, however it was started.

use crate::support::*;

#[test]
fn each_way_to_start_a_program_is_followed_with_or_without_an_environment() {
    let work = program("work");
    let [system, popen] = ["system", "popen"].map(|call| format!("{call}:{work} beta:300"));
    for first in ["alpha:0", "clearenv"] {
        let rest = [&work, "beta:300"];
        let ways = [&["exec"][..], &["fork", "exec"], &["vfork"], &["spawn"]]
            .map(|way| [way, &rest].concat());
        for way in ways.into_iter().chain([vec![&*system], vec![&*popen]]) {
            let profile =
                Folder::new().profile_of(Setup::Plain, &[&[&work, first][..], &way].concat());
            profile.overrun.assert_ms(
                &format!("{first} {way:?}"),
                profile.ms_under(&["main", "beta"]),
                300.0,
                15.0,
            );
        }
    }
}

#[test]
fn info_lists_each_process_with_its_parent() {
    let folder = Folder::new();
    let script = format!("echo $$; {0} pid exit:3; {0} pid raise:9; true", program("work"));
    let stdout = folder.record(&[], &["sh", "-c", &script]).success().stdout;
    let pids: Vec<u64> = stdout.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    let profile = folder.profile();
    assert_eq!(profile.processes().len(), 3);
    let process = |pid| profile.processes().iter().find(|process| process["pid"] == pid).unwrap();
    for (pid, step) in [(pids[1], "exit:3"), (pids[2], "raise:9")] {
        assert_eq!(process(pid)["parent"], pids[0]);
        assert!(process(pid)["command"].to_string().contains(step), "{}", process(pid));
    }
    assert_eq!(process(pids[1])["exit_code"], 3);
    assert_eq!(process(pids[2])["signal"], 9);
}

#[test]
fn make_runs_its_jobs_side_by_side() {
    need!(installed("make"));
    let (folder, work) = (Folder::new(), program("work"));
    folder.write("Makefile", format!("all: alpha beta\nalpha beta:\n\t{work} $@:400\n"));
    let profile = folder.profile_of(Setup::Plain, &["make", "-j2"]);
    profile.assert_ms(&["main", "alpha"], 400.0);
    profile.assert_ms(&["main", "beta"], 400.0);
}

#[test]
fn no_children_keeps_the_first_process_across_exec() {
    let (folder, work) = (Folder::new(), program("work"));
    let command =
        [&work, "exec", &work, "alpha:400", "fork", "beta:200", "exec", &work, "beta:200"];
    folder.record(&["--no-children"], &command).success();
    let profile = folder.profile();
    profile.assert_ms(&["alpha"], 400.0);
    assert_eq!(profile.ms_under(&["beta"]), 0.0);
}

#[test]
fn a_daemon_is_said_to_run_on_and_does() {
    let (folder, work) = (Folder::new(), program("work"));
    let command = [
        &work,
        "alpha:300",
        "daemon",
        "await:go",
        "beta:200",
        "exec",
        &work,
        "beta:50",
        "say:done",
    ];
    let recording = folder.start_recording(Setup::Plain, &[], &command);
    let summary = recording.wait().success().stderr;
    folder.write("go", "");
    recording.await_line("done");
    assert!(summary.contains("--wait-all"), "{summary}");
    assert_eq!(recording.wait().stderr, summary, "the daemon wrote to stderr");
    folder.profile().assert_ms(&["alpha"], 300.0);
}

#[test]
fn wait_all_records_a_daemon_to_its_end() {
    let folder = Folder::new();
    folder
        .record(&["--wait-all"], &[&program("work"), "daemon", "daemon", "beta:400", "exit:7"])
        .success();
    let profile = folder.profile();
    profile.assert_ms(&["beta"], 400.0);
    profile.assert_covers_cpu_time();
}

#[test]
fn thousands_of_brief_processes_do_not_use_the_spool_up() {
    let folder = Folder::new();
    let script = format!("for i in $(seq 1500); do /bin/true; done; {} alpha:400", program("work"));
    folder.record(&["--spool-size", "4194304"], &["sh", "-c", &script]).success();
    let profile = folder.profile();
    assert!(profile.processes().len() > 1500);
    assert_eq!(profile.figure_ms("dropped_ns"), 0.0);
    profile.assert_ms(&["alpha"], 400.0);
}

#[test]
fn no_exec_after_a_burst_of_work_dies_of_a_signal() {
    let [dynamic, linked] =
        ["gcc", "gcc -static"].map(|compiler| program_with("exec_bursts", compiler));
    for setup in [Setup::Plain, Setup::Clock("timer")] {
        let command = [&*dynamic, sized("500", "10000"), &dynamic, &linked];
        let run = Folder::new().start_recording(setup, &[], &command).wait().success();
        assert_eq!(run.stdout, "done\n");
    }
}
