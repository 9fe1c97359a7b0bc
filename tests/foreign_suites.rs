//! Other projects' tests end the same under softstep as without it. They run as an ordinary user.

use crate::support::*;

/// What `verdict` makes of the command, unprofiled and then recorded.
fn compare(command: &[&str], verdict: impl Fn(&Finished) -> Vec<String>) {
    let folder = Folder::new();
    let bare = ["env", "-i", "PATH=/usr/bin:/bin", "HOME=/nonexistent"];
    let plain = folder.run(&Folder::as_ordinary_user(&[&bare, command].concat()));
    let recorded = folder.start_recording(Setup::Ordinary, &["--quiet"], command).wait();
    assert!(!verdict(&plain).is_empty(), "{plain:?}");
    assert_eq!(
        (recorded.status, verdict(&recorded)),
        (plain.status, verdict(&plain)),
        "{command:?}\n{}",
        recorded.stderr
    );
}

#[test]
fn cpython() {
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
    compare(
        &[&["/usr/bin/python3.11", "-m", "test", "-v"][..], &modules, &filters].concat(),
        |run| {
            let starts = ["FAIL:", "ERROR:", "FAILED", "OK", "Ran "];
            let verdicts = run
                .stdout
                .lines()
                .filter(|line| starts.iter().any(|start| line.starts_with(start)));
            verdicts.map(|line| line.split(" in ").next().unwrap().to_owned()).collect()
        },
    );
}

#[test]
fn stress_ng() {
    need!(installed("stress-ng"));
    let all = "fork vfork pthread signal sigq sigsuspend exec spawn wait zombie session daemon clone context \
               longjmp sigabrt sigchld sigfd sigfpe sigio signest sigpending sigpipe sigrt sigsegv sigtrap";
    for stressor in all.split_whitespace().take(sized(8, usize::MAX)) {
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
        compare(&command, |run| {
            let words = run.stdout.split_whitespace().chain(run.stderr.split_whitespace());
            words
                .filter(|word| ["successful", "unsuccessful", "fail:", "error:"].contains(word))
                .map(str::to_owned)
                .collect()
        });
    }
}
