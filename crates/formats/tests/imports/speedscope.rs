use softstep_formats::speedscope;
use softstep_profile::model::{Language, MAX_STACK_DEPTH};

use crate::support::*;

fn file(profiles: &[String]) -> String {
    let frames =
        r#"[{"name":"a"},{"name":"b","file":"b.py","line":3,"col":null},{"name":"gc_samples"}]"#;
    format!(
        "{{\n\"profiles\":[{}],\n\t\"shared\":{{\"frames\":{frames}}}\n}}\n",
        profiles.join(",")
    )
}

fn sampled(name: &str, unit: &str, weights: &str) -> String {
    format!(
        r#"{{"type":"sampled","name":"{name}","unit":"{unit}","samples":[[0,1],[0],[]],"weights":{weights}}}"#
    )
}

/// An event is `O` or `C`, a frame, `@` and a time in milliseconds.
fn evented(start: u32, events: &str) -> String {
    let events = events.split_whitespace().map(|event| {
        let (frame, at) = event[1..].split_once('@').unwrap();
        format!(r#"{{"type":"{}","frame":{frame},"at":{at}}}"#, &event[..1])
    });
    let events = Vec::from_iter(events).join(",");
    format!(
        r#"{{"type":"evented","unit":"milliseconds","startValue":{start},"events":[{events}]}}"#
    )
}

#[test]
fn each_unit_is_kept_and_survives_an_export() {
    for (unit, weights, wanted) in [
        ("seconds", "[0.003,0.002,0.001]", "6.0 ms of time"),
        ("milliseconds", "[3,2.5,0.5]", "6.0 ms of time"),
        ("microseconds", "[3000,2000,1000]", "6.0 ms of time"),
        ("nanoseconds", "[3e6,2e6,1e6]", "6.0 ms of time"),
        ("bytes", "[3,2,1]", "6 B of memory"),
        ("none", "[3,2,1]", "6 samples of unknown length"),
    ] {
        let profile = load(file(&[sampled("main", unit, weights)]));
        assert_eq!(total(&profile), wanted);
        assert_eq!(profile.functions.values().nth(1).unwrap().language, Some(Language::PYTHON));
        let mut again = Vec::new();
        speedscope::write(&profile, &mut again).unwrap();
        assert_eq!(
            (total(&load(&again)), stacks(&load(&again))),
            (wanted.into(), stacks(&profile))
        );
    }
    let mut counts = Vec::new();
    speedscope::write(&load("app 7 1.000000: 9 cycles: 10 f (/app)\n"), &mut counts).unwrap();
    assert_eq!(total(&load(counts)), "9 cycles");
}

#[test]
fn profiles_are_threads_and_the_active_one_s_unit_is_the_main_measure() {
    let profiles = [("x", "seconds"), ("heap", "bytes"), ("y", "milliseconds")]
        .map(|(name, unit)| sampled(name, unit, "[3,2,1]"));
    let text = file(&profiles);
    let profile = load(&text);
    assert_eq!(threads(&profile), ["0/0 x 6000.0 ms", "0/0 y 6.0 ms"]);
    assert_eq!(stacks(&profile), ["[unknown] 1001.0 ms", "a 2002.0 ms", "a;b 3003.0 ms"]);
    assert_eq!(totals(&text), ["time: 6006.0 ms of time", "memory: 6 B of memory"]);
    assert_eq!(
        threads(&load(text.replacen('{', r#"{"activeProfileIndex":1,"#, 1))),
        ["0/0 heap 6 B"]
    );
}

#[test]
fn events_become_samples_at_their_times_and_idle_gaps_do_not() {
    let text = file(&[
        evented(100, "O0@101 O1@102 C1@105 C0@106 O0@110 C0@110.5"),
        evented(120, "O1@120 C1@121"),
    ]);
    let profile = load(&text);
    assert_eq!(stacks(&profile), ["a 2.5 ms", "a;b 3.0 ms", "b 1.0 ms"]);
    assert_eq!(times_us(&profile), [2000, 5000, 6000, 10_500, 21_000]);
    assert_reads_the_same_however_saved(&text);
    assert_damage_never_panics(file(&[
        evented(0, "O0@1 C0@2"),
        sampled("x", "seconds", "[3,2,1]"),
    ]));
}

#[test]
fn a_file_that_breaks_the_rules_is_refused() {
    for (profile, words) in [
        (evented(0, "O0@2 C0@1"), "order of time"),
        (evented(0, "O0@1 O1@1 C0@2 C1@2"), "not innermost"),
        (evented(0, "C0@1"), "not innermost"),
        (evented(0, "O0@1"), "never closed"),
        (evented(0, "O3@1 C3@2"), "a frame that it does not hold"),
        (evented(0, &"O0@1 ".repeat(MAX_STACK_DEPTH + 1)), "limit of 65536 frames"),
        (sampled("x", "none", "[1,2]"), "one weight for each"),
        (sampled("x", "none", "[1,2,-3]"), "negative"),
        (sampled("x", "seconds", "[1,2,1e300]"), "292 years"),
        (sampled("x", "hours", "[1,2,3]"), "unknown variant `hours`"),
    ] {
        assert_refused(file(&[profile]), words);
    }
    let cut = r#"{"$schema":"https://www.speedscope.app/file-format-schema.json","shared":{"#;
    assert_refused(cut, "speedscope file: it is cut short");
}
