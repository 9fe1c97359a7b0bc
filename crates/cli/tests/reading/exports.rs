//! The exports that JavaScript reads are tested in `viewer/tests`.

use std::process::Command;

use softstep_profile::file::event::{Ending, Mode};
use softstep_profile::printable::printable;

use crate::continuous::with_program;
use crate::imports::assert_agrees_with_go;
use crate::script::{HOSTILE_NAMES, Script};
use crate::support::*;

#[test]
fn go_s_pprof_finds_the_report_s_totals_and_the_labels_and_lines() {
    if lacks(&["go"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.softstep("export shop -f pprof -o shop.pb.gz").text();
    assert_agrees_with_go(&scratch, "shop", "shop.pb.gz");
    let flags = "tool pprof -top -lines -tagfocus=route=/cart shop.pb.gz".split(' ');
    let rows = scratch.run(Command::new("go").args(flags)).rows();
    assert_has_rows(&rows, &["300ms 15.79% 15.79% 300ms 15.79% deflate zlib/deflate.c:90"]);
}

#[test]
fn go_s_pprof_finds_a_real_recording_s_inlining_and_build_id() {
    if lacks(&["go", "cc"]) {
        return;
    }
    let scratch = with_program();
    scratch.softstep("record -q -- ./burn 100").text();
    scratch.softstep("export -f pprof -o out.pb.gz").text();
    assert_agrees_with_go(&scratch, "out.softstep", "out.pb.gz");
    let pprof = |flag| scratch.run(Command::new("go").args(["tool", "pprof", flag, "out.pb.gz"]));
    assert!(pprof("-top").text().contains("spin (inline)"));
    assert_has_rows(&pprof("-top").rows(), &["File: burn"]);
    assert!(pprof("-raw").text().contains("/burn abad1dea"));
}

#[test]
fn go_s_pprof_names_the_executable_of_the_heaviest_program() {
    if lacks(&["go"]) {
        return;
    }
    let mut script = Script::new("sh job.sh", Mode::Cpu);
    for (pid, command, ms, stack) in [
        (1, "sh job.sh", 10, "[vdso];/lib/libc.so.6;/bin/dash"),
        (2, "python3 job.py", 30, "/bin/python3.11;/lib/libc.so.6;run|job.py|1;[vdso]"),
        (3, "python3 job.py", 30, "/lib/libc.so.6;/bin/python3.11"),
        (4, "/opt/bin/java Job", 50, "/lib/libc.so.6;/opt/lib/libjvm.so"),
        (5, "server", 20, "/srv/plugin;/lib/libc.so.6"),
        (6, "server", 5, "/srv/server"),
    ] {
        script.process(pid, 0, command, (0, 100), Ending::Exited(0));
        script.run(pid, (0, ms), stack, &[]);
    }
    let scratch = Scratch::new();
    scratch.write("job", script.finish());
    for (filter, file) in [
        ("--frames all", "python3.11"),
        ("--process sh", "dash"),
        ("--process java", "java"),
        ("--process server", "server"),
        ("--frames runtime", "python3"),
    ] {
        scratch.softstep(&format!("export job -o job.pb.gz {filter}")).text();
        let top = scratch.run(Command::new("go").args(["tool", "pprof", "-top", "job.pb.gz"]));
        assert_eq!(top.rows()[0], format!("File: {file}"), "{filter}");
    }
}

#[test]
fn pprof_brings_back_processes_threads_states_labels_and_hostile_names() {
    let scratch = Scratch::new();
    for file in ["shop", "hostile"] {
        scratch.softstep(&format!("export {file} -f pprof -o copy")).text();
        for flags in
            ["--by line", "--by thread", "--by label:key", "--tree --state blocked:poll,running"]
        {
            let [original, copy] = [file, "copy"].map(|name| {
                let mut rows = scratch.softstep(&format!("report {name} {flags}")).rows();
                rows.retain(|row| row.contains('%'));
                rows.sort();
                rows
            });
            assert_eq!(original, copy, "{file} {flags}");
        }
    }
}

#[test]
fn each_hostile_name_is_one_folded_frame() {
    let scratch = Scratch::new();
    let folded = scratch.softstep("export hostile -f folded").text();
    assert_eq!(folded.lines().count(), HOSTILE_NAMES.len());
    assert!(folded.lines().all(|line| line.ends_with(" 10") && !line.contains(';')), "{folded}");
    assert!(folded.contains(&*printable(HOSTILE_NAMES[0])));
    scratch.write("again", &folded);
    assert_eq!(scratch.softstep("export again -f folded").text(), folded);
}

#[test]
fn the_flame_graph_draws_each_call_once_with_its_time() {
    let scratch = Scratch::new();
    scratch.write("in", "f 1\nf2 2\nf;g 3\nf;step 7 4\n");
    let svg = scratch.softstep("export in -f svg").text();
    let titles = svg.split("<title>").skip(1).map(|rest| rest.split_once('<').unwrap().0);
    let mut titles = Vec::from_iter(titles);
    titles.sort();
    let wanted = [
        "all (10,000 µs, 100%)",
        "f (8,000 µs, 80.00%)",
        "f2 (2,000 µs, 20.00%)",
        "g (3,000 µs, 30.00%)",
        "step\u{a0}7 (4,000 µs, 40.00%)",
    ];
    assert_eq!(titles, wanted);
}

#[test]
fn a_failed_export_leaves_the_old_file() {
    let scratch = Scratch::new();
    scratch.softstep("export shop -o old.svg").text();
    let old = scratch.read("old.svg");
    scratch.softstep("export shop -f svg -o old.svg --function absent").fails_with("no samples");
    assert_eq!(scratch.read("old.svg"), old);
}
