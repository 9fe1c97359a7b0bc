//! `record --push`, and the rotation of its file.

use std::net::TcpListener;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::push::total_ns;
use crate::store::{PYTHON, Store, decode};
use crate::support::*;

/// A folder with `./burn MS`, which works that long in each of a parent and a child.
pub fn with_program() -> Scratch {
    let scratch = Scratch::new();
    let source = in_repository("crates/cli/tests/reading/programs/burn.c");
    scratch
        .run(
            Command::new("cc")
                .args("-O1 -g -Wl,--build-id=0xabad1dea -o burn".split(' '))
                .arg(source),
        )
        .text();
    scratch
}

/// Joins `p`, `p.1` and on into `all`.
pub fn merge_rotated_files(scratch: &Scratch) {
    let rotated = (1..).map(|n| format!("p.{n}")).take_while(|name| scratch.path(name).exists());
    let files = Vec::from_iter(rotated).join(" ");
    assert!(!files.is_empty());
    scratch.softstep(&format!("merge -o all p {files}")).text();
}

/// Waits until no process works in the folder. A standby that has taken over still rotates files.
fn await_processes_in(scratch: &Scratch) {
    let folder = scratch.path(".").canonicalize().unwrap();
    let works_here = |process: std::fs::DirEntry| {
        process.path().join("cwd").read_link().is_ok_and(|cwd| cwd == folder)
    };
    let deadline = Instant::now() + Duration::from_secs(60);
    while std::fs::read_dir("/proc").unwrap().flatten().any(works_here) {
        assert!(Instant::now() < deadline, "the standby has not finished");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn sampled_ns(scratch: &Scratch, arguments: &str) -> u64 {
    let run = scratch.softstep(&format!("info {arguments} --json"));
    assert_eq!(run.stderr, "", "{arguments}");
    serde_json::from_str::<Value>(&run.text()).unwrap()["sampled_ns"].as_u64().unwrap()
}

/// Checks to 10% that a time lies between what `burn` was asked for in all, and what it has printed.
#[track_caller]
fn assert_burnt(found_ns: u64, asked_ms: u64, printed: &str) {
    let used_ms: u64 = printed.lines().map(|line| line.parse::<u64>().unwrap()).sum();
    let is_near = (asked_ms * 900_000..used_ms * 1_100_000).contains(&found_ns);
    assert!(is_near, "{found_ns} ns, of {asked_ms} ms asked for and {used_ms} used");
}

#[track_caller]
fn assert_near_in_periods(found_ns: u64, expected_ns: u64, periods: usize) {
    assert!(
        found_ns.abs_diff(expected_ns) <= periods as u64 * 1_000_000,
        "{found_ns} {expected_ns}"
    );
}

/// OTLP counts whole periods, so each request's total is rounded.
#[track_caller]
fn assert_sent(requests: &[Value], sampled_ns: u64) {
    assert_near_in_periods(
        requests.iter().map(total_ns).sum(),
        sampled_ns,
        requests.len().div_ceil(2),
    );
}

#[test]
fn every_sample_reaches_a_store_that_was_down_and_is_in_one_rotated_file() {
    if lacks(&[PYTHON, "cc"]) {
        return;
    }
    let (scratch, store) = (with_program(), Store::new(&[("503 Down", b""), ("", b"")]));
    let flags = "--protocol otlp --every 200ms --rotate-size 0 --keep 1000";
    let run =
        scratch.softstep(&format!("record -q -o p --push {} {flags} -- ./burn 600", store.url));
    assert_eq!(run.stderr.lines().count(), 1, "one warning for one outage: {run:?}");
    let printed = run.text();

    let requests = decode(&scratch, "otlp", &store.received()[2..]);
    assert!(requests.len() >= 2);
    let ns = |request: &Value, key: &str| request[key].as_u64().unwrap();
    for pair in requests.windows(2) {
        assert!(ns(&pair[0], "time_ns") + ns(&pair[0], "duration_ns") <= ns(&pair[1], "time_ns"));
    }
    let samples = requests.iter().flat_map(|request| request["samples"].as_array().unwrap());
    let named = samples.filter(|sample| sample["stack"].as_str().unwrap().contains("main;burn"));
    // A stack that rounds to nothing is not sent.
    let roundings = named.clone().count() + requests.len();
    let named_ns: u64 = named.map(|sample| ns(sample, "ns")).sum();
    assert_burnt(named_ns, 1200, &printed);

    merge_rotated_files(&scratch);
    assert_sent(&requests, sampled_ns(&scratch, "all"));
    assert_near_in_periods(named_ns, sampled_ns(&scratch, "all --function burn"), roundings);
}

#[test]
fn a_request_that_is_always_refused_holds_up_no_other_and_its_loss_is_reported() {
    if lacks(&[PYTHON, "cc"]) {
        return;
    }
    let store = Store::refusing_its_first(("429 Too Many Requests", b"series limit"));
    let (scratch, flags) = (with_program(), "--protocol otlp --every 200ms");
    let run =
        scratch.softstep(&format!("record -q -o p --push {} {flags} -- ./burn 600", store.url));
    let [_, loss] = Vec::from_iter(run.stderr.lines())[..] else { panic!("{run:?}") };
    assert!(loss.contains("1 request did not reach the store") && loss.contains("series limit"));

    let mut requests = store.received();
    let refused = requests.remove(0);
    requests.retain(|request| request.body != refused.body);
    assert!(!requests.is_empty());
    requests.push(refused);
    assert_sent(&decode(&scratch, "otlp", &requests), sampled_ns(&scratch, "p"));
}

#[test]
fn a_silent_store_does_not_hold_up_the_program_and_the_file_has_everything() {
    if lacks(&["cc"]) {
        return;
    }
    let scratch = with_program();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    let run = scratch.softstep(&format!("record -q -o p --push {url} --every 100ms -- ./burn 300"));
    assert!(run.code == Some(0) && run.stderr.contains("did not reach the store"), "{run:?}");
    assert_burnt(sampled_ns(&scratch, "p"), 600, &run.stdout);
}

#[test]
fn a_rotated_file_is_recovered_after_its_recorder_is_killed() {
    if lacks(&["cc"]) {
        return;
    }
    let scratch = with_program();
    // The shell's parent is the recorder. Once that is stopped, samples are only in the spool.
    let script = "./burn 100; until \"$0\" info - <p 2>&1 | grep -q 'was [r]otated'; do sleep 0.1; done; \
                  kill -STOP $PPID; ./burn 100; kill -KILL $PPID";
    let mut record = Command::new(SOFTSTEP);
    record
        .args("record -q -o p --every 1s --rotate-size 0 -- sh -c".split(' '))
        .args([script, SOFTSTEP]);
    let run = scratch.run(&mut record);
    assert_eq!(run.code, None);
    await_processes_in(&scratch);
    merge_rotated_files(&scratch);
    let info = scratch.softstep("info all --function burn --json").text();
    let burnt_ns = serde_json::from_str::<Value>(&info).unwrap()["sampled_ns"].as_u64().unwrap();
    assert_burnt(burnt_ns, 400, &run.stdout);
    assert!(!scratch.softstep("report all --tree -n 0").text().contains("[damaged]"));
}

#[test]
fn a_sleep_that_spans_rotations_keeps_its_stack_and_its_time() {
    let scratch = Scratch::new();
    let flags = "--mode wall --every 100ms --rotate-size 0 --keep 1000";
    scratch.softstep(&format!("record -q -o p {flags} -- sleep 1.5")).text();
    merge_rotated_files(&scratch);
    let asleep_ns = sampled_ns(&scratch, "all --function *nanosleep*");
    assert!(asleep_ns > 1_200_000_000, "{asleep_ns}");
}

#[test]
fn only_so_many_files_are_kept_and_another_recording_is_never_rotated_away() {
    let scratch = Scratch::new();
    let rotating = "record -q --every 100ms --rotate-size 0 --keep 1";
    scratch.softstep(&format!("{rotating} -o p -- sleep 1")).text();
    assert_eq!(["p.1", "p.2"].map(|name| scratch.path(name).exists()), [true, false]);

    let run = scratch.softstep(&format!("{rotating} -o shop --append -- sleep 1"));
    assert!(run.code == Some(0) && !scratch.path("shop.1").exists(), "{run:?}");
    let report = scratch.softstep("export shop -f folded --function compile");
    assert!(report.stderr.contains("could not be rotated"), "{report:?}");
    assert_eq!(report.text(), "main;compile 100\n");
}

#[test]
fn bad_settings_are_found_before_the_command_starts() {
    let scratch = Scratch::new();
    for flags in ["--push nowhere", "--service shop", "--keep 3", "--every 1ms"] {
        assert_eq!(scratch.softstep(&format!("record {flags} -- touch ran")).code, Some(125));
    }
    assert!(!scratch.path("ran").exists());
}
