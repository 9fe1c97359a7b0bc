//! A profile by task, in each reading command.

use serde_json::{Value, json};
use softstep_profile::file::event::{Ending, Mode, ObjectKind, State};

use crate::script::{self, HOSTILE_NAMES, Script};
use crate::support::*;

const LOOP: &str = "<module>|app.py|30;run_forever|lib/asyncio/base_events.py|9";
const MAIN: &str = "main|app.py|20";
const SLEEP: &str = "sleep|lib/asyncio/tasks.py|5";

/// A second of a program whose first task gathers two that `fetch` and one that must `render`.
pub fn gathering(last_name: &str) -> Vec<u8> {
    let mut script = Script::new("python3 app.py", Mode::Wall);
    script.process(1, 0, "python3 app.py", (0, 1000), Ending::Exited(0));
    script.run(1, (0, 100), "<module>|app.py|1", &[]);
    script.task(1, 1, "Task-1", 0);
    script.in_task((1, 1), (100, 1000), State::AwaitsTask, ["none", MAIN]);
    let (fetch, suspended) = (format!("{MAIN};^;fetch|app.py|7;{SLEEP}"), State::Blocked(None));
    for (task, end_ms) in [(2, 300), (3, 400)] {
        script.task(task, 1, &format!("Task-{task}"), 1);
        script.in_task((1, task), (100, end_ms), suspended, ["none", &fetch]);
    }
    script.wait_for(1, (100, 400), &format!("{LOOP};epoll_wait"), (ObjectKind::Timer, ""), 0);

    let render = format!("{MAIN};^;render|app.py|12");
    let on_thread = format!("{LOOP};render|app.py|12;layout|app.py|16");
    script.task(4, 1, last_name, 1);
    script.in_task((1, 4), (100, 400), suspended, ["none", &format!("{render};{SLEEP}")]);
    script.in_task(
        (1, 4),
        (400, 900),
        State::Running,
        [&on_thread, &format!("{render};layout|app.py|16")],
    );
    script.in_task((1, 3), (400, 900), State::Queued, [&on_thread, &fetch]);
    script.in_task(
        (1, 3),
        (900, 1000),
        State::Running,
        [&format!("{LOOP};fetch|app.py|8"), &format!("{MAIN};^;fetch|app.py|8")],
    );
    script.finish()
}

fn run(command: &str) -> Run {
    let scratch = Scratch::new();
    scratch.write("out.softstep", gathering("page"));
    scratch.softstep(command)
}

fn folded(options: &str) -> Vec<String> {
    let mut rows = run(format!("export -f folded {options}").trim_end()).rows();
    rows.sort();
    rows
}

#[test]
fn by_thread_the_total_is_the_clock_s_and_a_note_points_to_the_tasks() {
    assert_eq!(
        folded(""),
        [
            "<module> 100",
            "<module>;run_forever;epoll_wait 300",
            "<module>;run_forever;fetch 100",
            "<module>;run_forever;render;layout 500"
        ]
    );
    assert!(run("report").text().contains("--tasks shows what each of them awaited"));
}

#[test]
fn by_task_each_is_under_its_awaiter_and_a_ready_one_names_its_blocker() {
    assert_eq!(
        folded("--tasks --function main"),
        [
            "main;fetch 100",
            "main;fetch;[ready, behind layout < render] 500",
            "main;fetch;sleep 500",
            "main;render;layout 500",
            "main;render;sleep 300",
        ]
    );
    assert_eq!(
        folded("--tasks --state queued"),
        ["main;fetch;[ready, behind layout < render] 500"]
    );
    assert_has_rows(
        &run("report --tasks").rows(),
        &[
            "Total: 2300.0 ms of wall time, summed over tasks and threads",
            "Task fetch ×2 of python3 (pid 1): 1100.0 ms",
            "500.0 ms 45.5% ready, and waiting for its thread",
            "note: tasks wait side by side, so their time adds up to more than the clock's",
        ],
    );
}

#[test]
fn like_tasks_are_taken_together_and_a_name_keeps_one_apart() {
    assert_has_rows(
        &run("report --by task").rows(),
        &[
            "1100.0 ms 47.8% 2 550.0 ms fetch, in python3",
            "800.0 ms 34.8% 1 800.0 ms page (render), in python3",
            "400.0 ms 17.4% [no task]",
        ],
    );
    let report: Value = serde_json::from_str(&run("report --by task --json").text()).unwrap();
    let page = json!({"name": "page", "function": "render", "program": "python3", "count": 1, "total": 800_000_000});
    assert_eq!((&report["tasks"][1], &report["without_task"]), (&page, &json!(400_000_000)));
}

#[test]
fn the_critical_path_goes_through_the_task_that_ended_last() {
    assert_eq!(
        folded("--critical-path"),
        [
            "<module> 100",
            "main;fetch 100",
            "main;fetch;[ready, behind layout < render] 500",
            "main;fetch;sleep 300",
        ]
    );
    assert_has_rows(
        &run("report --critical-path").rows(),
        &["900.0 ms 90.0% waits for a task in main: task fetch"],
    );
}

#[test]
fn a_timeline_has_a_track_for_each_of_the_tasks_that_overlap() {
    let export: Value = serde_json::from_str(&run("export -f speedscope --tasks").text()).unwrap();
    let names =
        export["profiles"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    assert_eq!(names.filter(|name| name.contains("fetch")).count(), 2);
}

#[test]
fn a_task_s_name_stays_text_and_a_profile_without_tasks_says_so() {
    let scratch = Scratch::new();
    for name in HOSTILE_NAMES {
        scratch.write("out.softstep", gathering(name));
        for command in ["report --tasks", "report --by task"] {
            assert!(!scratch.softstep(command).text().contains(['\x1b', '\u{202e}']));
        }
        assert!(!scratch.softstep("export -f html --tasks").text().contains("<img src=x"));
    }
    scratch.write("out.softstep", script::shop());
    let run = scratch.softstep("report --tasks");
    assert!(run.stderr.contains("no sample in this profile has a task"), "{}", run.stderr);
}
