//! The measures of a recording with memory, in every command.

use crate::script::{self, MIB};
use crate::support::*;

fn scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("leaky", script::leaky());
    scratch
}

/// The functions that have a self value, each with that in this unit.
fn leaves(scratch: &Scratch, options: &str, unit: u64) -> String {
    let text = scratch.softstep(&format!("report leaky --json --measure {options}")).text();
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["self"] != 0);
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
