//! Other projects' tests end the same under softstep as without it, and are sampled meanwhile. They run
//! as an ordinary user.

use crate::support::*;

/// Checks that `verdict` makes the same of the command unprofiled and recorded, and gives the profile.
fn compare(
    flags: &[&str],
    command: &[&str],
    verdict: impl Fn(&Finished) -> Vec<String>,
) -> Profile {
    let folder = Folder::new();
    let bare = ["env", "-i", "PATH=/usr/bin:/bin", "HOME=/nonexistent"];
    let plain = folder.run(&Folder::as_ordinary_user(&[&bare, command].concat()));
    let recorded =
        folder.start_recording(Setup::Ordinary, &[&["--quiet"], flags].concat(), command).wait();
    assert!(!verdict(&plain).is_empty(), "{plain:?}");
    assert_eq!(
        (recorded.status, verdict(&recorded)),
        (plain.status, verdict(&plain)),
        "{command:?}\n{}",
        recorded.stderr
    );
    if flags.contains(&"--memory") {
        let allocated = folder.measure("allocated");
        assert!(allocated.ms_where(|_| true) > 0.0, "{command:?} has no allocations");
    }
    folder.profile()
}

/// The sampled time, and the CPU time apart from `exec`, loading and exit, where no clock runs.
fn sampled_and_used_ms(profile: &Profile) -> (f64, f64) {
    (profile.figure_ms("sampled_ns"), profile.figure_ms("cpu_ns") - profile.gap("start-and-exit").0)
}

fn memory_flag(has_memory: bool) -> &'static [&'static str] {
    if has_memory { &["--memory"] } else { &[] }
}

fn unittest_verdict(run: &Finished) -> Vec<String> {
    let starts = ["FAIL:", "ERROR:", "FAILED", "OK", "Ran "];
    let verdicts =
        run.stdout.lines().filter(|line| starts.iter().any(|start| line.starts_with(start)));
    verdicts.map(|line| line.split(" in ").next().unwrap().to_owned()).collect()
}

#[test]
fn cpython_s_asyncio() {
    need!(installed("/usr/lib/python3.11/test/test_asyncio/test_tasks.py"));
    let quick =
        ["tasks", "futures", "locks", "threads"].map(|it| format!("test_asyncio.test_{it}"));
    let quick = quick.each_ref().map(String::as_str);
    let modules = sized(&quick[..], &["test_asyncio"]);
    let command = [&["/usr/bin/python3.11", "-m", "test", "-v"][..], modules].concat();
    compare(&["--mode", "wall"], &command, unittest_verdict);
}

#[test]
fn cpython() {
    if full_size() {
        check_cpython(false);
    }
    check_cpython(true);
}

fn check_cpython(has_memory: bool) {
    need!(installed("/usr/lib/python3.11/test/test_os.py"));
    let modules = ["test_signal", "test_subprocess", "test_os", "test_threading", "test_posix"];
    let quick = [
        "PosixTests",
        "ExecTests",
        "SpawnTests",
        "TestPosixSpawn",
        "ThreadJoinOnShutdown",
        "test_pthread_sigmask",
    ];
    let filters = if full_size() { Vec::new() } else { quick.map(|name| ["-m", name]).concat() };
    let profile = compare(
        memory_flag(has_memory),
        &[&["/usr/bin/python3.11", "-m", "test", "-v"][..], &modules, &filters].concat(),
        unittest_verdict,
    );
    let (sampled, used) = sampled_and_used_ms(&profile);
    assert!(sampled >= 0.75 * used, "only {sampled:.0} of {used:.0} ms were sampled");
    assert!(profile.processes().len() > 10, "its children were not followed");
}

#[test]
fn stress_ng() {
    need!(installed("stress-ng"));
    let all = "fork vfork pthread signal sigq sigsuspend exec spawn wait zombie session daemon clone context \
               longjmp sigabrt sigchld sigfd sigfpe sigio signest sigpending sigpipe sigrt sigsegv sigtrap";
    let (mut all_sampled, mut all_used) = (0.0, 0.0);
    let runs = all.split_whitespace().take(sized(8, usize::MAX)).enumerate();
    let runs =
        runs.flat_map(|(index, name)| [false, true].map(|has_memory| (index, name, has_memory)));
    for (_, stressor, has_memory) in
        runs.filter(|&(index, _, has_memory)| full_size() || has_memory == index.is_multiple_of(2))
    {
        let [workers, limit] = ["", "-ops"].map(|suffix| format!("--{stressor}{suffix}"));
        let command = [
            "stress-ng",
            "--verify",
            &workers,
            "1",
            &limit,
            sized("200", "20000"),
            "--timeout",
            "5",
        ];
        let profile = compare(memory_flag(has_memory), &command, |run| {
            let words = run.stdout.split_whitespace().chain(run.stderr.split_whitespace());
            words
                .filter(|word| ["successful", "unsuccessful", "fail:", "error:"].contains(word))
                .map(str::to_owned)
                .collect()
        });
        // Some stressors do little but start threads or take signals, and some last only a few ticks.
        let (sampled, used) = sampled_and_used_ms(&profile);
        assert!(profile.processes().len() > 1, "{stressor}: its worker was not followed");
        assert!(sampled >= 0.1 * (used - 30.0), "{stressor}: {sampled:.0} of {used:.0} ms");
        (all_sampled, all_used) = (all_sampled + sampled, all_used + used);
    }
    assert!(
        all_sampled >= 0.5 * all_used,
        "only {all_sampled:.0} of {all_used:.0} ms were sampled"
    );
}
