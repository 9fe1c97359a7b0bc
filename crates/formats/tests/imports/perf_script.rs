use softstep_formats::{Error, read};
use softstep_profile::model::{Language, MAX_STACK_DEPTH};

use crate::support::*;

/// Each is the name of the thread whose id is 101 and up. Thread 100 is `app`.
const NAMES: [&str; 7] = ["worker 12", "[a 1/2] b: c", "# x", "dd", "1.5: y", "tmux: server", "U"];

/// One sample of 2 ms in each thread, laid out as perf does for these fields.
fn script(fields: &str, has_call_graph: bool) -> String {
    let has = |field| fields.split(',').any(|wanted| wanted == field);
    let frame = |address: u64, symbol: &str| {
        let offset = if has("symoff") { "+0x1b" } else { "" };
        let module = if has("dso") { " (/opt/my (old) app (deleted))" } else { "" };
        format!("{address:16x} {symbol}{offset}{module}")
    };
    let mut text = String::new();
    for (tid, name) in (100..).zip(["app"].into_iter().chain(NAMES)) {
        let columns = if has_call_graph { 0 } else { 16 };
        for (field, words) in [
            ("comm", format!("{name:>columns$} ")),
            ("tid", format!("{tid:7} ")),
            ("pid", format!("{:7}/{tid:<7} ", 100)),
            ("cpu", "[001] ".into()),
            ("misc", "U     ".into()),
            ("tod", "2024-01-02 03:04:05.000006 ".into()),
            ("time", format!("   77.{:06}: ", tid * 1000)),
            ("period", format!("{:10} ", 2_000_000)),
            ("event", "cpu-clock:ppp: ".into()),
            ("addr", format!("{:16x}", 0x7f00_0000_1000u64)),
        ] {
            text += if has(field) { &words } else { "" };
        }
        let leaf = frame(0x1174, "work(int, char (*)[2])");
        text += &match has_call_graph {
            true => format!("\n\t{leaf}\n\t{}\n\n", frame(0xffff_ffff_8100_0000, "main")),
            false => format!(" {leaf}\n"),
        };
    }
    text
}

const DEFAULT_FIELDS: &str = "comm,tid,time,period,event,symoff,dso";

#[test]
fn every_choice_of_fields_gives_the_same_stacks_and_threads() {
    for (fields, wanted_total) in [
        (DEFAULT_FIELDS, "16.0 ms of CPU time"),
        ("comm,pid,cpu,misc,tod,time,period,event,addr,dso", "16.0 ms of CPU time"),
        ("comm,pid,period,event", "16.0 ms of CPU time"),
        ("comm,period,event,dso", "16.0 ms of CPU time"),
        ("comm,tid,cpu,time,event,dso", "8 samples of unknown length"),
        ("comm,tid,event,dso", "8 samples of unknown length"),
        ("comm,tid,time,period", "16000000 events"),
        ("comm,pid", "8 samples of unknown length"),
        ("tid,time", "8 samples of unknown length"),
        ("", "8 samples of unknown length"),
    ] {
        for (has_call_graph, callers) in [(true, "main;"), (false, "")] {
            let profile = load(script(fields, has_call_graph));
            assert_eq!((&*total(&profile), &*notices(&profile)), (wanted_total, ""), "{fields}");
            let all = profile.unit().text(profile.total());
            assert_eq!(stacks(&profile), [format!("{callers}work(int, char (*)[2]) {all}")]);
            if fields.starts_with("comm") {
                let found = profile.threads.values().skip(1).map(|thread| thread.name_at(0));
                assert_eq!(Vec::from_iter(found), NAMES, "{fields}");
            }
        }
    }
}

#[test]
fn samples_keep_their_process_module_and_time() {
    let profile = load(script("comm,pid,time,period,event,dso", true));
    assert_eq!(threads(&profile)[..2], ["100/100 app 2.0 ms", "100/101 worker 12 2.0 ms"]);
    assert_eq!(Vec::from_iter(profile.images.values().map(|image| image.program())), ["app"]);
    assert_eq!(profile.modules.values().next().unwrap().path, "/opt/my (old) app (deleted)");
    assert_eq!(times_us(&profile)[..3], [2000, 3000, 4000]);
}

#[test]
fn inlined_frames_source_lines_and_code_without_names_are_read() {
    let head = "app 7 1.000000: 1000000 task-clock:\n";
    let plain = "\t 10 spin+0x1 (inlined)\n\t 10 work+0x1 (/app)\n\t 20 start (inlined)\n";
    let with_lines =
        "\t 10 spin+0x1\n  a.c:4 (inlined)\n\t 10 work+0x1 (/app)\n  a.c:9\n\t 20 start\n  ??:0\n";
    let nameless = "\t 1 [unknown] ([unknown])\n\t 2 [unknown] (/lib/libz.so.1)\n\
                    \t 3 JS:*run (/srv/a.js) (/tmp/perf-7.map)\n";
    let profile =
        load([plain, with_lines, nameless, ""].map(|it| format!("{head}{it}\n")).concat());
    let wanted = [
        "JS:*run (/srv/a.js);[libz.so.1];[unknown] 1.0 ms",
        "[unknown] 1.0 ms",
        "start;work;spin 2.0 ms",
    ];
    assert_eq!(stacks(&profile), wanted);
    assert_eq!(profile.locations_of(profile.samples().next().unwrap().stack).count(), 2);
    let lines = profile.lines_of(profile.samples().nth(1).unwrap().stack);
    let lines = lines.map(|it| (profile.path_of(it.file), it.line));
    assert_eq!(Vec::from_iter(lines), [(Some("a.c"), 4), (Some("a.c"), 9), (None, 0)]);
    let root = profile.lines_of(profile.samples().nth(2).unwrap().stack).last().unwrap();
    assert_eq!(profile.functions[root.function].language, Some(Language::JIT));
}

#[test]
fn each_event_is_a_measure_in_its_own_unit() {
    let line = |event: &str| format!("  app 7 [000] 1.000000: {event} 4010 work (/app)\n");
    for (events, wanted) in [
        (
            &["3 page-faults:", "500 cycles:u:", "700 cycles:u:"][..],
            "cycles: 1200 cycles, page-faults: 3 page-faults",
        ),
        (
            &["9 cycles:", "250000 cpu-clock/period=250000/:"],
            "time: 0.2 ms of CPU time, cycles: 9 cycles",
        ),
        (&["5 cpu_core/cycles/P:", "6 cpu_atom/cycles/P:"], "cycles: 11 cycles"),
        (&["3 page-faults:", "4 cs:"], "page-faults: 3 page-faults, cs: 4 cs"),
        (&["5 cycles:u:", "6 cycles:k:"], "cycles: 5 cycles, cycles:k: 6 cycles:k"),
        (
            &["sched:sched_switch: prev_comm=a: b ==>"],
            "samples of sched:sched_switch: 1 samples of sched:sched_switch",
        ),
    ] {
        assert_eq!(
            totals(String::from_iter(events.iter().map(|event| line(event)))).join(", "),
            wanted
        );
    }
    // Such lines end in a number, as folded stacks do.
    let calls = load("app 7 [000] 1.000000: raw_syscalls:sys_exit: NR 0 = 4096\n");
    assert_eq!(total(&calls), "1 samples of raw_syscalls:sys_exit");
    assert_eq!(total(&load("app 7 1.000000:    250000\n")), "250000 events");
    assert_eq!(
        stacks(&load("job 7 1.500000: run;work 12\n")),
        ["job 7 1.500000: run;work 12.0 ms"]
    );
}

#[test]
fn the_header_gives_the_period_that_the_samples_lack() {
    let header = |rate: &str| {
        format!(
            "# ========\n# cmdline : perf record -- sh -c 'a\n\tdd b'\n# event : name = \
             cpu-clock:ppp, , {{ sample_period, sample_freq }} = {rate}\n# ========\n#\n"
        )
    };
    let samples = script("comm,tid,time,event", true);
    for rate in ["250, freq = 1", "4000000, mmap = 1"] {
        let profile = load(header(rate) + &samples);
        assert_eq!((&*total(&profile), &*notices(&profile)), ("32.0 ms of CPU time", ""));
    }
}

#[test]
fn what_is_no_sample_is_reported_or_refused() {
    let clean = script(DEFAULT_FIELDS, true);
    let records =
        "app 7 1.000000: PERF_RECORD_COMM: a:7/7\napp 7 1.000000: PERF_RECORD_LOST lost 31\n";
    let profile = load(format!("Failed to open /x, continuing without symbols\n{records}{clean}"));
    assert_eq!(stacks(&profile), stacks(&load(&clean)));
    assert!(notices(&profile).contains("the first is line 1\nperf lost 31 event"));
    assert_refused(clean.replace("77.101000:", "77.1#"), "line 6 is a frame");

    for other in [
        "Counters:\n                 5      context-switches\n",
        "12.345678: started\n\t5 apples\n",
    ] {
        assert_refused(other, "not a profile");
    }

    let deep = |frames| format!("app 7 1.000000: cycles:\n{}", "\t1 f\n".repeat(frames));
    assert!(matches!(read(deep(MAX_STACK_DEPTH + 1).as_bytes()), Err(Error::TooDeep)));
}

#[test]
fn saving_changes_nothing_and_damage_never_panics() {
    for has_call_graph in [true, false] {
        assert_reads_the_same_however_saved(&script(DEFAULT_FIELDS, has_call_graph));
    }
    let flush_left =
        "java 19 cycles:\nffffffff8103d0ca write_msr ([kernel.kallsyms])\n4010 f (/a)\n";
    assert_eq!(stacks(&load(flush_left)), ["f;write_msr 1"]);
    assert_damage_never_panics(&script(DEFAULT_FIELDS, true)[..400]);
}
