//! Functions that share a name stay apart, and each says which it is.

use serde_json::Value;
use softstep_profile::file::event::{Ending, Mode};

use crate::script::Script;
use crate::support::*;

/// One process, in which each stack runs for so many milliseconds.
fn recording(stacks: &[(&str, u64)]) -> Vec<u8> {
    let mut script = Script::new(&format!("app {}", stacks[0].1), Mode::Cpu);
    script.process(1, 0, "app", (0, 1000), Ending::Exited(0));
    stacks.iter().fold(0, |start, &(stack, ms)| {
        script.run(1, (start, start + ms), stack, &[]);
        start + ms
    });
    script.finish()
}

const STACKS: [(&str, u64); 6] = [
    ("main;run|/app/a.py|1", 10),
    ("main;run|/app/b.py|1", 30),
    ("main;parse;step|/src/json/util.c|5", 20),
    ("main;print;step|/src/text/util.c|5", 40),
    ("main;add|/src/sum.cc|7|_Z3addi", 15),
    ("main;add|/src/sum.cc|7|_Z3addd", 25),
];
const NAMES: [&str; 6] = [
    "run (a.py)",
    "run (b.py)",
    "step (json/util.c)",
    "step (text/util.c)",
    "add(int)",
    "add(double)",
];

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in", recording(&STACKS));
    scratch
}

#[test]
fn each_has_its_own_row_in_every_report() {
    let scratch = scratch();
    for command in ["report in", "report in --tree", "report in --callers *", "diff in less"] {
        scratch.write("less", recording(&STACKS.map(|(stack, _)| (stack, 1))));
        let rows = scratch.softstep(command).rows();
        for (name, (_, ms)) in NAMES.iter().zip(STACKS) {
            let is_it =
                |row: &String| row.starts_with(&format!("{ms}.0 ms ")) && row.ends_with(name);
            assert!(rows.iter().any(is_it), "{command}: no {name} in {rows:#?}");
        }
    }
    let lines = scratch.softstep("report in --by line").text();
    for line in
        ["  run /app/a.py:1\n", "  add(int) /src/sum.cc:7\n", "  add(double) /src/sum.cc:7\n"]
    {
        assert!(lines.contains(line), "{lines}");
    }
}

#[test]
fn a_filter_takes_the_plain_name_for_all_and_the_longer_one_for_one() {
    let scratch = scratch();
    for (glob, ms) in [("run", 40), ("run?(b.py)", 30), ("add(int)", 15)] {
        let rows = scratch.softstep(&format!("report in --function {glob}")).rows();
        assert_eq!(rows[0], format!("Total: {ms}.0 ms of CPU time"));
    }
    let alone = scratch.softstep("report in --function add(int)").rows();
    assert_has_rows(&alone, &["15.0 ms 100.0% 15.0 ms 100.0% add"]);
    let callers = scratch.softstep("report in --callers step?(json/*").rows();
    assert_eq!(callers.last().unwrap(), "20.0 ms 14.3% 20.0 ms 14.3% parse");
}

#[test]
fn every_export_keeps_them_apart() {
    let scratch = scratch();
    for format in ["svg", "html", "speedscope", "firefox"] {
        let text = scratch.softstep(&format!("export in -f {format}")).text();
        assert!(NAMES.iter().all(|name| text.contains(name)), "{format}");
    }
    let speedscope = scratch.softstep("export in -f speedscope").text();
    let frames = &serde_json::from_str::<Value>(&speedscope).unwrap()["shared"]["frames"];
    assert_eq!(frames.as_array().unwrap().len(), NAMES.len() + 3);
    let table = |file: &str| scratch.softstep(&format!("report {file}")).rows();
    for copy in ["a.pb.gz", "a.jfr", "a.speedscope.json"] {
        scratch.softstep(&format!("export in -o {copy}")).text();
        assert_eq!(table(copy), table("in"), "{copy}");
    }
    // Lines that differ anyway keep their plain names.
    let folded = [
        "main;add(double) 25",
        "main;add(int) 15",
        "main;parse;step 20",
        "main;print;step 40",
        "main;run (a.py) 10",
        "main;run (b.py) 30",
    ];
    assert_eq!(scratch.softstep("export in -f folded").rows(), folded);
    // Lines of one frame are known for an earlier export only by their names.
    for _ in 0..2 {
        scratch.softstep("export in -f folded --function run --frames runtime -o out").text();
        assert_eq!(scratch.read("out"), b"run (a.py) 10\nrun (b.py) 30\n");
    }
}

#[test]
fn one_function_is_not_taken_for_two() {
    let scratch = Scratch::new();
    let stacks = [
        // One header by two paths, a constructor's two symbols, and an inlined copy with no symbol.
        ("a;min|/src/a/../min.h|1", 10),
        ("b;min|/src/b/../min.h|1", 10),
        ("a;T::T|/src/t.cc|1|_ZN1TC1Ev", 10),
        ("b;T::T|/src/t.cc|1|_ZN1TC2Ev", 10),
        ("a;helper|/src/t.cc|9|_ZL6helperi", 10),
        ("b;helper|/src/t.cc|9", 10),
    ];
    scratch.write("in", recording(&stacks));
    let rows = ["T::T", "helper", "min"].map(|name| format!("20.0 ms 33.3% 20.0 ms 33.3% {name}"));
    assert_has_rows(&scratch.softstep("report in").rows(), &rows.each_ref().map(String::as_str));
}

#[test]
fn diff_matches_functions_across_folders_lines_and_hashes() {
    let scratch = Scratch::new();
    let before = [
        ("main|/old/main.c|1;step|/old/json/util.c|5", 100),
        ("main|/old/main.c|1;step|/old/text/util.c|5", 200),
        ("main|/old/main.c|1;call|/old/lib.rs|3|_ZN4call17h0000000000000001E", 100),
        ("main|/old/main.c|1;call|/old/lib.rs|3|_ZN4call17h0000000000000002E", 100),
        ("main|/old/main.c|1;run|/old/a.py|1", 100),
    ];
    let after = [
        ("main|/new/main.c|9;step|/new/json/util.c|8", 100),
        ("main|/new/main.c|9;step|/new/text/util.c|8", 200),
        ("main|/new/main.c|9;call|/new/lib.rs|4|_ZN4call17h0000000000000003E", 150),
        ("main|/new/main.c|9;call|/new/lib.rs|4|_ZN4call17h0000000000000004E", 50),
        ("main|/new/main.c|9;run|/new/a.py|2", 100),
    ];
    scratch.write("before", recording(&before));
    scratch.write("after", recording(&after));
    assert!(scratch.softstep("report after").text().contains("call #2"));
    assert_has_rows(&scratch.softstep("diff before after").rows(), &["No function changed."]);

    scratch.write(
        "more",
        recording(&[&after[..], &[("main|/new/main.c|9;run|/new/b.py|2", 60)]].concat()),
    );
    let changes = scratch.softstep("diff before more").text();
    assert!(changes.contains("run (b.py)") && !changes.contains("a.py"), "{changes}");
}

#[test]
fn a_path_in_angle_brackets_gives_its_file_name_and_any_other_name_stays_whole() {
    let scratch = Scratch::new();
    let stacks = [("load|<internal:/lib/a.rb>|1", 10), ("load|<string>|1", 30)];
    scratch.write("in", recording(&stacks));
    let report = scratch.softstep("report in").text();
    assert!(report.contains(" load (a.rb)\n") && report.contains(" load (<string>)\n"), "{report}");
}
