use std::process::Command;

use serde_json::{Value, json};
use softstep_profile::file::event::{Ending, Mode, State};
use softstep_profile::printable::{is_unprintable, printable};

use crate::script::{HOSTILE_NAMES, Script};
use crate::support::*;

#[test]
fn the_table_has_self_and_total_time_and_counts_recursion_once() {
    let rows = Scratch::new().softstep("report shop --by function --state running").rows();
    assert_has_rows(
        &rows,
        &[
            "Total: 700.0 ms of wall time, summed over threads",
            "500.0 ms 71.4% 500.0 ms 71.4% deflate",
            "100.0 ms 14.3% 400.0 ms 57.1% pack",
            "0.0 ms 0.0% 200.0 ms 28.6% flush",
        ],
    );
}

#[test]
fn the_tree_the_callers_and_each_grouping_divide_the_time() {
    let scratch = Scratch::new();
    let cases: [(&str, &[&str]); 11] = [
        (
            "--callees pack",
            &["100.0 ms 14.3% 400.0 ms 57.1% pack", "300.0 ms 42.9% 300.0 ms 42.9% deflate"],
        ),
        ("--callers flat", &["300.0 ms 42.9% 300.0 ms 42.9% pack"]),
        (
            "--by function --sort total",
            &[
                "500.0 ms 71.4% 500.0 ms 71.4% deflate",
                "0.0 ms 0.0% 500.0 ms 71.4% main",
                "100.0 ms 14.3% 400.0 ms 57.1% pack",
                "100.0 ms 14.3% 100.0 ms 14.3% compile",
            ],
        ),
        (
            "--by file",
            &[
                "500.0 ms 71.4% 500.0 ms 71.4% zlib/deflate.c",
                "100.0 ms 14.3% 400.0 ms 57.1% shop.py",
            ],
        ),
        ("--by library", &["100.0 ms 14.3% 400.0 ms 57.1% [own python code]"]),
        ("--tree", &["0.0 ms 0.0% 500.0 ms 71.4% main", "300.0 ms 42.9% 300.0 ms 42.9% deflate"]),
        (
            "--callers defl*",
            &["300.0 ms 42.9% 300.0 ms 42.9% pack", "200.0 ms 28.6% 200.0 ms 28.6% flush"],
        ),
        ("--by line", &["100.0 ms 14.3% 100.0 ms 14.3% pack shop.py:14"]),
        ("--by process", &["600.0 ms 85.7% 20 python3 shop.py", "20.0 ms 2.9% 30 cc -c x.c"]),
        ("--by thread", &["200.0 ms 28.6% 20 22 logger python3"]),
        ("--by label:route", &["300.0 ms 42.9% /cart", "100.0 ms 14.3% /search"]),
    ];
    for (flags, wanted) in cases {
        let report = scratch.softstep(&format!("report shop --state running {flags}"));
        assert_has_rows(&report.rows(), wanted);
    }
}

#[test]
fn filters_keep_exactly_their_time() {
    let scratch = Scratch::new();
    for (flags, ms) in [
        ("--process cc", 100),
        ("--process x.c", 100),
        ("--process shop.*", 800),
        ("--process cc*x.c", 100),
        ("--process 20 --process 31", 820),
        ("--thread log*", 200),
        ("--function pack", 400),
        ("--state blocked", 1150),
        ("--state blocked:poll,queued", 200),
        ("--label route=/cart --label route=/search", 400),
        ("--process 10 --from 250ms --to 0.5s", 250),
        ("--frames runtime", 1900),
    ] {
        let info = scratch.softstep(&format!("info shop --json {flags}")).text();
        let info: Value = serde_json::from_str(&info).unwrap();
        assert_eq!(info["sampled_ns"], ms * 1_000_000, "{flags}");
    }
    let run = scratch.softstep("report shop --thread nobody");
    assert!(run.stderr.contains("warning: no sample matches --thread"), "{run:?}");
}

#[test]
fn hidden_frames_give_their_time_to_the_nearest_caller() {
    let scratch = Scratch::new();
    let folded = |frames| {
        let flags = format!("--process python3 --state running --frames {frames}");
        scratch.softstep(&format!("export shop -f folded {flags}")).rows()
    };
    assert_eq!(folded("runtime"), ["[no runtime frames] 200", "serve;pack 400"]);
    assert_eq!(
        folded("native"),
        ["main 100", "main;deflate 300", "start_thread;flush;flush;deflate 200"]
    );
}

#[test]
fn an_idle_pool_does_not_drown_a_wall_report() {
    let mut script = Script::new("server", Mode::Wall);
    script.process(1, 0, "server", (0, 1000), Ending::Exited(0));
    script.run(1, (0, 400), "main;render", &[]);
    script.wait(1, (400, 1000), "main;query", State::blocked_in("poll"));
    for id in 2..502 {
        script.thread(id, 1, id as u32, &format!("pool-{id}"));
        script.wait(id, (0, 1000), "start_thread;park", State::blocked_in("futex"));
    }
    let scratch = Scratch::new();
    scratch.write("out.softstep", script.finish());
    let rows = scratch.softstep("report").rows();
    assert_has_rows(
        &rows,
        &[
            "Thread server (tid 1) of server (pid 1): 1000.0 ms",
            "600.0 ms 60.0% blocked in poll, waiting for a peer",
            "600.0 ms 60.0% query < main",
            "400.0 ms 40.0% running",
            "500 idle threads named pool-* of server: 500000.0 ms",
            "600.0 ms 60.0% 600.0 ms 60.0% query",
        ],
    );
    assert!(rows.len() < 25);
}

#[test]
fn a_wall_report_names_the_caller_that_the_user_wrote() {
    let mut script = Script::new("python3", Mode::Wall);
    script.process(1, 0, "python3", (0, 100), Ending::Exited(0));
    script.wait(1, (0, 100), "fetch|app.py|3;f;e;d;c;b;a", State::Blocked(None));
    let scratch = Scratch::new();
    scratch.write("python", script.finish());
    let rows = scratch.softstep("report python").rows();
    assert_has_rows(&rows, &["100.0 ms 100.0% a < b < c < ... < fetch"]);

    // `sleep` calls nanosleep, which calls clock_nanosleep.
    scratch.softstep("record -q --mode wall -- sleep 0.5").text();
    let report = scratch.softstep("report").text();
    assert!(report.contains("  nanosleep < "), "{report}");
}

#[test]
fn info_lists_every_process_with_its_ending_and_what_was_lost() {
    let scratch = Scratch::new();
    let run = scratch.softstep("info shop --json");
    assert!(run.stderr.starts_with("warning: 3 samples (3.0 ms)"), "{run:?}");
    let info: Value = serde_json::from_str(&run.text()).unwrap();
    let processes = info["processes"].as_array().unwrap();
    assert_eq!(processes.len(), 8);
    let python = ["pid", "parent", "command", "signal", "sampled_ns"].map(|key| &processes[1][key]);
    assert_eq!(json!(python), json!([20, 10, ["python3", "shop.py"], 9, 800_000_000]));
    assert_eq!(processes[7]["unfollowed"]["reason"], "static");
    assert_has_rows(
        &scratch.softstep("info shop").rows(),
        &[
            "20 10 800.0 ms - - SIGKILL python3 shop.py",
            "40 10 0.0 ms - - exit 0 busybox ls [busybox not followed: static]",
        ],
    );
}

#[test]
fn merge_adds_up_its_inputs_and_counts_a_recording_once() {
    let scratch = Scratch::new();
    scratch.write("more.folded", "main;compile 11\n");
    let run = scratch.softstep("merge -o shop shop more.folded shop");
    assert!(run.code == Some(0) && run.stderr.contains("will count once"), "{run:?}");
    let folded = scratch.softstep("export shop -f folded --function compile");
    assert_eq!(folded.text(), "main;compile 111\n");

    let before = scratch.read("shop");
    scratch.softstep("merge -o shop shop absent").fails_with("cannot read absent");
    assert_eq!(scratch.read("shop"), before);
}

#[test]
fn hostile_names_cannot_act_on_the_terminal() {
    let scratch = Scratch::new();
    scratch.write("plain", "main 1\n");
    for command in [
        "report hostile",
        "report hostile --tree",
        "report hostile --json",
        "report hostile --by process",
        "diff plain hostile --json",
        "report hostile --by thread",
        "report hostile --by label:key",
        "info hostile",
        "info hostile --json",
        "diff plain hostile --fail-above 1%",
        "export hostile -f folded",
        "export hostile -f svg",
        "export hostile -f html",
        "export hostile -f speedscope",
        "export hostile -f firefox",
    ] {
        let run = scratch.softstep(command);
        let all = run.stdout + &run.stderr;
        assert!(!all.contains(|c| is_unprintable(c) && !"\n\t".contains(c)), "{command}");
        assert!(!all.contains("new\nline") && all.contains("new\\nline"), "{command}");
    }
    let report = scratch.softstep("report hostile").text();
    for name in HOSTILE_NAMES {
        assert!(report.contains(&format!("14.3%  {}\n", printable(name))), "{name}");
    }
}

#[test]
fn a_file_that_is_no_profile_gives_one_clear_line() {
    let scratch = Scratch::new();
    scratch.write("empty", "");
    scratch.write("prose", "Dear reader,\n");
    scratch.write("program", b"\x7fELF\x02\x01\x01\0\0\0");
    for (file, words) in [
        ("empty", "the file is empty"),
        ("prose", "line 1 is not a folded stack"),
        ("program", "not a profile"),
        ("/dev/zero", "it is a device"),
        (".", "Is a directory"),
    ] {
        let run = scratch.softstep(&format!("report {file}"));
        assert_eq!(run.stderr.lines().count(), 1);
        run.fails_with(words);
    }
}

#[test]
fn completions_and_manual_pages_cover_the_commands() {
    let scratch = Scratch::new();
    scratch.write("script", scratch.softstep("completions bash").text());
    let complete = "source ./script; COMP_WORDS=(softstep diff --fail); COMP_CWORD=2; \
                    _softstep softstep --fail diff; echo ${COMPREPLY[@]}";
    assert_eq!(scratch.run(Command::new("bash").args(["-c", complete])).text(), "--fail-above\n");
    assert!(scratch.softstep("man").text().contains("softstep\\-report(1)"));
    scratch.softstep("man -o man1").text();
    assert!(String::from_utf8(scratch.read("man1/softstep-export.1")).unwrap().contains("firefox"));
}

#[test]
fn a_process_is_chosen_by_an_argument_but_not_by_the_name_of_a_program_that_it_starts() {
    let mut script = Script::new("timeout", Mode::Cpu);
    for (pid, command) in (1..).zip(["timeout 3 python3 /a/b.py", "python3 /a/b.py", "sort 2"]) {
        script.process(pid, pid - 1, command, (0, 100), Ending::Exited(0));
        script.run(pid, (0, 1 << pid), "main", &[]);
    }
    let scratch = Scratch::new();
    scratch.write("out.softstep", script.finish());
    for (selector, ms) in [("python3", 4), ("b.py", 6), ("/a/*", 6), ("python3 b.py", 4), ("2", 4)]
    {
        let export = ["export", "-f", "folded", "--process", selector];
        let folded = scratch.run(Command::new(SOFTSTEP).args(export)).text();
        assert_eq!(folded, format!("main {ms}\n"), "{selector}");
    }
}

#[test]
fn a_run_of_single_calls_shares_a_row_of_the_tree() {
    let scratch = Scratch::new();
    let recursion = "fib;".repeat(500);
    let stacks =
        format!("main;a;b;c 600\nmain;a 1\nmain;d;e 200\nmain;d 99\nmain;{recursion}add 100\n");
    scratch.write("stacks", stacks);
    let tree = scratch.softstep("report stacks --tree").text();
    let rows = Vec::from_iter(tree.lines().skip(3).map(|line| (line[21..34].trim(), &line[43..])));
    let expected = [
        ("1000.0 ms", "main"),
        ("600.0 ms", "  a > b > c"),
        ("299.0 ms", "  d"),
        ("200.0 ms", "    e"),
        ("100.0 ms", "  fib ×500 > add"),
    ];
    assert_eq!(rows, expected);
    assert_eq!(scratch.softstep("report stacks --tree -n 0").rows().len(), 3 + 507);
}
