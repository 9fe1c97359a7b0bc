//! No command destroys a file that it was not meant to, or waits for ever on one.

use std::fs;
use std::process::Command;

use crate::support::*;

const WRITERS: [(&str, i32); 7] = [
    ("record -o OUT -- true", 125),
    ("pgo -o OUT -- true", 125),
    ("merge shop -o OUT", 1),
    ("export shop -f folded -o OUT", 1),
    ("export shop -f svg -o OUT", 1),
    ("view shop --no-open -o OUT", 1),
    ("diff shop shop -o OUT", 2),
];

#[track_caller]
fn assert_refused(scratch: &Scratch, command: &str, status: i32, words: &str) {
    let run = scratch.softstep(command);
    assert!(run.code == Some(status) && run.stderr.contains(words), "{command}: {run:?}");
}

#[test]
fn a_file_of_another_kind_is_never_replaced() {
    let scratch = Scratch::new();
    let archive = [b"shop\0\0\0", &scratch.read("shop")[..]].concat();
    let files: [&[u8]; 5] =
        [b"print('hi')\n", b"apples 3\n", "é\n".as_bytes(), b"<!doctype html><p>", &archive];
    std::os::unix::fs::symlink("mine", scratch.path("link")).unwrap();
    for (contents, name) in files.into_iter().zip(["mine", "link"].into_iter().cycle()) {
        scratch.write("mine", contents);
        for (command, status) in WRITERS {
            assert_refused(&scratch, &command.replace("OUT", name), status, "exists and is not");
            assert_eq!(scratch.read("mine"), contents);
        }
    }
    assert_refused(&scratch, "export shop -f pprof -o hostile", 1, "exists and is not");
    scratch.write("softstep", "#!/bin/sh\n");
    assert_refused(&scratch, "library c --into .", 1, "is not softstep's");
}

#[test]
fn an_input_is_never_replaced_under_any_name() {
    let scratch = Scratch::new();
    scratch.write("in", "main;work 7\n");
    scratch.write("empty", "");
    std::os::unix::fs::symlink("in", scratch.path("soft")).unwrap();
    fs::hard_link(scratch.path("in"), scratch.path("hard")).unwrap();
    for name in ["in", "./soft", "hard"] {
        assert_refused(&scratch, &format!("export in -f folded -o {name}"), 1, "also an input");
    }
    let script = "\"$0\" export - -f svg -o in < in";
    scratch.run(Command::new("sh").args(["-c", script, SOFTSTEP])).fails_with("also an input");
    assert_refused(&scratch, "record -o empty -- sh ./empty", 125, "also an input");
    assert_refused(&scratch, "record -o shop -- cat shop", 125, "also an input");
    assert_eq!(scratch.read("in"), b"main;work 7\n");
}

#[test]
fn an_export_replaces_an_earlier_one() {
    let scratch = Scratch::new();
    let formats = "folded pprof html svg speedscope firefox jfr stackprof vmprof folded";
    for format in formats.split(' ') {
        scratch.softstep(&format!("export shop --process 30 -f {format} -o out")).text();
    }
    scratch.write("flat", "work 7\n");
    scratch.write("llvm", "main:70:0\n 1.2: 70\n");
    for name in ["out", "out", "llvm"] {
        scratch.softstep(&format!("export flat -f folded -o {name}")).text();
    }
}

#[test]
fn a_name_gets_the_format_that_it_promises_or_a_refusal() {
    let scratch = Scratch::new();
    assert_refused(
        &scratch,
        "record -o Flame.SVG -- true",
        125,
        "export --format svg -o Flame.SVG",
    );
    assert_refused(&scratch, "export shop -f folded -o p.html", 1, "--format html");
    assert_refused(&scratch, "export shop -o p.json", 1, "add --format");
    for (command, status) in WRITERS {
        assert_refused(&scratch, &command.replace("OUT", "p.png"), status, "another format");
    }
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2);
    scratch.softstep("export shop -o Flame.SVG").text();
    assert!(scratch.read("Flame.SVG").starts_with(b"<?xml"));
}

#[test]
fn the_previous_profile_is_kept_as_old() {
    let scratch = Scratch::new();
    for command in ["record -q -- true", "merge shop -o out.softstep", "record -q -- true"] {
        let before = fs::read(scratch.path("out.softstep")).ok();
        scratch.softstep(command).text();
        assert_eq!(fs::read(scratch.path("out.softstep.old")).ok(), before);
    }
    scratch.write("out.softstep.old", "mine");
    assert_refused(&scratch, "record -- true", 125, "out.softstep.old");
}

#[test]
fn a_fifo_with_nobody_at_its_other_end_is_an_error() {
    let scratch = Scratch::new();
    scratch.run(Command::new("mkfifo").arg("pipe")).text();
    std::thread::scope(|scope| {
        for (command, status) in WRITERS {
            let scratch = &scratch;
            scope.spawn(move || {
                assert_refused(scratch, &command.replace("OUT", "pipe"), status, "pipe")
            });
        }
    });
    scratch.softstep("report pipe").fails_with("start its writer");
    let script =
        "exec 3<>pipe 4<pipe; \"$0\" record -q -o pipe -- true; exec 3>&-; \"$0\" info - <&4";
    assert!(scratch.run(Command::new("sh").args(["-c", script, SOFTSTEP])).text().contains("true"));
    scratch.softstep("record -q -o /dev/null -- true").text();
    assert!(scratch.softstep("export shop -f svg -o /dev/stdout").text().starts_with("<?xml"));
}
