//! `record --pid` and `top`, on processes that the tests start.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::python::{cpythons, folder_with_programs};
use crate::support::*;

pub fn attach(folder: &Folder, setup: Setup, pid: u32, flags: &[&str]) -> Running {
    let pid = pid.to_string();
    let words = [&["record", "--pid", &pid], flags].concat().into_iter().map(String::from);
    folder.start(&[folder.launcher(setup), words.collect()].concat())
}

/// The file is begun once every event is in place.
pub fn await_attached(folder: &Folder) {
    let has_begun = || fs::metadata(folder.path("out.softstep")).is_ok_and(|it| it.len() > 0);
    wait_until("the recording to begin", || has_begun().then_some(()));
}

fn start_as(folder: &Folder, setup: Setup, command: &[&str]) -> Running {
    let is_ordinary = matches!(setup, Setup::Ordinary);
    folder.start(&if is_ordinary { Folder::as_ordinary_user(command) } else { command.into() })
}

#[test]
fn two_seconds_of_a_busy_process_are_whole_stacks() {
    need!(perf_events());
    for setup in [Setup::Plain, Setup::Ordinary] {
        let folder = Folder::new();
        let target = start_as(&folder, setup, &[&program("steady"), "both"]);
        attach(&folder, setup, target.program_pid(), &["--duration", "2s"]).wait().success();
        let profile = folder.profile();
        assert!((2000.0..3000.0).contains(&profile.figure_ms("duration_ns")), "{}", profile.info);
        profile.assert_covers_cpu_time();
        profile.assert_stacks_are_whole();
        for root in ["main", "start_thread"] {
            assert!(profile.ms_under(&[root, "busy", "series"]) > profile.ms_under(&[]) / 5.0);
        }
    }
}

#[test]
fn present_and_future_children_until_the_process_ends() {
    need!(perf_events());
    let (folder, work) = (Folder::new(), program("work"));
    let script = format!(
        "{work} beta:200 pid await:go alpha:300 & {work} await:go exec {work} thread:300; {work} beta:300; wait"
    );
    let target = folder.start(&["sh", "-c", &script]);
    target.program_pid();
    let recording = attach(&folder, Setup::Plain, target.pid(), &[]);
    await_attached(&folder);
    folder.write("go", "");
    recording.wait().success();
    let profile = folder.profile();
    for place in ["alpha", "beta", "in_named_thread"] {
        profile.assert_ms(&[place], 300.0);
    }
    profile.assert_covers_cpu_time();
    assert_eq!(profile.processes().len(), 4, "{}", profile.info);
    assert!(profile.processes()[1..].iter().all(|child| child["parent"] == target.pid()));
}

#[test]
fn wall_mode_until_ctrl_c() {
    need!(perf_events());
    let folder = Folder::new();
    let target = folder.start(&[&program("steady")]);
    let recording = attach(&folder, Setup::Plain, target.program_pid(), &["--mode", "wall"]);
    await_attached(&folder);
    std::thread::sleep(Duration::from_millis(1500));
    send(recording.pid(), Signal::INT);
    recording.wait().success();
    let profile = folder.profile();
    let length = profile.figure_ms("duration_ns");
    assert_near("two sleepers", profile.ms_under(&["asleep", "poll"]), 2.0 * length, 15.0);
    assert_near("the worker", profile.ms_under(&["main", "busy"]), length, 15.0);
}

#[test]
fn a_running_python_server_has_python_frames() {
    need!(perf_events(), installed("python3"), installed("wrk"));
    let folder = Folder::new();
    let server = format!("{SOURCES}/programs/python/web_server.py");
    let target = folder.start(&["/usr/bin/python3", "-B", &server]);
    let url = format!("http://127.0.0.1:{}/", target.await_line("port "));
    let _load = folder.start(&["wrk", "-t1", "-c2", "-d99", &url]);
    attach(&folder, Setup::Plain, target.pid(), &["--duration", "1500ms"]).wait().success();
    let profile = folder.profile();
    let in_handler = profile.ms_under(&["Py_BytesMain", "<module>", "Handler.do_GET", "burn"]);
    assert!(in_handler > profile.figure_ms("cpu_ns") * 0.7, "{:?}", profile.stacks);
}

/// Attaches to `alternating.py`, and checks that no stack has frames of two moments.
fn alternating(python: &str, setup: Setup, kind: &str) -> Profile {
    let folder = folder_with_programs();
    let target = start_as(&folder, setup, &[python, "alternating.py", kind, "1"]);
    attach(&folder, setup, target.program_pid(), &[]).wait().success();
    let profile = folder.profile();
    let is_impossible = |stack: &[String]| {
        let has = |name| stack.iter().any(|frame| frame.rsplit('.').next() == Some(name));
        has("a") && has("y") || has("b") && (has("x") || has("deflate"))
    };
    let (impossible, all) = (profile.ms_where(is_impossible), profile.ms_under(&[]));
    assert!(all > 300.0 && impossible < all / 100.0, "{python} {kind}: {impossible} of {all}");
    let is_whole = |stack: &[String]| !stack[0].starts_with('[');
    let is_unreadable = |stack: &[String]| stack.iter().any(|it| it.starts_with("[unreadable"));
    assert_eq!(profile.ms_where(|stack| is_whole(stack) && is_unreadable(stack)), 0.0);
    profile
}

#[test]
fn brief_python_calls_have_whole_stacks_of_one_moment() {
    need!(perf_events(), is_root());
    for python in cpythons() {
        for kind in ["python", "native", "coroutines"] {
            let profile = alternating(&python, Setup::Plain, kind);
            let all = profile.ms_under(&[]);
            let whole = profile.ms_where(|stack| !stack[0].starts_with('['));
            assert!(whole > all * 0.9, "{python} {kind}: {whole} of {all} ms are whole");
            match kind {
                "native" => assert!(profile.ms_under(&["<module>", "deflate"]) > all / 10.0),
                _ => assert!(profile.ms_under(&["x"]).min(profile.ms_under(&["y"])) > all / 50.0),
            }
        }
    }
}

#[test]
fn python_code_that_is_freed_at_once_keeps_its_name() {
    need!(perf_events());
    for python in cpythons() {
        let profile = alternating(&python, Setup::Plain, "fleeting");
        let has = |stack: &[String], start| stack.iter().any(|frame| frame.starts_with(start));
        let [made, stale] = ["made_", "stale_"].map(|it| profile.ms_where(|stack| has(stack, it)));
        assert!(
            made > profile.ms_under(&[]) / 4.0 && stale < made / 100.0,
            "{python}: {made} {stale}"
        );
    }
}

#[test]
fn an_ordinary_user_gets_whole_python_stacks_of_one_moment_too() {
    need!(perf_events(), installed("/usr/bin/python3"));
    for kind in ["python", "native", "coroutines"] {
        let profile = alternating("/usr/bin/python3", Setup::Ordinary, kind);
        let (whole, all) = (profile.ms_under(&["_start", "<module>", kind]), profile.ms_under(&[]));
        assert!(whole > all * 0.8, "{kind}: {whole} of {all} ms");
    }
}

#[test]
fn a_process_whose_first_thread_has_ended_has_stacks() {
    need!(perf_events());
    let folder = Folder::new();
    let target = folder.start(&[&program("waits"), "headless"]);
    let pid = target.program_pid();
    let is_zombie = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") Z ");
    wait_until("the first thread to end", || is_zombie().then_some(()));
    attach(&folder, Setup::Plain, pid, &["--mode", "wall"]).wait().success();
    let profile = folder.profile();
    assert!(profile.ms_under(&["start_thread", "survivor", "in_poll"]) > 400.0);
    assert!(profile.ms_under(&["start_thread", "survivor", "working"]) > 100.0);
}

#[test]
fn attaches_that_end_or_are_killed_leave_the_target_as_it_was() {
    need!(perf_events());
    let folder = Folder::new();
    let target = folder.start(&[&program("steady")]);
    let pid = target.program_pid();
    let state = || {
        let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
        let status = read("status");
        let is_steady =
            |line: &&str| ["Sig", "Tracer", "Threads"].iter().any(|it| line.starts_with(it));
        let status = status.lines().filter(is_steady).filter(|line| !line.starts_with("SigQ"));
        (status.collect::<String>(), fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count())
    };
    let before = state();
    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..sized(10, 200) {
        let mode = ["cpu", "wall"][round / 2 % 2];
        let duration = ["30ms", "99s"][round % 2];
        let recording =
            attach(&folder, Setup::Plain, pid, &["--mode", mode, "--duration", duration]);
        if round % 2 == 1 {
            std::thread::sleep(Duration::from_millis(random.u64(0..150)));
            send(recording.pid(), Signal::KILL);
        }
        assert_eq!(recording.wait().status.success(), round % 2 == 0);
        assert_eq!(state(), before);
    }
    folder.write("stop", "");
    target.wait().success();
}

#[test]
fn a_killed_recorder_keeps_its_samples() {
    need!(perf_events());
    let (folder, work) = (Folder::new(), program("work"));
    let target = folder.start(&[&work, "pid", "await:go", "alpha:400", "say:done", "await:never"]);
    let recording = attach(&folder, Setup::Plain, target.program_pid(), &[]);
    await_attached(&folder);
    folder.write("go", "");
    target.await_line("done");
    send(recording.pid(), Signal::KILL);
    recording.wait();
    let profile = folder.profile();
    profile.overrun.assert_ms(
        "all but the last moments",
        profile.ms_under(&["main", "alpha"]),
        400.0,
        20.0,
    );
    assert_eq!(profile.info["finished"], true);
}

#[test]
fn files_are_found_in_another_namespace_and_after_they_are_replaced() {
    need!(perf_events(), mount_namespaces());
    let folder = Folder::new();
    let (steady, other) = (program_with("steady", "gcc -Wl,--build-id=none"), program("work"));
    folder.run(&["sh", "-c", &format!("mkdir inside && cp {other} inside/app")]).success();
    let hidden = format!("mount -t tmpfs none inside && cp {steady} inside/app && exec inside/app");
    for script in [&hidden, &format!("cp {steady} app && exec ./app")] {
        let target = folder.start(&["unshare", "--map-root-user", "--mount", "sh", "-c", script]);
        target.program_pid();
        folder.run(&["cp", "--remove-destination", &other, "app"]).success();
        attach(&folder, Setup::Plain, target.pid(), &["--duration", "500ms"]).wait().success();
        let profile = folder.profile();
        assert!(profile.ms_under(&["main", "busy", "series"]) > profile.ms_under(&[]) * 0.8);
    }
}

#[test]
fn a_process_that_is_gone_or_another_users_gives_one_line() {
    need!(perf_events(), is_root());
    let folder = Folder::new();
    let (ended, roots) = (folder.start(&["true"]), folder.start(&["sleep", "99"]));
    ended.wait();
    for (setup, pid, remedy) in
        [(Setup::Plain, ended.pid(), "check its id"), (Setup::Ordinary, roots.pid(), "as root")]
    {
        let run = attach(&folder, setup, pid, &[]).wait();
        assert_eq!((run.status.code(), run.stderr.lines().count()), (Some(125), 1), "{run:?}");
        assert!(run.stderr.contains(remedy) && !folder.path("out.softstep").exists(), "{run:?}");
    }
}

#[test]
fn top_prints_a_table_for_each_interval() {
    need!(perf_events());
    let folder = Folder::new();
    let target = folder.start(&[&program("steady")]);
    let pid = target.program_pid().to_string();
    let top = ["top", "--pid", &pid, "--every", "300ms", "--duration", "1500ms", "--limit", "1"];
    let tables = folder.softstep(&top).success().stdout;
    assert!(tables.lines().filter(|line| line.ends_with("  series")).count() >= 2, "{tables}");
    assert!(!tables.contains('\x1b') && !folder.path("out.softstep").exists());
}

#[test]
fn top_in_wall_mode_shows_all_the_time_of_threads_that_hang() {
    need!(perf_events());
    let folder = Folder::new();
    let target = folder.start(&[&program("waits"), "hung"]);
    let pid = target.program_pid().to_string();
    for every in ["1s", "300ms"] {
        let top =
            ["top", "--pid", &pid, "--mode", "wall", "--every", every, "--duration", "2100ms"];
        let tables = folder.softstep(&top).success().stdout;
        let share =
            |line: &str| line.split_once(": ")?.1.split_once("% of a thread")?.0.parse().ok();
        // The first table also covers the time that the attach took.
        let shares: Vec<f64> = tables.lines().filter_map(share).skip(1).collect();
        assert!(!shares.is_empty(), "{tables}");
        assert_near(&tables, shares.iter().sum::<f64>() / shares.len() as f64, 400.0, 15.0);
        assert!(shares.iter().all(|&share| share > 100.0), "{tables}");
    }
}
