//! Known CPU time reads as what it was, with whole stacks, on each clock and for each user.

use rustix::io::Errno;

use crate::support::*;

fn check_tree(setup: Setup, wrapper: &[&str]) {
    let tree = program("tree");
    let profile = Folder::new().profile_of(setup, &[wrapper, &[&tree, "500"]].concat());
    for place in ["in_main", "in_child", "in_grandchild", "in_spawned"] {
        profile.assert_ms(&["_start", "main", place], 500.0);
    }
    profile.assert_ms(&["in_thread"], 500.0);
    profile.assert_ms(&["main", "qsort_r", "in_callback"], 500.0);
    profile.assert_ms(&[&["main"], &["descend"; 900][..], &["in_depths"]].concat(), 500.0);
    assert_eq!(profile.ms_under(&["descend"; 901]), 0.0);
    profile.assert_stacks_are_whole();
    profile.overrun.assert_ms("the kernel's figure", profile.figure_ms("cpu_ns"), 3500.0, 5.0);
    assert_eq!(profile.processes().len(), 4);
}

#[test]
fn tree_on_the_perf_clock() {
    need!(perf_events());
    check_tree(Setup::Clock("perf"), &[]);
}

#[test]
fn tree_on_the_timer() {
    check_tree(Setup::Clock("timer"), &[]);
}

#[test]
fn tree_as_an_ordinary_user() {
    check_tree(Setup::Ordinary, &[]);
}

#[test]
fn tree_that_root_starts_as_nobody() {
    need!(is_root());
    check_tree(Setup::Plain, &NOBODY);
}

#[test]
fn tree_with_perf_events_not_permitted() {
    check_tree(Setup::PerfRefused(Errno::PERM.raw_os_error()), &[]);
}

#[test]
fn tree_with_perf_events_denied() {
    check_tree(Setup::PerfRefused(Errno::ACCESS.raw_os_error()), &[]);
}

fn check_awkward(kind: &str) {
    need!(perf_events());
    let folder = Folder::new();
    let run =
        folder.start_recording(Setup::Ordinary, &[], &[&program("awkward"), kind]).wait().success();
    assert_near(
        kind,
        folder.profile().ms_under(&["measured"]),
        run.stdout.trim().parse().unwrap(),
        15.0,
    );
}

#[test]
fn work_in_step_with_the_kernel_s_tick() {
    check_awkward("beat");
}

#[test]
fn thousands_of_threads_shorter_than_a_period() {
    check_awkward("brief");
}

#[test]
fn time_in_system_calls() {
    check_awkward("kernel");
}

#[test]
fn time_lost_to_interruptions_does_not_go_to_a_later_system_call() {
    need!(perf_events());
    let profile = Folder::new().profile_of(Setup::Clock("perf"), &[&program("interrupted")]);
    profile.assert_ms(&["main", "computing"], 3000.0);
    // A few of the kernel's ticks are always kept back for the next call.
    profile.overrun.assert_ms("reading", profile.ms_under(&["main", "reading"]), 100.0, 35.0);
}

#[test]
fn the_timer_does_not_charge_a_thread_for_another_that_runs_between_ticks() {
    let command = [&program("interrupted"), "between"];
    let profile = Folder::new().profile_of(Setup::Clock("timer"), &command);
    profile.overrun.assert_ms("computing", profile.ms_under(&["main", "computing"]), 3000.0, 3.0);
}

#[test]
fn a_thread_whose_sandbox_forbids_reading_cpu_time_is_not_charged_for_another() {
    let command = [&program("interrupted"), "between", "sandbox"];
    for setup in [Setup::Plain, Setup::Clock("timer"), Setup::OrdinaryRefused(1)] {
        let computed =
            Folder::new().profile_of(setup, &command).ms_under(&["computing_in_sandbox"]);
        assert_near(&format!("{setup:?}"), computed, 3000.0, 5.0);
    }
}

#[test]
fn stacks_pass_through_signal_frames_and_the_vdso() {
    let profile =
        Folder::new().profile_of(Setup::Plain, &[&program("work"), "handler", "clock:400"]);
    profile.assert_ms(&["main", "raise", "in_handler"], 400.0);
    profile.assert_ms(&["main", "read_clock"], 400.0);
    assert!(profile.ms_under(&["read_clock", "__vdso_clock_gettime"]) > 100.0);
    profile.assert_stacks_are_whole();
}

#[test]
fn a_stack_too_deep_keeps_its_root_and_leaf_and_marks_the_gap() {
    let profile = Folder::new().profile_of(Setup::Plain, &[&program("work"), "descend:5000"]);
    profile.assert_ms(&["main", "descend", "[frames left out]", "descend", "alpha"], 400.0);
}

#[test]
fn weights_stay_true_at_any_rate() {
    for rate in ["100", "10000"] {
        let folder = Folder::new();
        folder.record(&["--rate", rate], &[&program("work"), "alpha:1200"]).success();
        let profile = folder.profile();
        profile.assert_covers_cpu_time();
        let period_ms = 1000.0 / rate.parse::<f64>().unwrap();
        assert_near(
            "periods",
            profile.ms_under(&["alpha"]),
            profile.figure_ms("cpu_ns") / period_ms,
            10.0,
        );
    }
}

#[test]
fn a_program_makes_progress_when_samples_cost_more_than_a_period() {
    let folder = Folder::new();
    // Long enough for the time after the last of its rare samples to be a small part.
    let work = program("work");
    folder.record(&["--rate", "10000"], &[&[&*work][..], &["descend:20000"; 3]].concat()).success();
    let profile = folder.profile();
    profile.assert_covers_cpu_time();
    assert!(profile.figure_ms("cpu_ns") < 1800.0);
}

#[test]
fn a_child_inherits_neither_the_cost_nor_the_weight_of_its_parents_expensive_samples() {
    let command = [&*program("work"), "descend:200000", "fork", "beta:120"];
    Folder::new().profile_of(Setup::Plain, &command).assert_ms(&["beta"], 120.0);
}

#[test]
fn a_thread_that_mostly_switches_does_without_its_perf_event_meanwhile() {
    need!(perf_events());
    let folder = Folder::new();
    assert_eq!(folder.record(&[], &[&program("switching")]).success().stdout, "0 1 ");
    let profile = folder.profile();
    profile.assert_ms(&["main", "passing"], 500.0);
    profile.assert_ms(&["main", "working"], 300.0);
}
