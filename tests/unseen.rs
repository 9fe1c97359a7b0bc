//! Code that gets past the agent's wrappers is neither harmed nor lost.

use std::os::unix::process::ExitStatusExt;

use crate::support::*;

const DENIED: Setup = Setup::OrdinaryRefused(1);

fn plugin() -> String {
    program_with("unseen", "gcc -shared -fPIC -DPLUGIN")
}

#[test]
fn threads_that_are_made_past_the_wrappers_are_sampled() {
    let (unseen, plugin) = (program("unseen"), plugin());
    for way in ["deepbind", "dlmopen", "handle"] {
        for setup in [Setup::Plain, DENIED] {
            let profile = Folder::new().profile_of(setup, &[&unseen, way, "400", &plugin]);
            profile.assert_ms(&["hidden_work"], 400.0);
            profile.assert_covers_cpu_time();
        }
    }
}

#[test]
fn a_thread_that_runs_before_the_agent_s_watcher_does_loses_no_time() {
    let slow_start = program_with("unseen", "gcc -shared -fPIC -DSLOW_START");
    let unseen = program_with("unseen", &format!("gcc -Wl,--no-as-needed {slow_start}"));
    for setup in [Setup::Plain, DENIED] {
        let profile = Folder::new().profile_of(setup, &[&unseen, "dlmopen", "600", &plugin()]);
        profile.assert_ms(&["hidden_work"], 600.0);
    }
}

#[test]
fn a_thread_that_ticks_do_not_reach_is_sampled_from_outside_and_counts_once() {
    need!(perf_events());
    for way in ["timer", "masked", "masked-midway", "masked-thread"] {
        let profile = Folder::new().profile_of(Setup::Ordinary, &[&program("unseen"), way, "2000"]);
        let (sampled, used) = (profile.figure_ms("sampled_ns"), profile.figure_ms("cpu_ns"));
        let hidden = profile.ms_under(&["hidden_work"]);
        assert!(
            hidden > 1500.0 && sampled < used * 1.05,
            "{way}: {hidden}, {sampled} of {used} ms"
        );
    }
}

#[test]
fn the_waits_of_a_thread_that_libc_made_are_measured() {
    let folder = Folder::new();
    folder.record(&["--mode", "wall"], &[&program("unseen"), "sleeper", "1500"]).success();
    let slept = folder.profile().ms_under(&["nap"]);
    assert!(slept > 750.0, "{slept} ms");
}

#[test]
fn a_child_of_pidfd_spawn_is_followed_or_listed() {
    let library = format!("gcc -Wl,--no-as-needed {}", plugin());
    let (unseen, folder) = (program_with("unseen", &library), Folder::new());
    let profile = folder.profile_of(DENIED, &[&unseen, "pidfd", &program("work"), "alpha:400"]);
    profile.assert_ms(&["main", "alpha"], 400.0);
    assert_eq!(profile.processes().len(), 2);
    let profile =
        folder.profile_of(DENIED, &[&unseen, "pidfd", &program_with("work", "gcc -static")]);
    assert_eq!(profile.unfollowed(), ["static"]);
}

#[test]
fn the_first_process_of_a_namespace_without_proc_is_not_taken_for_init() {
    need!(mount_namespaces());
    let profile =
        Folder::new().profile_of(Setup::Ordinary, &[&program("unseen"), "namespaces", "150"]);
    profile.assert_ms(&["hidden_work"], 900.0);
    profile.assert_covers_cpu_time();
    let children = profile.processes().iter().filter(|process| process["pid"] == 1);
    let namespaces =
        std::collections::HashSet::<_>::from_iter(children.map(|it| it["namespace"].as_u64()));
    for child in profile.processes().iter().filter(|process| process["pid"] == 1) {
        let [status, cpu_ns] = ["exit_code", "cpu_ns"].map(|key| child[key].as_f64().unwrap());
        profile.overrun.assert_ms(
            "the kernel's figure",
            cpu_ns / 1e6,
            150.0 * (status + 1.0),
            10.0,
        );
        assert_near("its samples", child["sampled_ns"].as_f64().unwrap(), cpu_ns, 15.0);
    }
    assert!(namespaces.len() == 3 && !namespaces.contains(&None), "{namespaces:?}");
}

#[test]
fn a_go_program_survives_its_own_deny_list_and_is_sampled() {
    need!(installed("go"), perf_events());
    let folder = Folder::new();
    let source = format!("{SOURCES}/programs/sandboxed.go");
    folder.run(&["go", "build", "-o", "service", &source]).success();
    for setup in [Setup::Plain, Setup::Ordinary, DENIED] {
        let output = format!("{setup:?}");
        for _ in 0..sized(2, 100) {
            let run = folder.start_recording(setup, &["-o", &output], &["./service"]).wait();
            assert_eq!(run.success().stdout, "ok\n");
        }
        let profile = Profile::read(&folder, &output);
        assert!(
            profile.ms_under(&["main.work"]) > 0.8 * profile.figure_ms("cpu_ns"),
            "{}",
            profile.info
        );
    }
}

#[test]
fn a_death_by_sigsys_is_told_with_a_remedy_that_works() {
    need!(perf_events());
    let (folder, unseen) = (Folder::new(), program("unseen"));
    let command = ["prlimit", "--core=0", &unseen, "allow-list", "400"];
    let run = folder.record(&[], &command);
    assert_eq!(run.status.signal(), Some(31));
    let warning =
        run.stderr.lines().find(|line| line.starts_with("warning: unseen died of SIGSYS"));
    assert!(warning.is_some_and(|line| line.contains("--engine outside")), "{}", run.stderr);
    folder.record(&["--engine", "outside"], &command).success();
    folder.profile().assert_ms(&["hidden_work"], 400.0);

    let run = folder.record(&[], &["sh", "-c", &format!("{}; true", command.join(" "))]).success();
    assert!(run.stderr.contains("unseen died of SIGSYS"), "{}", run.stderr);
}
