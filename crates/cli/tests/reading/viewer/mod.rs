//! The viewer: the page in each browser, whose tests are in `viewer/tests`, and the command.

mod command;
mod profiles;

use std::fs::File;
use std::process::Command;
use std::time::SystemTime;

use serde_json::{Value, json};
use softstep_profile::model::Unit;

use crate::script::{self, HOSTILE_NAMES};
use crate::support::*;

#[test]
fn the_page_and_the_exports_work_in_chromium_and_in_their_own_readers() {
    run_in_browser("chromium", "viewer/tests/all.js");
}

#[test]
fn the_page_works_in_firefox() {
    run_in_browser("firefox", "viewer/tests/page.js");
}

fn run_in_browser(browser: &str, tests: &str) {
    if lacks(&["node", browser, "viewer/node_modules"]) {
        return;
    }
    let scratch = Scratch::new();
    write_exports(&scratch);
    write_pages_with_source(&scratch);
    write_comparison(&scratch);
    write_heaps(&scratch);
    let mut node = Command::new("node");
    scratch.run(node.arg(in_repository(tests)).env("VIEWER_BROWSER", browser)).text();
}

fn write_exports(scratch: &Scratch) {
    scratch.write("names.json", serde_json::to_string(&HOSTILE_NAMES).unwrap());
    scratch.write("imported", "main;a 3\nmain;b 1\n");
    scratch.write("novel", script::novel());
    scratch.write("build", profiles::build());
    scratch.write("overlapping", profiles::overlapping());
    scratch.write("flat", profiles::flat());
    for file in ["shop", "hostile", "imported"] {
        for (format, extension) in
            [("svg", "svg"), ("speedscope", "speedscope.json"), ("firefox", "firefox.json")]
        {
            scratch.softstep(&format!("export {file} -f {format} -o {file}.{extension}")).text();
        }
    }
    for file in ["shop", "hostile", "imported", "novel", "build", "overlapping", "flat"] {
        scratch.softstep(&format!("export {file} -o {file}.html")).text();
    }
    scratch
        .write("languages", "main;a (a.js:1);b (b.php:1);c (c.py:1);d (d.rb:1);e (E.java:1) 1\n");
    scratch.softstep("export languages -o languages.html").text();
    scratch.write("steps", crate::critical_path::build().finish());
    scratch.softstep("export steps -o steps.html").text();
    scratch.softstep("view steps --critical-path --no-open -o path.html").text();
    scratch.write("gathering", crate::tasks::gathering("page"));
    scratch.softstep("view gathering --no-open -o threads.html").text();
    scratch.softstep("export gathering --tasks -o tasks.html").text();
    scratch.softstep("export novel -o energy.html --measure energy").text();
    scratch.softstep("export shop -o empty.html --function absent").text();
}

fn write_pages_with_source(scratch: &Scratch) {
    scratch.write("shop.py", profiles::SHOP_PY);
    scratch.softstep("export shop --source -o shop-changed.html").text();
    File::open(scratch.path("shop.py")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    scratch.softstep("export shop --source -o shop-source.html").text();
}

fn write_comparison(scratch: &Scratch) {
    let old = [("steady", 500), ("parse", 200), ("legacy", 300)];
    let new = [("steady", 520), ("parse", 700), ("cache", 200)];
    scratch.write("old", profiles::run_of("shop-1", &old));
    scratch.write("new", profiles::run_of("shop-2", &new));
    scratch.softstep("view old new --no-open -o changes.html").text();
    scratch.write("diff-Amounts.txt", scratch.softstep("diff old new").text());
    scratch.write("diff-Shares.txt", scratch.softstep("diff old new --shares").text());
}

/// Also writes what `report` finds in some ranges, beside the views that should show the same.
fn write_heaps(scratch: &Scratch) {
    scratch.write("leaky", script::leaky());
    scratch.softstep("view leaky --no-open -o leaky.html").text();
    scratch.write("noisy", profiles::noisy());
    scratch.softstep("export noisy --measure peak -o noisy.html").text();
    let ranges = [(1, 2900), (2500, 5900), (6050, 6070), (6100, 9500)];
    let cases = ["allocated", "live", "peak"].into_iter().flat_map(|it| ranges.map(|ms| (it, ms)));
    let reports = cases.map(|(measure, (from, to))| {
        let options = format!("--measure {measure} --from {from}ms --to {to}ms");
        let text = scratch.softstep(&format!("report noisy --json {options}")).text();
        let report: Value = serde_json::from_str(&text).unwrap();
        let rows = report["functions"].as_array().unwrap().iter().filter(|row| row["self"] != 0);
        let rows = rows.map(|row| {
            let size = Unit::Bytes.text(row["self"].as_u64().unwrap());
            format!("{} {size}", row["name"].as_str().unwrap())
        });
        let fragment = format!("#measure={measure}&range={from}_{to}");
        json!({"fragment": fragment, "rows": Vec::from_iter(rows)})
    });
    scratch.write("noisy.json", Value::from_iter(reports).to_string());
}
