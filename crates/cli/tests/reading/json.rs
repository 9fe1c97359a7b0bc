//! `report --json` and `diff --json`.

use serde_json::{Value, json};

use crate::support::*;

const MS: u64 = 1_000_000;

#[test]
fn each_kind_of_report_has_its_rows() {
    let scratch = Scratch::new();
    let pack = |line: Value, own: u64, total: u64| json!({"function": "pack", "language": "python", "file": "shop.py", "line": line, "self": own * MS, "total": total * MS});
    for (flags, pointer, expected) in [
        ("--by function", "/functions/1", pack(Value::Null, 100, 400)),
        ("--by line", "/lines/3", pack(14.into(), 100, 100)),
        ("--callers deflate", "/callers/0", pack(Value::Null, 300, 300)),
        ("--callees serve", "/callees/0", pack(Value::Null, 100, 400)),
        ("--by file", "/files/0", json!({"name": "zlib/deflate.c", "total": 500 * MS})),
        ("--by library", "/libraries/1", json!({"name": "[own python code]", "self": 100 * MS})),
        ("--tree", "/tree/2", json!({"name": "pack", "depth": 2, "total": 400 * MS})),
        ("--by process", "/processes/0", json!({"pid": 20, "command": ["python3", "shop.py"]})),
        ("--by thread", "/threads/1", json!({"name": "logger", "tid": 22, "total": 200 * MS})),
        ("--by label:route", "/labels/2", json!({"name": "/search", "total": 100 * MS})),
        (
            "-n 1",
            "",
            json!({"unit": "nanoseconds", "total": 700 * MS, "unfiltered_total": 1900 * MS}),
        ),
    ] {
        let text = scratch.softstep(&format!("report shop --state running --json {flags}")).text();
        let report: Value = serde_json::from_str(&text).unwrap();
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(report.pointer(&format!("{pointer}/{key}")), Some(value), "{flags}: {text}");
        }
    }
}

#[test]
fn a_difference_has_its_figures_and_keeps_its_status() {
    let scratch = Scratch::new();
    scratch.write("a", "main;hot 3000\nmain;rest 7000\n");
    scratch.write("b", "main;hot 4000\nmain;rest 7000\n");
    for (limit, status) in [(5, 1), (20, 0)] {
        let run = scratch.softstep(&format!("diff a b --json --fail-above {limit}%"));
        assert_eq!(run.code, Some(status));
        let difference: Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(difference["regression"].is_string(), status == 1);
        let hot = &difference["functions"][0];
        let fields = ["before", "after", "significant"].map(|key| &hot["self"][key]);
        assert_eq!(json!([hot["name"], fields]), json!(["hot", [3000 * MS, 4000 * MS, true]]));
        assert!((hot["self"]["change"].as_f64().unwrap() - 0.1).abs() < 1e-9, "{hot}");
        assert_eq!(difference["total"]["after"], 11_000 * MS);
    }
}
