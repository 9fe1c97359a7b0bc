//! Wall time: waits read as what they were, under whole stacks that really existed.

use rustix::io::Errno;

use crate::support::*;

const FILE: &str = "out.softstep";

fn record_wall(folder: &Folder, setup: Setup, flags: &[&str], command: &[&str]) -> Finished {
    folder.start_recording(setup, &[&["--mode", "wall"], flags].concat(), command).wait()
}

/// A wait for a CPU follows each sleep, and its length is the machine's doing.
fn asleep(folder: &Folder) -> Profile {
    Profile::filtered(folder, FILE, &["--state", "blocked"])
}

fn measured(run: &Finished) -> Vec<(&str, f64)> {
    let lines = run.stdout.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(name, ms)| (name, ms.parse().unwrap())).collect()
}

fn check_thirds(setup: Setup, wrapper: &[&str], compiler: &str) {
    let (folder, waits) = (Folder::new(), program_with("waits", compiler));
    let run = record_wall(
        &folder,
        setup,
        &["--threads", "main"],
        &[wrapper, &[&waits, "thirds"]].concat(),
    )
    .success();
    let in_state = |state| Profile::filtered(&folder, FILE, &["--state", state]);
    let (profile, queued) = (folder.profile(), in_state("queued"));
    // On a busy machine one wait for a CPU can be longer than the tolerance, and no look can tell
    // on which side of a call it fell. So those waits are judged in the sum.
    let (mut found_ms, measured) = (0.0, measured(&run));
    assert_eq!(measured.len(), 4);
    for &(name, ms) in &measured[..3] {
        let path = ["_start", "main", name];
        let unqueued_ms = profile.ms_under(&path) - queued.ms_under(&path);
        // If the machine stalls as a sleep ends, the thread cannot tell on which side of its waking.
        let truth = match name {
            "working" => ms..=ms,
            _ => ms.min(500.0)..=ms + profile.overrun.ms,
        };
        let error_ms = unqueued_ms - unqueued_ms.clamp(*truth.start(), *truth.end());
        assert!(error_ms.abs() <= 50.0, "{name}: {unqueued_ms} ms, not {truth:?}");
        found_ms += profile.ms_under(&path);
    }
    assert_near("all three", found_ms, measured.iter().map(|(_, ms)| ms).sum(), 10.0);
    assert_eq!(profile.ms_under(&["busy"]), 0.0);

    in_state("blocked").assert_ms(&["in_poll"], 500.0);
    for (state, function) in [("blocked", "working"), ("running", "in_poll")] {
        let profile = in_state(state);
        // A thread's first tick does sleep, until the task that opens its perf event has had a CPU.
        let opening_ms = profile.ms_under(&[function, "softstep_agent::clock::Clocks::open_perf"]);
        let misplaced_ms = profile.ms_under(&[function]) - opening_ms;
        assert!(misplaced_ms < 25.0, "{state}: {}", profile.overview());
    }
    let report = folder.softstep(&["report"]).success().stdout;
    assert!(report.contains("poll") && report.contains("futex"), "{report}");
}

#[test]
fn a_poll_a_mutex_and_work_each_read_under_their_own_caller() {
    check_thirds(Setup::Plain, &[], "gcc");
}

#[test]
fn the_same_with_frame_pointers() {
    check_thirds(Setup::Clock("timer"), &[], "gcc -fno-omit-frame-pointer");
}

#[test]
fn the_same_for_an_ordinary_user() {
    check_thirds(Setup::Ordinary, &[], "gcc");
}

#[test]
fn the_same_for_an_ordinary_user_with_perf_events_and_process_vm_readv_denied() {
    check_thirds(Setup::OrdinaryRefused(Errno::PERM.raw_os_error()), &[], "gcc");
}

#[test]
fn the_same_in_a_pid_namespace() {
    need!(is_root());
    check_thirds(Setup::Plain, &["unshare", "--pid", "--fork"], "gcc");
}

/// The shares need an idle machine, so `benches/run wall` measures those.
#[test]
fn short_sleeps_get_their_shares_and_no_time_is_lost() {
    let folder = Folder::new();
    let run = record_wall(&folder, Setup::Plain, &[], &[&program("waits"), "cycle"]).success();
    let profile = folder.profile();
    profile.assert_ms(&["main"], measured(&run).iter().map(|(_, ms)| ms).sum());
    // A sleep lasts no less than was asked for, and no more than the program saw go by.
    let asleep = asleep(&folder);
    for (name, asked) in [("short_nap", 3000.0 * 0.2), ("long_nap", 3000.0 * 0.5)] {
        let elapsed = measured(&run).iter().find(|(part, _)| *part == name).unwrap().1;
        let found = asleep.ms_under(&[name]);
        let is_between = (0.8 * asked..1.2 * elapsed).contains(&found);
        assert!(is_between, "{name}: {found} ms, of {asked} asked for and {elapsed} elapsed");
    }
}

#[test]
fn a_thread_that_keeps_waking_never_yields_a_stack_that_did_not_exist() {
    let folder = Folder::new();
    let on_a_path = |stack: &[String]| {
        stack.iter().any(|frame| frame.starts_with("left_") || frame.starts_with("right_"))
    };
    record_wall(&folder, Setup::Plain, &[], &[&program("waits"), "restless"]).success();
    let profile = asleep(&folder);
    let [left, right] = ["left", "right"].map(|side| {
        let path = ["outer", "middle", "inner"].map(|part| format!("{side}_{part}"));
        profile.ms_under(&[&["main"][..], &path.each_ref().map(String::as_str)].concat())
    });
    assert_eq!(profile.ms_where(on_a_path), left + right);
    let all = profile.ms_under(&[]);
    assert!(left.min(right) > all / 3.0, "{left} and {right} of {all} ms");
}

#[test]
fn a_stack_through_alloca_is_whole_and_marked_as_a_guess() {
    let folder = Folder::new();
    record_wall(&folder, Setup::Plain, &[], &[&program("waits"), "alloca"]).success();
    asleep(&folder).assert_ms(&["[guessed stack]", "main", "with_alloca", "in_poll"], 300.0);
}

#[test]
fn a_cold_thread_that_wakes_is_noticed_and_threads_are_chosen_by_name() {
    let folder = Folder::new();
    record_wall(&folder, Setup::Plain, &[], &[&program("waits"), "pool"]).success();
    asleep(&folder).assert_ms(&["idle", "in_poll"], 20.0 * 1200.0);
    let report = folder.softstep(&["report"]).success().stdout;
    assert_eq!(report.matches("pool-idle").count(), 1, "{report}");

    record_wall(&folder, Setup::Plain, &["--threads", "ris*"], &[&program("waits"), "pool"])
        .success();
    let (profile, asleep) = (folder.profile(), asleep(&folder));
    asleep.assert_ms(&["late_riser"], 1000.0);
    folder.overrun().assert_ms("the second sleep", asleep.ms_under(&["with_alloca"]), 300.0, 25.0);
    assert_eq!(profile.ms_under(&["idle"]) + profile.ms_under(&["main"]), 0.0);
}

#[test]
fn threads_are_chosen_in_cpu_mode_too() {
    let folder = Folder::new();
    for (choice, kept, left_out) in
        [("main", "alpha", "in_named_thread"), ("hel*", "in_named_thread", "alpha")]
    {
        folder
            .record(&["--threads", choice], &[&program("work"), "alpha:400", "thread:400"])
            .success();
        let profile = folder.profile();
        profile.assert_ms(&[kept], 400.0);
        assert_eq!(profile.ms_under(&[left_out]), 0.0);
    }
}

#[test]
fn a_process_that_hides_itself_still_gets_its_totals() {
    let folder = Folder::new();
    record_wall(&folder, Setup::Ordinary, &[], &[&program("waits"), "secret", "poll"]).success();
    let hidden = asleep(&folder).ms_where(|stack| stack[0].contains("/proc"));
    folder.overrun().assert_ms("the wait", hidden, 600.0, 10.0);
}

#[test]
fn a_sleep_that_ends_in_death_is_counted() {
    let folder = Folder::new();
    record_wall(&folder, Setup::Plain, &[], &[&program("waits"), "killed"]);
    asleep(&folder).assert_ms(&["main", "in_poll"], 1000.0);
}

#[test]
fn sleepers_keep_their_stacks_once_the_first_thread_has_ended() {
    need!(perf_events());
    for (setup, engine) in [(Setup::Ordinary, "agent"), (Setup::Plain, "outside")] {
        let folder = Folder::new();
        record_wall(&folder, setup, &["--engine", engine], &[&program("waits"), "headless"])
            .success();
        asleep(&folder).assert_ms(&["start_thread", "survivor", "in_poll"], 1200.0);
    }
}

#[test]
fn time_in_the_kernel_counts_from_outside_for_any_user() {
    need!(perf_events());
    for setup in [Setup::Ordinary, Setup::Plain] {
        let folder = Folder::new();
        record_wall(&folder, setup, &[], &[&program_with("waits", "gcc -static"), "kernel"])
            .success();
        let running = Profile::filtered(&folder, FILE, &["--state", "running"]);
        running.assert_ms(&[], 1600.0);
        let is_in_kernel = |stack: &[String]| {
            stack.iter().any(|frame| frame == "[no stack: in the kernel]" || frame == "read")
        };
        folder.overrun().assert_ms("the kernel", running.ms_where(is_in_kernel), 800.0, 15.0);
    }
}
