//! `record` as a wrapper: what it passes on, what it prints, and how it fails.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::support::*;

#[track_caller]
fn assert_one_line(run: &Finished, status: i32, naming: &str) {
    assert_eq!(run.status.code(), Some(status), "{run:?}");
    assert!(run.stderr.lines().count() == 1 && run.stderr.contains(naming), "{run:?}");
    assert_eq!(run.stdout, "");
}

#[test]
fn it_ends_as_the_command_did() {
    let (folder, work) = (Folder::new(), program("work"));
    for code in [0, 1, 125, 255] {
        assert_eq!(folder.record(&[], &[&work, &format!("exit:{code}")]).status.code(), Some(code));
    }
    for signal in [Signal::INT, Signal::KILL, Signal::PIPE, Signal::TERM].map(Signal::as_raw) {
        assert_eq!(
            folder.record(&[], &[&work, &format!("raise:{signal}")]).status.signal(),
            Some(signal)
        );
    }
}

#[test]
fn the_command_is_a_direct_child_with_the_same_surroundings() {
    let folder = Folder::new();
    let recording = folder.start_recording(Setup::Plain, &[], &["sh", "-c", "echo $PPID"]);
    assert_eq!(recording.wait().stdout.trim(), recording.pid().to_string());

    folder.write("look", "cat; ls /proc/self/fd; umask; ulimit -a; printf '<%s>' \"$@\"");
    let look = |wrapper: &str| {
        let script = format!(
            "trap '' HUP PIPE; echo input | {wrapper} sh look '' 'a b' --quiet 7</dev/null"
        );
        let run = folder.run(&["sh", "-c", &script]).success();
        (run.stdout, run.stderr)
    };
    assert_eq!(look(&format!("{SOFTSTEP} record --quiet --")), look(""));
}

#[test]
fn the_summary_names_the_heaviest_function_and_the_next_command() {
    let (folder, work) = (Folder::new(), program("work"));
    let run = folder.record(&[], &[&work, "alpha:300", "say:mine"]).success();
    assert_eq!(run.stdout, "mine\n");
    assert!(run.stderr.contains("alpha") || run.stderr.contains("spin"), "{}", run.stderr);
    assert!(run.stderr.contains("softstep report") && !run.warned(), "{}", run.stderr);
    assert_eq!(folder.record(&["--quiet"], &[&work, "alpha:300"]).success().stderr, "");
}

#[test]
fn no_samples_at_all_is_a_warning() {
    let run = Folder::new()
        .record(&["--engine", "agent"], &[&program_with("work", "gcc -static"), "alpha:50"])
        .success();
    assert!(run.warned(), "{}", run.stderr);
}

#[test]
fn a_command_that_cannot_start_gives_one_line_and_spares_the_file() {
    let folder = Folder::new();
    folder.record(&[], &["true"]).success();
    let precious = folder.read("out.softstep");
    folder.write("not-executable", "");
    assert_one_line(&folder.record(&[], &["no-such-command"]), 127, "no-such-command");
    assert_one_line(&folder.record(&[], &["./not-executable"]), 126, "not-executable");
    assert_eq!(folder.read("out.softstep"), precious);
    assert!(!folder.path("out.softstep.old").exists());
    folder.record(&["-o", "new"], &["no-such-command"]);
    assert!(!folder.path("new").exists());
}

#[test]
fn a_recording_that_starts_replaces_the_file() {
    let (folder, work) = (Folder::new(), program("work"));
    folder.profile_of(Setup::Plain, &[&work, "alpha:200"]);
    assert_eq!(folder.profile_of(Setup::Plain, &[&work, "beta:50"]).ms_under(&["alpha"]), 0.0);
}

#[test]
fn an_unwritable_output_is_found_before_the_command_starts() {
    let folder = Folder::new();
    folder.run(&["mkdir", "-m", "555", "sealed"]).success();
    for output in ["missing/file", "sealed/file", "sealed"] {
        let run =
            folder.start_recording(Setup::Ordinary, &["-o", output], &["touch", "ran"]).wait();
        assert_one_line(&run, 125, output);
        assert!(!folder.path("ran").exists());
    }
}

#[test]
fn a_file_that_is_no_profile_gives_one_line() {
    let folder = Folder::new();
    folder.write("notes", "Dear diary,\nnothing happened.\n");
    for file in ["notes", "missing", "/bin/sh"] {
        for words in
            [&["report", file][..], &["info", file], &["export", file, "--format", "folded"]]
        {
            assert_one_line(&folder.softstep(words), 1, file);
        }
    }
}

#[test]
fn asking_for_a_clock_that_is_refused_gives_one_line() {
    let run = Folder::new()
        .start_recording(Setup::PerfRefused(1), &["--clock", "perf"], &["true"])
        .wait();
    assert_one_line(&run, 125, "perf");
}

#[test]
fn a_signal_to_the_recorder_reaches_the_command() {
    let folder = Folder::new();
    let command = [&program("work"), "alpha:300", "say:ready", "await:never"];
    let recording = folder.start_recording(Setup::Plain, &[], &command);
    recording.await_line("ready");
    send(recording.pid(), Signal::TERM);
    let run = recording.wait();
    assert_eq!(run.status.signal(), Some(Signal::TERM.as_raw()));
    assert!(run.stderr.contains("softstep report"), "{}", run.stderr);
    folder.profile().assert_ms(&["alpha"], 300.0);
}

#[test]
fn duration_stops_the_sampling_and_not_the_command() {
    let folder = Folder::new();
    let command = [&program("work"), "alpha:1500", "beta:200", "say:done"];
    let recording = folder.start_recording(Setup::Plain, &["--duration", "1s"], &command);
    recording.await_line("done");
    recording.wait().success();
    let profile = folder.profile();
    assert!(profile.ms_under(&["alpha"]) > 0.0);
    assert_eq!(profile.ms_under(&["beta"]), 0.0);
}

#[test]
fn doctor_tells_when_perf_events_are_refused() {
    need!(perf_events());
    let folder = Folder::new();
    let [allowed, refused] = [Setup::Plain, Setup::PerfRefused(1)].map(|setup| {
        let words = [folder.launcher(setup), vec!["doctor".to_owned()]].concat();
        let stdout = folder.run(&words).success().stdout;
        stdout.lines().filter(|line| line.contains("perf")).collect::<String>()
    });
    assert!(!refused.is_empty() && refused != allowed, "{refused}");
}

#[test]
fn a_pipe_that_is_never_drained_does_not_make_it_deaf_to_signals() {
    let folder = Folder::new();
    folder.run(&["mkfifo", "pipe"]).success();
    let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NONBLOCK;
    let pipe = rustix::fs::open(folder.path("pipe"), flags, rustix::fs::Mode::empty()).unwrap();
    let command = [&program("work"), "say:ready", "await:never"];
    let recording = folder.start_recording(Setup::Plain, &["-o", "pipe"], &command);
    recording.await_line("ready");
    wait_until("the first block", || rustix::io::read(&pipe, &mut [0]).ok());
    while rustix::io::write(&pipe, &[0; 4096]).is_ok() {}
    send(recording.pid(), Signal::TERM);
    assert_eq!(recording.wait().status.signal(), Some(Signal::TERM.as_raw()));
}
