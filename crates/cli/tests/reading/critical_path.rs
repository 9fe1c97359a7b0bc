//! The rules by which the critical path goes from thread to thread, and a lock's time to its holders.

use softstep_profile::file::event::ObjectKind::{
    self, Child, Futex, Mutex, Pipe, Signal, Socket, Thread, Timer,
};
use softstep_profile::file::event::{Ending, Mode, State};

use crate::script::{HOSTILE_NAMES, Script};
use crate::support::*;

/// One process with these threads after its main one, all there from the start.
fn app(end_ms: u64, threads: &[u64]) -> Script {
    let mut script = Script::new("app", Mode::Wall);
    script.process(1, 0, "app", (0, end_ms), Ending::Exited(0));
    threads.iter().for_each(|&id| script.thread(id, 1, id as u32, &format!("helper{id}")));
    script
}

fn run(script: Script, command: &str) -> Run {
    let scratch = Scratch::new();
    scratch.write("out.softstep", script.finish());
    scratch.softstep(command)
}

/// The path's stacks with their milliseconds, in the order of the alphabet.
fn path(script: Script, filters: &str) -> Vec<String> {
    let mut rows =
        run(script, format!("export -f folded --critical-path {filters}").trim_end()).rows();
    rows.sort();
    rows
}

fn plain(kind: ObjectKind) -> (ObjectKind, &'static str) {
    (kind, "")
}

/// A second of `make -j2`. It collects `quick` first, and `link` needs `slow`.
pub fn build() -> Script {
    let mut script = Script::new("make", Mode::Wall);
    script.process(1, 0, "make", (0, 1000), Ending::Exited(0));
    script.run(1, (0, 100), "main;plan", &[]);
    for (pid, name, life) in
        [(2, "slow", (100, 700)), (3, "quick", (100, 690)), (4, "link", (700, 1000))]
    {
        script.process(pid, 1, &format!("/usr/bin/tool {name}"), life, Ending::Exited(0));
        script.thread(pid, pid, pid as u32, "tool");
        script.created(pid, life.0, 1);
        script.run(pid, life, name, &[]);
    }
    for (span, child) in [((100, 690), 3), ((690, 700), 2), ((700, 1000), 4)] {
        script.wait_for(1, span, "main;reap", plain(Child), child);
    }
    script
}

#[test]
fn a_step_is_on_the_path_from_its_start_though_another_was_collected_first() {
    let reap = "main;reap;[waits for a child process]";
    assert_eq!(
        path(build(), ""),
        ["main;plan 100".into(), format!("{reap};link 300"), format!("{reap};slow 600")]
    );
    assert_has_rows(
        &run(build(), "report --critical-path").rows(),
        &[
            "Total: 1000.0 ms on the critical path",
            "1000.0 ms 100.0% 100.0 ms 0 ms make",
            "600.0 ms 60.0% 600.0 ms 100.0 ms tool slow",
            "300.0 ms 30.0% 300.0 ms 700.0 ms tool link",
            "900.0 ms 90.0% waits for a child process in reap: 2 threads of tool",
            "600.0 ms 60.0% running in slow",
        ],
    );
}

#[test]
fn filters_choose_whose_path_it_is_and_which_part() {
    let reap = "main;reap;[waits for a child process]";
    assert_eq!(
        path(build(), "--from 650ms --to 750ms"),
        [format!("{reap};link 50"), format!("{reap};slow 50")]
    );
    assert_eq!(path(build(), "--function link"), [format!("{reap};link 300")]);
    assert_eq!(path(build(), "--process 3"), ["quick 590"]);
}

#[test]
fn a_lock_s_holder_counts_only_while_it_is_waited_for() {
    let script = || {
        let mut script = app(300, &[2]);
        script.run(1, (0, 100), "main;own", &[]);
        script.wait_for(1, (100, 300), "main;enter", (Mutex, "cache_lock"), 2);
        script.run(2, (0, 150), "fill", &[]);
        script.wait_for(2, (150, 300), "pause", plain(Timer), 0);
        script
    };
    let enter = "main;enter;[waits for mutex cache_lock]";
    let wanted = [
        format!("{enter};fill 50"),
        format!("{enter};pause;[waits for a timer] 150"),
        "main;own 100".into(),
    ];
    assert_eq!(path(script(), ""), wanted);
    assert_has_rows(
        &run(script(), "report --by lock").rows(),
        &[
            "mutex cache_lock: 200.0 ms lost by app (tid 1)",
            "200.0 ms 100.0% waiting enter < main",
            "150.0 ms 75.0% holding pause",
            "50.0 ms 25.0% holding fill",
        ],
    );
}

#[test]
fn a_thread_that_is_told_to_stop_has_held_nobody_up_before() {
    // By a flag, which leaves no trace.
    let mut script = app(1000, &[2]);
    script.run(1, (0, 990), "main;work", &[]);
    script.wait_for(1, (990, 1000), "main;join", plain(Thread), 2);
    script.run(2, (0, 1000), "spin", &[]);
    assert_eq!(
        path(script, ""),
        ["main;join;[waits for a thread to end];spin 10", "main;work 990"]
    );

    // By a signal, after which it takes long.
    let mut script = app(1000, &[]);
    script.process(2, 1, "server", (0, 1000), Ending::Exited(0));
    script.run(1, (0, 600), "main;work", &[]);
    script.wait_for(1, (600, 1000), "main;reap", plain(Child), 2);
    script.wait_for(2, (0, 600), "serve", plain(Signal), 1);
    script.run(2, (600, 1000), "shut_down", &[]);
    assert_eq!(
        path(script, ""),
        ["main;reap;[waits for a child process];shut_down 400", "main;work 600"]
    );
}

#[test]
fn a_server_s_earlier_work_is_not_part_of_a_request() {
    let mut script = app(1000, &[2]);
    script.run(1, (0, 800), "main;think", &[]);
    script.wait_for(1, (800, 1000), "main;ask", plain(Socket), 2);
    script.run(2, (0, 1000), "serve", &[]);
    assert_eq!(path(script, ""), ["main;ask;[waits for a socket];serve 200", "main;think 800"]);
}

#[test]
fn each_moment_is_under_the_wait_that_the_waiter_was_in() {
    let mut script = app(300, &[2]);
    script.wait_for(1, (0, 200), "main;receive", plain(Pipe), 2);
    script.wait_for(1, (200, 300), "main;join", plain(Thread), 2);
    script.run(2, (0, 300), "work", &[]);
    assert_eq!(
        path(script, ""),
        [
            "main;join;[waits for a thread to end];work 100",
            "main;receive;[waits for a pipe];work 200"
        ]
    );
}

#[test]
fn a_sleep_that_seems_to_begin_before_its_thread_woke_another_does_not_lead_astray() {
    let mut script = app(1000, &[2, 3]);
    script.wait_for(1, (0, 990), "main;result", plain(Pipe), 2);
    script.run(1, (990, 1000), "main;finish", &[]);
    script.run(2, (0, 990), "slow", &[]);
    script.wait_for(2, (980, 995), "next_job", plain(Futex), 3);
    script.wait_for(3, (0, 993), "idle", plain(Pipe), 1);
    assert_eq!(path(script, ""), ["main;finish 10", "main;result;[waits for a pipe];slow 990"]);
}

#[test]
fn a_deadlock_or_a_damaged_file_still_has_a_path_of_the_elapsed_time() {
    let mut script = app(500, &[2, 3]);
    script.wait_for(1, (0, 500), "main;transfer", (Mutex, "audit"), 2);
    script.wait_for(2, (0, 500), "review", (Mutex, "accounts"), 1);
    assert_eq!(
        path(script, ""),
        ["main;transfer;[waits for mutex audit];review;[waits for mutex accounts] 500"]
    );

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut script = app(100, &[2, 3, 4]);
        script.wait(1, (0, 100), "main", State::blocked_in("futex"));
        for _ in 0..30 {
            let (thread, other, start) = (random.u64(1..5), random.u64(0..6), random.u64(..100));
            let kind = random.choice([Futex, Mutex, Socket, Thread]).unwrap();
            match random.u8(..8) {
                0 => script.created(thread, start, other),
                _ => script.wait_for(
                    thread,
                    (start, random.u64(start..=100)),
                    "wait",
                    plain(kind),
                    other,
                ),
            }
        }
        assert_has_rows(
            &run(script, "report --critical-path").rows(),
            &["Total: 100.0 ms on the critical path"],
        );
    }
}

#[test]
fn a_sleep_whose_wait_was_lost_with_the_recorder_stays_on_the_path() {
    let mut script = app(1000, &[]);
    script.wait_for(1, (0, 100), "main;idle", plain(Timer), 0);
    script.run(1, (100, 300), "main;work", &[]);
    // Time that the machine has taken away is given to the last sleep, but was no part of it.
    script.wait(1, (280, 300), "main;idle", State::blocked_in("futex"));
    script.wait(1, (300, 1000), "main;idle", State::blocked_in("futex"));
    assert_eq!(
        path(script, ""),
        ["main;idle 700", "main;idle;[waits for a timer] 100", "main;work 200"]
    );
}

#[test]
fn a_lock_s_name_stays_text() {
    for name in HOSTILE_NAMES {
        for command in
            ["report --critical-path", "report --by lock", "export -f folded --critical-path"]
        {
            let mut script = app(10, &[2]);
            script.wait_for(1, (0, 10), "main", (Mutex, name), 2);
            let text = run(script, command).text();
            assert!(!text.contains(['\x1b', '\u{9b}']) && !text.contains("\nline 7"), "{text}");
        }
    }
}

#[test]
fn a_profile_without_wakers_says_so() {
    let run = Scratch::new().softstep("report shop --critical-path");
    assert!(run.stderr.contains("no wait in this profile was ended by a thread"), "{run:?}");
    assert_has_rows(&run.rows(), &["Total: 1000.0 ms on the critical path"]);
}
