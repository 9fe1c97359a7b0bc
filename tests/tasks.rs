//! Coroutines, greenlets, fibers and virtual threads, in programs that measure their own waits.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::critical_path::{DENIED, Recorded, ms_through};
use crate::python::{SYSTEM, cpythons};
use crate::ruby::for_each_ruby;
use crate::support::java::{jdk, jdks_from};
use crate::support::*;

const FILE: &str = "out.softstep";

/// A folder that has the programs, where any user can read them.
fn folder() -> Folder {
    let folder = Folder::new();
    for entry in std::fs::read_dir(format!("{SOURCES}/programs/tasks")).unwrap().flatten() {
        if let Ok(source) = std::fs::read(entry.path()) {
            folder.write(entry.file_name().to_str().unwrap(), source);
        }
    }
    folder
}

/// The words that run the oldest and the newest CPython, with uvloop, gevent, FastAPI and our package.
fn oldest_and_newest() -> Vec<Vec<String>> {
    let words = ["3.9", "3.15"].into_iter().filter_map(|version| {
        let home = format!("{SOURCES}/../target/pythons/{version}");
        let path = format!("PYTHONPATH={}:{home}-packages", library("python"));
        satisfied(installed(&format!("{home}-packages/fastapi/__init__.py")))
            .then(|| vec!["env".into(), path, format!("{home}/bin/python")])
    });
    words.collect()
}

fn record(setup: Setup, start: &[impl AsRef<str>], rest: &[&str]) -> Recorded {
    let command = Vec::from_iter(start.iter().map(AsRef::as_ref).chain(rest.iter().copied()));
    eprintln!("{command:?}");
    Recorded::in_folder(folder(), setup, &command)
}

impl Recorded {
    fn by_task(&self, filters: &[&str]) -> Profile {
        Profile::filtered(&self.folder, FILE, &[&["--tasks"], filters].concat())
    }

    /// Checks the time in stacks whose frames have these texts, in this order from the root.
    #[track_caller]
    fn assert_through(&self, profile: &Profile, texts: &[&str], truth_ms: RangeInclusive<f64>) {
        let heaviest = profile.heaviest(|stack| stack.iter().any(|frame| frame.contains(texts[0])));
        let what = format!("{}{heaviest}\n{texts:?}", self.printed);
        assert_between(&what, ms_through(profile, texts), truth_ms, 10.0);
    }
}

fn check_awaits(setup: Setup, python: &[impl AsRef<str>], event_loop: &str) {
    let run = record(setup, python, &["awaits.py", event_loop]);
    let (tasks, path, threads) = (run.by_task(&[]), run.path(&[]), run.folder.profile());
    let kinds =
        ["call", "task", "gather", "wait", "shield", "thread", "generator", "computation", "group"];
    for kind in kinds.into_iter().filter(|&it| it != "group" || run.printed.contains("group ")) {
        let texts = [&format!("on_{kind}"), &*format!("for_{kind}")];
        run.assert_through(&tasks, &texts, run.truth_ms(kind));
        run.assert_through(&path, &texts, run.truth_ms(kind));
    }
    run.assert_through(&tasks, &["main", "on_gather", "quick", "sleep"], run.truth_ms("quick"));
    assert!(path.ms_under(&["quick"]) < 30.0, "{}", path.overview());
    run.assert_through(
        &path,
        &["on_queue", "[waits for a task", "for_queue"],
        run.truth_ms("queue"),
    );
    run.assert_through(&path, &["main", "on_"], run.truth_ms("all"));
    let behind = ["on_blocked", "victim", "[ready, behind spin < hog < blocker]"];
    run.assert_through(&tasks, &behind, run.truth_ms("blocked"));

    assert!(
        threads.ms_under(&["pause", "sleep"]) < 30.0,
        "by thread, a suspended task has no time"
    );
    let lines = run.json(&["--tasks", "--by", "line"]);
    let source = String::from_utf8(run.folder.read("awaits.py")).unwrap();
    let line =
        source.lines().position(|it| it.contains("await asyncio.gather(quick()")).unwrap() + 1;
    let row = lines["lines"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["function"] == "on_gather" && it["line"] == line);
    assert!(row.unwrap()["total"].as_f64().unwrap() > 400e6, "{row:?}");
    assert!(run.report(&["--by", "task"]).contains("größe (for_task)"));
}

#[test]
fn each_way_to_await_leads_from_the_awaiter_to_the_awaited_on_every_version() {
    cpythons()
        .iter()
        .filter(|it| *it != SYSTEM)
        .for_each(|it| check_awaits(Setup::Plain, &[it], "asyncio"));
}

#[test]
fn the_same_on_uvloop() {
    oldest_and_newest().iter().for_each(|python| check_awaits(Setup::Plain, python, "uvloop"));
}

#[test]
fn the_same_for_an_ordinary_user_with_perf_events_denied() {
    need!(installed(SYSTEM));
    check_awaits(DENIED, &[SYSTEM], "asyncio");
}

#[test]
fn a_recorder_that_takes_over_finds_the_tasks_again_and_keeps_the_earlier_names() {
    need!(installed(SYSTEM));
    let folder = folder();
    let running = folder.start_recording(
        Setup::Plain,
        &["--mode", "wall"],
        &[SYSTEM, "awaits.py", "asyncio"],
    );
    running.await_line("began on_shield");
    send(running.pid(), rustix::process::Signal::KILL);
    running.await_line("all ");
    wait_until("the recording's end", || {
        let info = folder.softstep(&["info", "--json"]).stdout;
        (serde_json::from_str::<Value>(&info).ok()?["finished"] == true).then_some(())
    });
    let tasks = Profile::filtered(&folder, FILE, &["--tasks"]);
    for kind in ["call", "gather", "generator", "group"] {
        let found_ms =
            tasks.ms_under(&["main", &format!("on_{kind}"), &format!("for_{kind}"), "pause"]);
        assert!(found_ms > 200.0, "{kind}: {}", tasks.overview());
    }
}

#[test]
fn an_endpoint_under_load_has_its_await_its_computation_and_its_clients_latency() {
    for (python, event_loop) in oldest_and_newest().iter().zip(["asyncio", "uvloop"]) {
        let run = record(Setup::Plain, python, &["service.py", event_loop]);
        let tasks = run.by_task(&[]);
        run.assert_through(&tasks, &["orders", "query_orders"], run.truth_ms("query_orders"));
        run.assert_through(&tasks, &["orders", "price", "spin"], run.truth_ms("price"));
        run.assert_through(&tasks, &["stock", "query_stock"], run.truth_ms("query_stock"));
        // Before a request has its task, it waits in the socket for the loop.
        let least_ms = run.truth_ms("query_orders").end() + run.truth_ms("price").end();
        run.assert_through(
            &tasks,
            &["run_asgi", "orders"],
            least_ms..=*run.truth_ms("latency_orders").end(),
        );
        let strays = ["price", "query_orders"].map(|it| tasks.ms_under(&["stock", it]));
        assert_eq!(strays, [0.0; 2]);
    }
}

#[test]
fn the_profile_of_a_request_has_its_whole_latency_and_nobody_else_s() {
    for python in oldest_and_newest() {
        let folder = folder();
        let arguments = ["service.py", "asyncio", "profiles"].map(String::from);
        let printed = folder.run(&[&python[..], &arguments].concat()).success().stdout;
        let run = Recorded { folder, printed };
        for number in 0..6 {
            let request = Profile::read(&run.folder, &format!("request{number}.softstep"));
            let [least_ms, most_ms] =
                ["handler", "latency"].map(|it| *run.truth_ms(&format!("{it}_{number}")).end());
            let what = format!("{}{}", run.printed, request.overview());
            assert_between(&what, request.ms_under(&[]), least_ms..=most_ms, 10.0);
            for (function, ms) in
                [("query_report", 200.0), ("read_template", 100.0), ("render_report", 40.0)]
            {
                assert_between(
                    &what,
                    ms_through(&request, &["report", function]),
                    ms..=ms + most_ms - 340.0,
                    25.0,
                );
            }
            let is_foreign = |frame: &String| {
                ["price", "query_orders", "query_stock", "[no stack: never observed]"]
                    .contains(&&**frame)
            };
            assert_eq!(request.ms_where(|stack| stack.iter().any(is_foreign)), 0.0, "{what}");
        }
    }
}

#[test]
fn a_few_active_tasks_read_true_among_thousands_of_idle_ones() {
    for python in oldest_and_newest() {
        let run = record(Setup::Plain, &python, &["crowd.py"]);
        let tasks = run.by_task(&[]);
        // Only a sweep finds that one has ended, and sweeps can be a second apart.
        let (idle_ms, error_ms) = (*run.truth_ms("idle").end(), 2000.0 * 500.0);
        run.assert_through(&tasks, &["idle"], idle_ms - error_ms..=idle_ms);
        for name in ["brief", "first_half", "second_half"] {
            run.assert_through(&tasks, &[name], run.truth_ms(name));
        }
    }
}

/// Checks that `work_a` has this much time, all under the label `job=a`, and `work_b` likewise.
#[track_caller]
fn assert_labels_follow(folder: &Folder, ms: f64) {
    for (job, other) in [("a", "b"), ("b", "a")] {
        let labelled = Profile::filtered(
            folder,
            FILE,
            &["--state", "running", "--label", &format!("job={job}")],
        );
        let found_ms = ms_through(&labelled, &[&format!("work_{job}")]);
        assert_between(&labelled.overview(), found_ms, ms..=ms + 100.0, 15.0);
        assert_eq!(ms_through(&labelled, &[&format!("work_{other}")]), 0.0);
    }
}

#[test]
fn labels_follow_a_task_to_its_children_and_its_jobs() {
    let path = format!("PYTHONPATH={}", library("python"));
    for python in cpythons() {
        let folder = folder();
        folder.record(&[], &["env", &path, &python, "labelled.py"]).success();
        assert_labels_follow(&folder, 300.0);
        let whole = Profile::filtered(&folder, FILE, &["--tasks", "--label", "whole=yes"]);
        assert!(
            whole.ms_under(&["main", "handle", "turns", "work_a"]) > 170.0,
            "{}",
            whole.overview()
        );
    }
}

#[track_caller]
fn assert_naps(run: &Recorded) {
    for (job, root) in [("a", "first"), ("b", "second")] {
        let labelled = run.by_task(&["--label", &format!("job={job}")]);
        run.assert_through(
            &labelled,
            &[root, "handle", "nap"],
            run.truth_ms(&format!("nap_{job}")),
        );
    }
    assert_labels_follow(&run.folder, 150.0);
}

#[test]
fn greenlets_keep_their_labels_and_are_seen_while_suspended() {
    for python in oldest_and_newest() {
        assert_naps(&record(Setup::Plain, &python, &["greenlets.py"]));
        let folder = folder();
        let python = Vec::from_iter(python.iter().map(String::as_str));
        folder.record(&[], &[&python[..], &["greenlets.py"]].concat()).success();
        assert_labels_follow(&folder, 150.0);
    }
}

#[test]
fn fibers_keep_their_labels_and_are_seen_while_suspended() {
    let arguments = ["-I", &library("stackprof"), "fibers.rb"];
    for_each_ruby(|ruby| {
        assert_naps(&record(Setup::Plain, ruby, &arguments));
        let folder = folder();
        folder.record(&[], &[ruby, &arguments].concat()).success();
        assert_labels_follow(&folder, 150.0);
    });
}

#[test]
fn a_virtual_thread_has_all_of_its_frames_while_parked_and_after_it_resumes() {
    let (Some(home), classes) = (jdk(21), folder()) else { return };
    let javac = format!("{home}/bin/javac");
    classes.run(&[&javac, "-encoding", "utf8", "-Xlint:all", "-Werror", "Virtual.java"]).success();
    let class_path = classes.path("").display().to_string();
    let runs = jdks_from(21)
        .into_iter()
        .flat_map(|it| ["G1", "Parallel"].map(|collector| (it.clone(), collector)));
    for (home, collector) in runs {
        let java =
            [&format!("{home}/bin/java"), &*format!("-XX:+Use{collector}GC"), "-cp", &class_path];
        let run = record(Setup::Plain, &java, &["Virtual"]);
        let (tasks, threads, path) = (run.by_task(&[]), run.folder.profile(), run.path(&[]));
        for name in ["alone", "pooled"] {
            let root = format!("Virtual.{name}");
            let whole = |leaf| [&[&*root][..], &["Virtual.down"; 30], &[leaf]].concat();
            let [parked, burning] =
                ["park", "burn"].map(|it| run.truth_ms(&format!("{it}_{name}")));
            run.assert_through(&tasks, &whole("Virtual.park"), parked);
            run.assert_through(&tasks, &whole("Virtual.burn"), burning.clone());
            run.assert_through(&threads, &whole("Virtual.burn"), burning);
            assert_eq!(tasks.ms_under(&[&[&*root][..], &["Virtual.down"; 31]].concat()), 0.0);
        }
        // The main thread begins to wait for it only after a collection.
        let after_collection_ms = run.truth_ms("awaited_pooled");
        run.assert_through(
            &path,
            &["Virtual.main", "Virtual.pooled", "Virtual.park"],
            after_collection_ms,
        );
        assert!(run.report(&["--by", "task"]).contains("größe (Virtual.alone)"));
    }
}

#[test]
fn dump_shows_the_tasks_of_a_program_that_was_not_started_under_softstep() {
    for python in cpythons() {
        let folder = folder();
        let running = folder.start(&[&python, "stuck.py"]);
        let pid = format!("--pid={}", running.program_pid());
        let tasks = wait_until("the tasks", || {
            let dump: Value =
                serde_json::from_str(&folder.softstep(&["dump", &pid, "--json"]).success().stdout)
                    .unwrap();
            let tasks = dump["processes"][0]["tasks"].as_array().unwrap().clone();
            (tasks.len() == 302 && tasks.iter().all(|it| it["state"] == "suspended"))
                .then_some(tasks)
        });
        let orders = tasks.iter().find(|task| task["name"] == "orders").unwrap();
        let frames =
            Vec::from_iter(orders["frames"].as_array().unwrap().iter().map(|it| &it["function"]));
        assert_eq!(frames, ["sleep", "query", "handle", "main"], "{python}");
        assert_eq!(
            (&orders["awaited_by"], &orders["frames"][1]["line"]),
            (&"Task-1".into(), &12.into())
        );
        let text = folder.softstep(&["dump", &pid]).success().stdout;
        assert!(
            text.contains("300 tasks, Task-")
                && text.contains("Task orders: suspended; awaited by Task-1"),
            "{text}"
        );
    }
}
