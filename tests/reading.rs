//! A recorded file, as the reading commands and other tools see it.

use crate::support::*;

#[test]
fn go_s_pprof_reads_the_export_and_agrees_with_the_report() {
    need!(installed("go"));
    let folder = Folder::new();
    let profile =
        folder.profile_of(Setup::Plain, &[&program("work"), "alpha:300", "fork", "beta:200"]);
    folder.softstep(&["export", "out.softstep", "--format", "pprof", "-o", "out.pb.gz"]).success();
    let top =
        folder.run(&["go", "tool", "pprof", "-top", "-unit=ns", "out.pb.gz"]).success().stdout;
    let ms = |word: &str| word.trim_end_matches("ns").parse::<f64>().unwrap() / 1e6;
    let total = top.split_once(" total").unwrap().0.rsplit(' ').next().unwrap();
    assert_near("the total", ms(total), profile.figure_ms("sampled_ns"), 0.001);

    let report = folder.softstep(&["report"]).success().stdout;
    let row = |table: &str, function: &str| -> Vec<String> {
        let mut rows = table
            .lines()
            .map(|line| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>());
        rows.find(|words| words.iter().any(|word| word == function))
            .unwrap_or_else(|| panic!("{table}"))
    };
    let last_percentage = |words: Vec<String>| {
        words.iter().rev().find_map(|word| word.strip_suffix('%')?.parse::<f64>().ok()).unwrap()
    };
    for function in ["alpha", "beta"] {
        assert_near(function, ms(&row(&top, function)[3]), profile.ms_under(&[function]), 2.0);
        assert_near(
            function,
            last_percentage(row(&top, function)),
            last_percentage(row(&report, function)),
            0.3,
        );
    }
}

#[test]
fn filters_choose_a_process_or_a_named_thread() {
    let folder = Folder::new();
    let run = folder
        .record(&[], &[&program("work"), "alpha:100", "thread:100", "fork", "pid", "beta:100"])
        .success();
    let child = run.stdout.trim().strip_prefix("pid ").unwrap();
    for (flag, value, function) in
        [("--process", child, "beta"), ("--thread", "helper", "in_named_thread")]
    {
        let folded = folder
            .softstep(&["export", "out.softstep", "--format", "folded", flag, value])
            .success()
            .stdout;
        let shown: Vec<_> = ["alpha", "beta", "in_named_thread"]
            .into_iter()
            .filter(|name| folded.contains(name))
            .collect();
        assert_eq!(shown, [function]);
    }
}

#[test]
fn damage_gives_a_warning_or_an_error_and_never_a_silent_difference() {
    let folder = Folder::new();
    folder.record(&[], &[&program("work"), "alpha:20"]).success();
    let whole = folder.read("out.softstep");
    let read = |bytes: &[u8]| {
        folder.write("damaged", bytes);
        folder.run(&[
            "prlimit",
            "--as=2000000000",
            SOFTSTEP,
            "export",
            "damaged",
            "--format",
            "folded",
        ])
    };
    assert_eq!(read(&whole).success().stderr, "");
    for at in (0..whole.len()).step_by(sized(11, 1)) {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 8);
        for run in [read(&changed), read(&whole[..at])] {
            let told = run.status.success() && run.warned()
                || run.status.code() == Some(1) && !run.stderr.is_empty();
            assert!(told, "byte {at}: {run:?}");
        }
    }
}

#[test]
fn a_hundred_thousand_distinct_stacks_take_under_150_mb_to_record_and_to_report() {
    need!(installed("python3"));
    need!(perf_events());
    const PEAK_KIB: &str = "import resource, subprocess, sys\n\
                            subprocess.run(sys.argv[1:], check=True)\n\
                            print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
    let (folder, program) = (Folder::new(), program("distinct_stacks"));
    let mut output = String::new();
    for command in [
        &["record", "--rate", "10000", "--", &program, "12"][..],
        &["report"],
        &["export", "-f", "folded"],
    ] {
        output = folder
            .run(&[&["python3", "-c", PEAK_KIB, SOFTSTEP], command].concat())
            .success()
            .stdout;
        let peak_mb = output.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6;
        assert!(peak_mb < 150.0, "{command:?} took {peak_mb:.0} MB");
    }
    let stacks = output.lines().filter(|line| line.matches(';').count() >= 30).count();
    assert!(stacks >= 100_000, "there are only {stacks} deep stacks");
}
