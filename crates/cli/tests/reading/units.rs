//! No figure is shown in a unit that its file does not support.

use serde_json::Value;

use crate::support::*;

#[test]
fn a_folded_count_is_one_period() {
    let scratch = Scratch::new();
    scratch.write("in", "main;work 7\n");
    assert_has_rows(&scratch.softstep("report in").rows(), &["Total: 7.0 ms of CPU time"]);
    assert!(scratch.softstep("info in").text().contains("--period"));
    assert_has_rows(
        &scratch.softstep("report in --period 10ms").rows(),
        &["Total: 70.0 ms of CPU time"],
    );
}

#[test]
fn samples_of_unknown_length_are_no_time_until_their_length_is_given() {
    let scratch = Scratch::new();
    scratch.write(
        "in",
        r#"{"mode":"custom","gc_samples":0,"frames":{"1":{"name":"work"}},"raw":[1,1,7]}"#,
    );
    assert_has_rows(&scratch.softstep("report in").rows(), &["7 100.0% 7 100.0% work"]);
    assert!(scratch.softstep("export in -f svg").text().contains("work (7 samples, "));
    assert!(scratch.softstep("export in -f speedscope").text().contains(r#""unit":"none""#));
    let info: Value = serde_json::from_str(&scratch.softstep("info in --json").text()).unwrap();
    assert_eq!((&info["sampled"], &info["sampled_ns"]), (&7.0.into(), &Value::Null));
    for refused in ["export in -f firefox", "merge -o all in shop"] {
        scratch.softstep(refused).fails_with("--period");
    }
    assert_eq!(scratch.softstep("diff in shop").code, Some(2));
    scratch.softstep("merge -o twice in in").text();
    assert!(scratch.softstep("report twice").text().contains("14 samples of unknown length"));
    let timed = scratch.softstep("report twice --period 10ms").rows();
    assert_has_rows(&timed, &["Total: 140.0 ms of CPU time"]);
}

#[test]
fn austin_s_counts_are_microseconds_of_the_mode_in_its_header() {
    let scratch = Scratch::new();
    let report = |mode: &str| {
        let header = format!("# austin: 3.3.0\r\n# interval: 100\r\n# mode: {mode}\r\n\r\n");
        scratch.write("in", header + "P1;T1;a.py:main:1 2000000\r\n\r\n# duration: 2000100\r\n");
        scratch.softstep("report in")
    };
    assert_has_rows(
        &report("wall").rows(),
        &["Total: 2000.0 ms of wall time, summed over threads"],
    );
    assert!(!report("wall").text().contains("running"));
    assert_has_rows(&report("cpu").rows(), &["Total: 2000.0 ms of CPU time"]);
    report("memory").fails_with("without --memory");
}

#[test]
fn stackprof_s_allocations_are_objects() {
    let scratch = Scratch::new();
    let frames = r#""frames":{"1":{"name":"build"}},"raw":[1,1,30]"#;
    scratch.write("in", format!(r#"{{"mode":"object","interval":10,"gc_samples":0,{frames}}}"#));
    let rows = scratch.softstep("report in").rows();
    assert_has_rows(&rows, &["Total: 300 allocated objects", "300 100.0% 300 100.0% build"]);
    assert!(!scratch.softstep("info in").text().contains(" ms"));
    assert!(scratch.softstep("export in -f html").text().contains(">300 <span"));
}

#[test]
fn every_reading_command_takes_a_measure_and_keeps_its_unit() {
    let scratch = Scratch::new();
    scratch.write("in", crate::script::novel());
    let time = scratch.softstep("report in").rows();
    let note = "note: this is the measure time; --measure also takes energy (joules)";
    assert_has_rows(&time, &["10.0 ms 25.0% parked", "30.0 ms 75.0% 30.0 ms 75.0% draw", note]);
    assert_eq!(
        scratch.softstep("export in -f folded --frames runtime --state running").text(),
        "draw 30\n"
    );

    let energy = |command: &str| scratch.softstep(&format!("{command} --measure energy"));
    let rows = ["Total: 12 joules of energy", "9 joules 75.0% 9 joules 75.0% draw"];
    assert_has_rows(&energy("report in").rows(), &rows);
    assert_has_rows(&energy("report in --from 20ms").rows(), &["Total: 3 joules of energy"]);
    assert_eq!(energy("export in -f folded").text(), "main;draw 9\nmain;idle 3\n");
    assert!(energy("export in -f svg").text().contains("draw (9 joules, "));
    assert!(energy("diff in in").text().starts_with("Before: 12 joules of energy"));
    let info: Value = serde_json::from_str(&energy("info in --json").text()).unwrap();
    assert_eq!((&info["sampled"], &info["unit"]), (&12.0.into(), &"joules".into()));
    assert_eq!(info["measures"][1]["name"], "time");
    energy("export in -f firefox").fails_with("only CPU or wall time");
    energy("export in -o copy.speedscope.json").text();
    scratch.softstep("merge -o merged in shop").text();
    for file in ["copy.speedscope.json", "merged"] {
        assert_has_rows(&energy(&format!("report {file}")).rows(), &rows);
    }
    assert!(energy("report merged").stderr.contains("1 of 2 recordings do not measure energy"));

    let offer = "no measure named heap; --measure takes time (nanoseconds), energy (joules)";
    scratch.softstep("report in --measure heap").fails_with(offer);
}

#[test]
fn text_in_utf_16_reads_as_in_utf_8() {
    let scratch = Scratch::new();
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = "\u{feff}main;größe 7\r\n".encode_utf16().flat_map(to_bytes);
        scratch.write("wide", Vec::from_iter(text));
        assert_eq!(scratch.softstep("export wide -f folded").text(), "main;größe 7\n");
    }
}

#[test]
fn a_format_that_is_not_read_is_named_with_the_remedy() {
    let scratch = Scratch::new();
    for (text, words) in [
        ("main;a;work 10 30\nmain;b;work 5 20\n", "difffolded.pl"),
        (r#"{"traceEvents":[{"args":{"nodes":[{"functionName":"f"}]}}]}"#, "Chrome trace"),
        ("[\n {\"ph\": \"B\", \"ts\": 1},\n", "Chrome trace"),
        (r#"{"meta":{},"shared":{},"threads":[]}"#, "Firefox"),
        (r#"{"snapshot":{},"nodes":[1],"strings":["functionName"]}"#, "heap snapshot"),
        (r#"{"head":{"callFrame":{"functionName":"f"},"selfSize":0}}"#, "V8 heap profile"),
        ("{\n  \"count\": 1\n}", "this is JSON"),
        ("\u{feff}events: Ir\r\nfn=main\r\n16 20\r\n", "Callgrind"),
        ("# Overhead  Command\n  99.00%  app  [.] work\n", "perf report"),
        ("PK\x03\x04\0", "unzip"),
        ("PERFILE2h\0\0\0", "perf.data"),
    ] {
        scratch.write("in", text);
        scratch.softstep("report in").fails_with(words);
    }
}
