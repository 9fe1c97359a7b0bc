//! CPU time that has no samples is given its true cause, and the programs that it fell in.

use crate::support::*;

const START_AND_EXIT: &str = "exec, loading and exit";

#[test]
fn brief_programs_lose_time_to_exec_loading_and_exit() {
    let folder = Folder::new();
    let run =
        folder.record(&[], &["sh", "-c", "for i in $(seq 300); do /bin/true; done"]).success();
    let profile = folder.profile();
    let (ms, programs) = profile.gap("start-and-exit");
    assert!(
        ms > 0.4 * profile.figure_ms("cpu_ns") && programs[0] == "true",
        "{}",
        profile.info["gaps"]
    );
    assert!(run.stderr.contains(&format!("{START_AND_EXIT} (in true")), "{}", run.stderr);
}

#[test]
fn an_old_kernel_is_blamed_for_kernel_time_and_io_uring_is_not() {
    // This makes `uname` claim Linux 2.6, which is all that softstep goes by.
    let old_kernel = ["setarch", "--uname-2.6"];
    need!(installed(old_kernel[0]));
    let record = [SOFTSTEP, "record", "--", &program("tree"), "20"];
    let summary = Folder::new().run(&[&old_kernel[..], &record].concat()).success().stderr;
    assert!(summary.contains("before Linux 5.9") && !summary.contains("io_uring"), "{summary}");
}

#[test]
fn a_perf_clock_needs_no_quota_of_signals() {
    need!(perf_events());
    let command = ["prlimit", "--sigpending=32", &program("unseen"), "pool", "1600"];
    Folder::new().profile_of(Setup::Ordinary, &command).assert_ms(&["hidden_work"], 1600.0);
    let command = ["prlimit", "--sigpending=0", &program("work"), "alpha:400"];
    Folder::new().profile_of(Setup::Ordinary, &command).assert_ms(&["main", "alpha"], 400.0);
}

/// Checks that the recording blames about this much time on one cause, in one program.
#[track_caller]
fn assert_gap(
    setup: Setup,
    command: &[&str],
    (cause, words): (&str, &str),
    expected_ms: f64,
    name: &str,
) {
    let folder = Folder::new();
    let summary = folder.start_recording(setup, &[], command).wait().success().stderr;
    let profile = folder.profile();
    let (ms, programs) = profile.gap(cause);
    folder.overrun().assert_ms(&summary, ms, expected_ms, 25.0);
    assert_eq!(programs, [name]);
    let is_told = summary.contains(words) && summary.contains(&format!("(in {name})"));
    assert!(is_told && !summary.contains(START_AND_EXIT), "{summary}");
}

#[test]
fn a_quota_is_named() {
    let command = ["prlimit", "--sigpending=0", &program("unseen"), "pool", "640"];
    assert_gap(Setup::OrdinaryRefused(1), &command, ("no-clock", "ulimit -i"), 640.0, "unseen");
}

#[test]
fn a_missed_thread_is_named() {
    let command = [&program("unseen"), "timer", "800"];
    assert_gap(Setup::OrdinaryRefused(1), &command, ("silent-thread", "missed"), 800.0, "unseen");
}

#[test]
fn kernel_time_is_named() {
    need!(perf_events());
    let kernel_time = ("kernel-time", "kernel time");
    let command = ["prlimit", "--sigpending=0", &program("work"), "alpha:300", "kernel:600"];
    assert_gap(Setup::Ordinary, &command, kernel_time, 600.0, "work");
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if paranoia.trim() == "2" {
        let command = [&program_with("work", "gcc -static"), "alpha:300", "kernel:600"];
        assert_gap(Setup::Ordinary, &command, kernel_time, 600.0, "work");
    }
}

#[test]
fn time_with_no_known_cause_is_called_unexplained() {
    let folder = Folder::new();
    // Too brief for the thread to be found out, and never made up for.
    let script = format!("for i in $(seq 20); do {} timer 25; done", program("unseen"));
    let summary = folder.record(&[], &["sh", "-c", &script]).success().stderr;
    folder.overrun().assert_ms(&summary, folder.profile().gap("unexplained").0, 500.0, 25.0);
    assert!(summary.contains("is unexplained (in unseen"), "{summary}");
}
