//! Contended locks: `report --by lock`, and async-profiler's events for them.

use serde_json::Value;

use crate::critical_path::{DENIED, Recorded};
use crate::support::java::*;
use crate::support::*;

/// The milliseconds of a lock's waiters or holders whose stack has a function.
fn ms_in(stacks: &Value, function: &str) -> f64 {
    let has_it = |row: &&Value| {
        row["frames"].as_array().is_some_and(|it| it.iter().any(|name| name == function))
    };
    stacks
        .as_array()
        .unwrap()
        .iter()
        .filter(has_it)
        .map(|row| row["total"].as_f64().unwrap() / 1e6)
        .sum()
}

#[test]
fn a_lock_that_is_held_for_microseconds_has_its_holder_and_its_lost_time() {
    for setup in [DENIED, Setup::Plain] {
        let run = Recorded::of(setup, &[program("wakers/contended")]);
        let (lock, report) =
            (&run.json(&["--by", "lock"])["locks"][0], run.report(&["--by", "lock"]));
        assert_eq!(lock["name"], "mutex ledger_lock");
        let lost_ms = ms_in(&lock["waiters"], "on_ledger");
        assert_between(&report, lost_ms, run.truth_ms("lost"), 15.0);
        // On a busy machine, a thread that has been handed the lock also waits for a CPU.
        let [inside_ms, outside_ms] = ["inside", "outside"].map(|it| ms_in(&lock["holders"], it));
        assert!(inside_ms > lost_ms / 3.0 && inside_ms > 3.0 * outside_ms, "{report}");
    }
}

/// Runs `Waits` with the drop-in, and gives the time that it says was lost to its monitor.
fn with_agent(folder: &Folder, home: &str, options: &str, step: &str) -> Option<f64> {
    let flag = format!("-agentpath:{}=start,{options}", library("async-profiler"));
    let run = folder.run(&java_class(home, &[&flag], "Waits", &[step])).success();
    assert_eq!(run.stderr, "");
    run.stdout.lines().find_map(|line| line.strip_prefix("lost ")?.split(' ').next()?.parse().ok())
}

fn collapsed_ms(folder: &Folder, file: &str) -> Profile {
    Profile::of_folded(folder, &String::from_utf8(folder.read(file)).unwrap()).with_period_ms(1e-6)
}

#[test]
fn async_profiler_s_lock_event_has_the_waiter_and_the_class() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let lost_ms =
        with_agent(&folder, DEBIAN, "event=lock,total,file=a.folded", "executor").unwrap();
    let profile = collapsed_ms(&folder, "a.folded");
    let ends = ["Waits.postInTurn", "Waits$Accounts_[i]"];
    let found_ms =
        profile.ms_where(|stack| stack.last_chunk().is_some_and(|it: &[_; 2]| *it == ends));
    assert_near(&profile.heaviest(|_| true), found_ms, lost_ms, 10.0);
    assert_near(&profile.heaviest(|_| true), profile.ms_where(|_| true), lost_ms, 10.0);
}

#[test]
fn a_jfr_file_has_locks_beside_cpu_time() {
    for home in jdks_from(17) {
        let folder = Folder::new();
        with_agent(&folder, &home, "event=cpu,lock=10ms,file=a.jfr", "kinds");
        let printed = jfr_print(&folder, &home, "a.jfr");
        for texts in [
            ["jdk.JavaMonitorEnter {", "monitorClass = Waits$Accounts", "Waits.on_monitor("],
            [
                "jdk.ThreadPark {",
                "parkedClass = java.util.concurrent.locks.ReentrantLock$",
                "Waits.on_lock(",
            ],
        ] {
            assert!(count_events(&printed, &texts) > 0.0, "{texts:?}\n{printed}");
        }
        // A thread that waits for work is neither running nor held up by a lock.
        assert_eq!(count_events(&printed, &["jdk.ThreadPark {", "Waits.on_queue("]), 0.0);
        assert!(count_events(&printed, &["jdk.ExecutionSample {", "Waits.on_queue("]) < 10.0);

        let lost_ms = with_agent(&folder, &home, "event=cpu,lock,file=b.jfr", "executor").unwrap();
        assert!(jfr_events(&folder, &home, "b.jfr", "Waits.post()") > 10.0);
        let report =
            folder.softstep(&["report", "b.jfr", "--measure", "delay", "--json"]).success();
        let total_ns =
            serde_json::from_str::<Value>(&report.stdout).unwrap()["total"].as_f64().unwrap();
        assert_near("lost", total_ns / 1e6, lost_ms, 10.0);
    }
}

#[test]
fn async_profiler_s_nativelock_event_has_the_waits_for_a_mutex() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let contenders = program_with("wakers/contended", "gcc -shared -fPIC -DFOR_JAVA");
    let flag =
        format!("-agentpath:{}=start,nativelock,total,file=a.folded", library("async-profiler"));
    let run =
        folder.run(&java_class(DEBIAN, &[&flag], "Waits", &["native", &contenders])).success();
    let lost_ms = run.stdout.split(' ').nth(1).unwrap().parse().unwrap();
    let profile = collapsed_ms(&folder, "a.folded");
    assert_near(
        &profile.heaviest(|_| true),
        profile.ms_under(&["worker", "on_ledger"]),
        lost_ms,
        15.0,
    );
    assert_eq!(profile.ms_under(&["inside"]), 0.0);
}
