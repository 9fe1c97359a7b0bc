use softstep_profile::model::State;

use crate::support::*;

/// `(root)` calls `(idle)` and a function with no name, which calls `work`. Their ids are 1 to 4.
fn file(rest: &str) -> String {
    let node = |id, name, url, more| {
        format!(
            r#"{{"id":{id},"callFrame":{{"functionName":"{name}","url":"{url}","lineNumber":6}},{more}}}"#
        )
    };
    let nodes = [
        node(1, "(root)", "", r#""children":[2,3]"#),
        node(4, "work", "file:///srv/a.js", r#""hitCount":5,"parent":3"#),
        node(2, "(idle)", "", r#""hitCount":2"#),
        node(3, "", "file:///srv/a.js", r#""hitCount":1"#),
    ];
    format!(
        "{{\n\t\"nodes\":[{}],\n\"startTime\":5000,\"endTime\":21000{rest}}}\n",
        nodes.join(",\n")
    )
}

const TIMED: &str = r#","samples":[4,2,3,4],"timeDeltas":[3000,6000,-1000,4000]"#;

/// A chain of calls in the old form, with a hit in the innermost.
fn nested(depth: usize, rest: &str) -> String {
    let callers = r#"{"functionName":"f","children":["#.repeat(depth - 1);
    let leaf =
        r#"{"functionName":"g","id":9,"hitCount":4,"url":"a.js","lineNumber":7,"children":[]}"#;
    format!(r#"{{"head":{callers}{leaf}{},{rest}}}"#, "]}".repeat(depth - 1))
}

#[test]
fn a_sample_lasts_until_the_next_in_time() {
    let profile = load(file(TIMED));
    assert_eq!(total(&profile), "12.0 ms of wall time, summed over threads");
    let wanted = ["(anonymous a.js:7) 1.0 ms", "(anonymous a.js:7);work 8.0 ms", "(idle) 3.0 ms"];
    assert_eq!(stacks(&profile), wanted);
    assert_eq!(times_us(&profile), [8000, 9000, 12_000, 15_000]);
    assert_eq!(profile.states[profile.samples().nth(2).unwrap().state], State::Blocked(None));
    let work = profile.functions.values().find(|function| function.name == "work").unwrap();
    assert_eq!((profile.path_of(work.declared_in), work.first_line), (Some("/srv/a.js"), 7));
    assert_eq!(stacks(&load(format!(r#"{{"profile":{}}}"#, file(TIMED)))), wanted);
}

#[test]
fn without_times_the_whole_length_is_shared_out() {
    let wanted = ["(anonymous a.js:7) 2.0 ms", "(anonymous a.js:7);work 10.0 ms", "(idle) 4.0 ms"];
    assert_eq!(stacks(&load(file(""))), wanted);
    let profile = load(file(r#","samples":[2,2,2,3]"#));
    assert_eq!(stacks(&profile), ["(anonymous a.js:7) 4.0 ms", "(idle) 12.0 ms"]);
}

#[test]
fn the_old_form_has_seconds_and_is_as_deep_as_v8_s_stacks() {
    let stacks_of = |rest| stacks(&load(nested(2, rest)));
    assert_eq!(stacks_of(r#""startTime":10,"endTime":12"#), ["f;g 2000.0 ms"]);
    assert_eq!(stacks_of(r#""startTime":10,"endTime":10"#), ["f;g 4"]);
    let timed = r#""startTime":99,"endTime":99,"samples":[9,9],"timestamps":[1000,2000,7000]"#;
    assert_eq!(stacks_of(timed), ["f;g 6.0 ms"]);
    let deep = load(nested(300, timed));
    assert_eq!(deep.lines_of(deep.samples().next().unwrap().stack).count(), 300);
    assert_refused(nested(301, timed), "limit of 300");
}

#[test]
fn a_file_that_breaks_the_rules_is_refused() {
    assert_refused(file(r#","samples":[7],"timeDeltas":[1]"#), "its tree does not hold");
    assert_refused(file(r#","samples":[4,4],"timeDeltas":[1]"#), "fewer times");
    assert_refused(file(TIMED).replace(r#""id":2"#, r#""id":4"#), "one id");
    let cycle = file(TIMED).replace(r#""parent":3"#, r#""parent":3,"children":[3]"#);
    assert_refused(cycle, "its tree does not hold");
    assert_refused(&file(TIMED)[..200], ".cpuprofile: it is cut short");
}

#[test]
fn saving_changes_nothing_and_damage_never_panics() {
    assert_reads_the_same_however_saved(&file(TIMED));
    assert_damage_never_panics(file(TIMED));
    assert_damage_never_panics(nested(2, r#""startTime":10,"endTime":12"#));
}
