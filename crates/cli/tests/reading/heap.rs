//! The measures of a recording with memory, in every command.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use softstep_profile::file::event::{Ending, Event, Mode, Totals, Unfollowed, UnseenHeap};

use crate::continuous::merge_rotated_files;
use crate::script::{self, MIB, Script};
use crate::store::{PYTHON, Store, decode};
use crate::support::*;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("leaky", script::leaky());
    scratch
}

/// The functions that have a self value of at least this unit, each with that.
fn leaves(scratch: &Scratch, options: &str, unit: u64) -> String {
    leaves_of(scratch, &format!("leaky --measure {options}"), unit)
}

fn leaves_of(scratch: &Scratch, arguments: &str, unit: u64) -> String {
    let text = scratch.softstep(&format!("report --json {arguments}")).text();
    let report: Value = serde_json::from_str(&text).unwrap();
    let rows = report["functions"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["self"].as_u64() >= Some(unit));
    let rows = rows.map(|row| {
        format!("{} {}", row["name"].as_str().unwrap(), row["self"].as_f64().unwrap() / unit as f64)
    });
    Vec::from_iter(rows).join(", ")
}

#[test]
fn each_measure_answers_its_own_question() {
    let scratch = scratch();
    for (options, wanted) in [
        ("allocated", "resize 200, remember 120, prepare 16, load 4, parse 2"),
        ("allocated --from 3s --to 6s", "prepare 16, remember 10, parse 1"),
        ("live", "remember 120, load 4"),
        ("live --to 5.7s", "remember 30, prepare 16"),
        ("live --from 10s --to 16s", "remember 30"),
        ("peak", "resize 200, remember 40, load 4"),
        ("peak --process server", "remember 120"),
        ("peak --function remember", "remember 40"),
        ("peak --from 7.9s --to 20s", "resize 200, remember 40, load 4"),
        ("peak --from 8s --to 20s", "remember 100"),
        ("live --frames all", "operator new 120, load 4"),
    ] {
        assert_eq!(leaves(&scratch, options, MIB), wanted, "{options}");
    }
    assert_eq!(leaves(&scratch, "allocations --process server", 1), "parse 2048, remember 12");
    assert_eq!(leaves(&scratch, "time", 1_000_000), "serve 100");
}

#[test]
fn folded_stacks_count_bytes_or_allocations() {
    let scratch = scratch();
    let folded = |measure: &str| {
        scratch.softstep(&format!("export leaky -f folded --function parse --measure {measure}"))
    };
    assert_eq!(folded("allocated").text(), "main;serve;parse 2097152\n");
    assert_eq!(folded("allocations").text(), "main;serve;parse 2048\n");
}

#[test]
fn a_profile_without_memory_says_how_to_get_it() {
    Scratch::new().softstep("report shop --measure peak").fails_with("record with --memory");
}

#[test]
fn an_empty_heap_is_an_answer_and_a_filter_that_matches_nothing_is_not() {
    let scratch = scratch();
    let freed = scratch.softstep("report leaky --measure live --function resize");
    assert_eq!(freed.stderr, "");
    assert_has_rows(&freed.rows(), &["Total: 0 B live"]);
    let mistyped = scratch.softstep("report leaky --measure live --function nothing");
    assert_eq!(mistyped.stderr, "warning: no sample matches --function\n");
}

/// The self value and the total of each function, as `go tool pprof` finds them.
fn go_s_costs(scratch: &Scratch, arguments: &str) -> BTreeMap<String, [u64; 2]> {
    let command = format!("tool pprof -top -unit=B -nodefraction=0 {arguments}");
    let rows = scratch.run(Command::new("go").args(command.split(' '))).rows();
    let rows = rows.iter().skip_while(|row| !row.starts_with("flat")).skip(1).map(|row| {
        let cells = Vec::from_iter(row.splitn(6, ' '));
        (cells[5].into(), [0, 3].map(|at| cells[at].trim_end_matches('B').parse().unwrap()))
    });
    rows.collect()
}

fn our_costs(scratch: &Scratch, arguments: &str) -> BTreeMap<String, [u64; 2]> {
    let text = scratch.softstep(&format!("report --json --frames all {arguments}")).text();
    let report: Value = serde_json::from_str(&text).unwrap();
    let rows = report["functions"].as_array().unwrap().iter().map(|row| {
        let costs = ["self", "total"].map(|key| row[key].as_u64().unwrap());
        (row["name"].as_str().unwrap().into(), costs)
    });
    rows.collect()
}

#[test]
fn go_s_pprof_agrees_with_the_report_on_every_type() {
    if lacks(&["go"]) {
        return;
    }
    let scratch = scratch();
    for (exported, flag, measure) in [
        ("allocated --to 4.05s", "-inuse_space", "live --to 4.05s"),
        ("live", "-alloc_space", "allocated"),
        ("allocations", "-flat", "allocations"),
        ("peak", "-flat", "peak"),
    ] {
        scratch.softstep(&format!("export leaky -o out.pb.gz --measure {exported}")).text();
        let ours = our_costs(&scratch, &format!("leaky --measure {measure}"));
        assert!(ours.len() > 3);
        assert_eq!(go_s_costs(&scratch, &format!("{flag} out.pb.gz")), ours, "{exported}");
    }
    let small = go_s_costs(&scratch, "-alloc_objects -tagfocus=bytes=1kB out.pb.gz");
    assert_eq!((small["parse"], small["main"]), ([2048, 2048], [0, 2048]));
    assert_eq!(our_costs(&scratch, "out.pb.gz"), our_costs(&scratch, "leaky --measure peak"));
}

#[test]
fn each_export_holds_a_measure_or_refuses_it() {
    let scratch = scratch();
    let export = |format: &str| {
        scratch.softstep(&format!("export leaky --measure live -f {format} -o out-{format}"))
    };
    export("speedscope").text();
    assert_eq!(our_costs(&scratch, "out-speedscope"), our_costs(&scratch, "leaky --measure live"));
    export("svg").text();
    let svg = String::from_utf8(scratch.read("out-svg")).unwrap();
    assert!(svg.contains("load (4,194,304 bytes, 3.23%)"), "{svg}");
    export("firefox").fails_with("takes only CPU or wall time");
}

#[test]
fn a_store_gets_each_slice_s_allocations_and_all_that_is_in_use_at_its_end() {
    if lacks(&[PYTHON, "go"]) {
        return;
    }
    let (scratch, store) = (scratch(), Store::new(&[]));
    scratch.softstep(&format!("push leaky --to {} --protocol otlp", store.url)).text();
    let requests = decode(&scratch, "otlp", &store.take());
    let heap = |objects: u64, allocated: u64, blocks: u64, in_use: u64| {
        json!({
            "alloc_objects": objects,
            "alloc_space": allocated * MIB,
            "inuse_objects": blocks,
            "inuse_space": in_use * MIB,
        })
    };
    let wanted = [
        json!({"samples": 100}),
        heap(2056, 272, 6, 54),
        heap(5, 50, 10, 100),
        heap(2, 20, 12, 120),
    ];
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request["totals"].clone())), wanted);

    let range = "--from 12s --until 16s";
    scratch.softstep(&format!("push leaky --to {} --measure live {range}", store.url)).text();
    let [request] = &decode(&scratch, "pyroscope", &store.take())[..] else { panic!() };
    assert_eq!(request["labels"]["__name__"], "memory");
    assert_eq!(request["types"][4], json!(["space", "bytes"]));
    assert_eq!(go_s_costs(&scratch, "-alloc_space request-0.pprof")["main"], [0, 20 * MIB]);
    assert_eq!(go_s_costs(&scratch, "-inuse_space request-0.pprof")["main"], [0, 80 * MIB]);
}

#[test]
fn the_heading_gives_the_error_and_the_time_of_the_peak() {
    let scratch = scratch();
    let rows = |options: &str| scratch.softstep(&format!("report leaky{options}")).rows();
    let heap = "Heap: 244.0 MiB ± 0 B at its peak; 342.0 MiB ± 2.8 MiB allocated in all";
    assert_has_rows(&rows(""), &["Total: 100.0 ms of CPU time", heap]);
    let wanted = [
        "Total: 244.0 MiB live at the peak",
        "Coverage: sampling error ± 0 B; the heap was highest at 7.500 s",
        "200.0 MiB 82.0% 200.0 MiB 82.0% resize",
    ];
    assert_has_rows(&rows(" --measure peak"), &wanted);
}

#[test]
fn what_has_no_samples_is_named() {
    let mut script = Script::new("sh", Mode::Cpu);
    script.process(1, 0, "redis", (0, 10), Ending::Exited(0));
    script.allocate(1, (1, None), "main", (MIB, MIB));
    script.push(Event::UnseenHeap { image: 1, heap: UnseenHeap::StaticAllocator });
    script.image(2, 1, "busybox", 5, Some(Unfollowed::Static));
    let totals = Totals { dropped_samples: 4, dropped_bytes: Some(2 * MIB), ..Totals::default() };
    script.push(Event::Totals(totals));
    let scratch = Scratch::new();
    scratch.write("in", script.finish());
    let run = scratch.softstep("report in --measure allocated");
    assert!(run.stderr.contains("4 samples (0 ms, and 2.0 MiB of allocations)"), "{run:?}");
    let text = run.text();
    assert!(text.contains("heap not seen: redis: its allocator is linked into it; link"), "{text}");
    assert!(text.contains("heap not seen: busybox: only the agent"), "{text}");
}

#[test]
fn diff_judges_each_function_by_its_own_noise() {
    let scratch = Scratch::new();
    for (name, buffer_mib, small_samples) in
        [("old", 50, 100), ("more", 50, 116), ("larger", 58, 100)]
    {
        let mut script = Script::new(name, Mode::Cpu);
        script.process(1, 0, "app", (0, 1000), Ending::Exited(0));
        script.allocate(
            1,
            (1, None),
            "main;buffer;operator new",
            (buffer_mib * MIB, buffer_mib * MIB),
        );
        (0..small_samples)
            .for_each(|ms| script.allocate(1, (2 + ms, None), "main;nodes", (MIB / 2, 64)));
        scratch.write(name, script.finish());
    }
    for by in ["--fail-above 5%", "--fail-above 2% --shares"] {
        let more = scratch.softstep(&format!("diff old more --measure peak {by}"));
        assert!(more.code == Some(0) && more.stderr.contains("noise"), "{more:?}");
    }
    let larger = scratch.softstep("diff old larger --measure peak --fail-above 5%");
    assert!(larger.code == Some(1) && larger.stderr.contains("buffer"), "{larger:?}");
    assert!(!larger.stdout.contains("operator new"), "{larger:?}");
}

#[test]
fn diff_takes_a_heap_in_which_nothing_is_left() {
    let scratch = Scratch::new();
    for (name, freed_ms) in [("leaks", None), ("mended", Some(500))] {
        let mut script = Script::new(name, Mode::Cpu);
        script.process(1, 0, "app", (0, 1000), Ending::Exited(0));
        script.allocate(1, (1, freed_ms), "main;buffer", (50 * MIB, 50 * MIB));
        scratch.write(name, script.finish());
    }
    let diff = |rest| scratch.softstep(&format!("diff --measure live --fail-above 5% {rest}"));
    for (rest, code, words) in [
        ("leaks mended", 0, "Change: -100.0%"),
        ("mended mended", 0, "No function changed"),
        ("mended leaks", 1, "buffer grew from 0 B to 50.0 MiB"),
        ("leaks mended --svg a.svg", 2, "nothing to draw"),
        ("leaks mended --function bufer", 2, "no samples"),
    ] {
        let run = diff(rest);
        let has_words = run.stdout.contains(words) || run.stderr.contains(words);
        assert!(run.code == Some(code) && has_words, "{rest}: {run:?}");
    }
}

#[test]
fn annotate_charges_a_block_to_the_line_that_asked_for_it() {
    let scratch = scratch();
    scratch.write("cache.cpp", "\n".repeat(6) + "all.push_back(new Entry);\n");
    let text = scratch.softstep("annotate remember leaky --measure live").rows().join("\n");
    let row = text.lines().find(|row| row.ends_with("all.push_back(new Entry);"));
    assert_eq!(row.map(|row| row.matches("120.0 MiB").count()), Some(2), "{text}");
}

#[test]
fn merged_recordings_keep_their_own_frees_and_peak_together() {
    let scratch = scratch();
    let mut script = Script::new("other", Mode::Cpu);
    script.process(1, 0, "other", (0, 30_000), Ending::Exited(0));
    script.allocate(1, (20_000, Some(22_000)), "main;sort", (150 * MIB, 150 * MIB));
    scratch.write("other", script.finish());
    scratch.softstep("merge -o leaky leaky other").text();
    assert_eq!(leaves(&scratch, "peak", MIB), "sort 150, remember 110");
    assert_eq!(leaves(&scratch, "live", MIB), "remember 120, load 4");
}

fn with_program() -> Scratch {
    let scratch = Scratch::new();
    let source = in_repository("crates/cli/tests/reading/programs/hold.c");
    scratch.run(Command::new("cc").args(["-g", "-o", "hold"]).arg(source)).text();
    scratch
}

#[test]
fn live_blocks_outlast_intervals_and_rotations_and_are_allocated_once() {
    if lacks(&[PYTHON, "cc"]) {
        return;
    }
    let (scratch, store) = (with_program(), Store::new(&[]));
    let flags = "--memory --protocol otlp --every 100ms --rotate-size 0 --keep 1000";
    scratch.softstep(&format!("record -q -o p --push {} {flags} -- ./hold 4", store.url)).text();

    let requests = decode(&scratch, "otlp", &store.received());
    let mib = |key: &str| {
        Vec::from_iter(requests.iter().filter_map(|it| Some(it["totals"][key].as_u64()? / MIB)))
    };
    assert_eq!(mib("alloc_space").iter().sum::<u64>(), 112);
    let mut in_use = mib("inuse_space");
    in_use.dedup();
    assert!(in_use.ends_with(&[96, 64, 80]), "{in_use:?}");

    merge_rotated_files(&scratch);
    for (arguments, wanted) in [
        ("all --measure allocated", "early 64, passing 32, late 16"),
        ("all --measure live", "early 64, late 16"),
        ("all --measure peak", "early 64, passing 32"),
        ("p.2 --measure allocated --function early", ""),
        ("p.2 --measure live --function early", "early 64"),
    ] {
        assert_eq!(leaves_of(&scratch, arguments, MIB), wanted, "{arguments}");
    }
}

#[test]
fn the_summary_names_what_held_the_peak_and_what_was_left() {
    if lacks(&["cc"]) {
        return;
    }
    let scratch = with_program();
    let summary = scratch.softstep("record --memory -- ./hold").stderr;
    let lines = Vec::from_iter(summary.lines().skip(2));
    assert!(lines[0].starts_with("Heap: 96.") && lines[0].contains("peak RSS"), "{summary}");
    assert!(lines[2].ends_with("64.0 MiB  early (hold.c:11)"), "{summary}");
    assert!(lines[3].ends_with("32.0 MiB  passing (hold.c:12)"), "{summary}");
    assert!(lines[4].starts_with("Never freed: 80."), "{summary}");
    assert!(lines[6].ends_with("16.0 MiB  late (hold.c:13)"), "{summary}");
}
