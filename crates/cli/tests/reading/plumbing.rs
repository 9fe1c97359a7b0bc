//! A runtime's plumbing is hidden by default, and charged to the frame that called it.

use serde_json::Value;
use softstep_profile::file::event::{Ending, Mode, State};

use crate::script::Script;
use crate::support::*;

/// `P:`, `J:`, `R:` and `C:` put a function in CPython, HotSpot, CRuby or the C library.
pub fn with_modules(stack: &str) -> String {
    let frames = stack.split(';').map(|frame| match frame.split_at_checked(2) {
        Some(("P:", name)) => format!("{name}@/usr/bin/python3.11"),
        Some(("J:", name)) => format!("{name}@/jdk/lib/server/libjvm.so"),
        Some(("R:", name)) => format!("{name}@/usr/lib/libruby.so.3.1"),
        Some(("C:", name)) => format!("{name}@/lib/libc.so.6"),
        _ => frame.into(),
    });
    Vec::from_iter(frames).join(";")
}

const PYTHON: &str =
    "P:_start;C:__libc_start_main;P:Py_RunMain;P:_PyEval_EvalFrameDefault;main|app.py|3";
const JVM: &str = "C:clone3;C:start_thread;J:thread_native_entry";

fn recording(stacks: &[String]) -> Scratch {
    let mut script = Script::new("app", Mode::Cpu);
    script.process(1, 0, "app", (0, 1000), Ending::Exited(0));
    for (index, stack) in (0..).zip(stacks) {
        script.run(1, (10 * index, 10 * index + 10), &with_modules(stack), &[]);
    }
    let scratch = Scratch::new();
    scratch.write("out.softstep", script.finish());
    scratch
}

fn cases() -> Vec<(String, &'static str)> {
    let java = format!("{JVM};J:JavaCalls::call_helper;a.App.run|a/App.java|5");
    let numpy = "DOUBLE_add@/venv/site-packages/numpy/_umath.so";
    vec![
        (format!("{PYTHON};P:_PyType_Lookup"), "main"),
        (
            format!("{PYTHON};P:f;P:_PyEval_EvalFrameDefault;g|app.py|9;P:h;C:malloc;C:brk"),
            "main;g",
        ),
        (format!("{PYTHON};P:f;{numpy};C:memcpy"), "main;DOUBLE_add;memcpy"),
        (format!("{PYTHON};P:f;{numpy};P:PyFloat_FromDouble;C:malloc"), "main;DOUBLE_add"),
        (format!("{PYTHON};P:time_sleep;C:nanosleep;C:clock_nanosleep"), "main;nanosleep"),
        (
            format!("{PYTHON};P:_Py_RunGC;P:gc_collect_main;P:visit;C:free"),
            "main;[garbage collection]",
        ),
        (
            format!("{PYTHON};P:gc_collect_main;P:f;__del__|app.py|20"),
            "main;[garbage collection];__del__",
        ),
        (format!("{PYTHON};P:builtin_exec;P:_PyAST_Compile;P:f"), "main;[compiling]"),
        ("P:_start;C:__libc_start_main;P:Py_Initialize".into(), "[Python runtime]"),
        ("P:_start;C:__libc_start_main;P:Py_Initialize;C:read".into(), "[Python runtime];read"),
        (
            "host@/app/host;PyRun_SimpleString@/app/host;main|app.py|3;_PyLong_New@/app/host"
                .into(),
            "host;main",
        ),
        (
            format!("{java};a.App$$Lambda$1.get|a/App.java;a.App.lambda$0|a/App.java|6"),
            "a.App.run;a.App.lambda$0",
        ),
        (
            format!("{java};Java_a_App_zip@/app/libzip4j.so;J:jni_NewString"),
            "a.App.run;Java_a_App_zip",
        ),
        (format!("{JVM};J:GangWorker::run;J:G1ParTask::work"), "[garbage collection]"),
        (
            format!("{JVM};J:CompileBroker::invoke_compiler_on_method;J:Compile::Optimize"),
            "[compiling]",
        ),
        ("C:start_thread;Shop#call|shop.rb|4;R:rb_str_dup;C:memmove".into(), "Shop#call"),
        ("C:start_thread;compress@/app/tool;C:malloc".into(), "start_thread;compress;malloc"),
    ]
}

#[test]
fn each_stack_keeps_the_program_s_frames_and_plain_names() {
    for (stack, expected) in cases() {
        // A runtime counts only if the profile has some of its language.
        let others = ["f|a.py|1", "f|A.java|1", "f|a.rb|1"].map(String::from);
        let scratch = recording(&[&others[..], &[stack]].concat());
        let folded = scratch.softstep("export -f folded --frames program --from 30ms").text();
        assert_eq!(folded, format!("{expected} 10\n"));
    }
}

#[test]
fn hiding_changes_no_total_and_only_reports_hide_by_default() {
    let scratch = recording(&Vec::from_iter(cases().into_iter().map(|case| case.0)));
    let report = |flags: &str| -> Value {
        serde_json::from_str(&scratch.softstep(&format!("report --json{flags}")).text()).unwrap()
    };
    let (hidden, all) = (report(""), report(" --frames all"));
    let rows = |report: &Value| report["functions"].as_array().unwrap().clone();
    let total_of = |report: &Value, name: &Value| {
        rows(report).iter().find(|row| row["name"] == *name).map(|row| row["total"].clone())
    };
    for report in [&hidden, &all] {
        assert_eq!(report["total"], 170_000_000);
        assert_eq!(
            rows(report).iter().map(|row| row["self"].as_u64().unwrap()).sum::<u64>(),
            170_000_000
        );
    }
    let in_a_language =
        Vec::from_iter(rows(&hidden).into_iter().filter(|row| !row["file"].is_null()));
    assert_eq!(in_a_language.len(), 6);
    for row in in_a_language {
        assert_eq!(total_of(&all, &row["name"]), Some(row["total"].clone()), "{row}");
    }
    let evaluator = "_PyEval_EvalFrameDefault";
    assert!(
        total_of(&all, &evaluator.into()).is_some()
            && total_of(&hidden, &evaluator.into()).is_none()
    );
    assert!(scratch.softstep("export -f folded").text().contains(evaluator));
}

#[test]
fn options_name_the_functions_that_a_report_shows() {
    let scratch = recording(&Vec::from_iter(cases().into_iter().map(|case| case.0).take(8)));
    let rows = scratch.softstep("report --callers sleep").rows();
    assert_eq!(rows.last().unwrap(), "10.0 ms 12.5% 10.0 ms 12.5% main");
    for (function, kept) in [("[garbage*", "25.0%"), ("_PyType_Lookup", "12.5%")] {
        let rows = scratch.softstep(&format!("report --function {function}")).rows();
        assert_has_rows(&rows, &[&format!("The filters keep {kept} of 80.0 ms")]);
    }
    let run = scratch.softstep("report --callers _PyType_Lookup");
    assert!(run.stderr.contains("--frames all"), "{run:?}");
}

#[test]
fn a_runtime_that_could_not_be_read_keeps_its_native_frames() {
    let scratch = recording(&["P:Py_RunMain;P:_PyType_Lookup".into()]);
    let rows = scratch.softstep("report").rows();
    assert_has_rows(&rows, &["10.0 ms 100.0% 10.0 ms 100.0% _PyType_Lookup"]);
}

#[test]
fn a_collector_s_thread_that_sleeps_is_not_collecting() {
    let mut script = Script::new("java", Mode::Wall);
    script.process(1, 0, "java", (0, 100), Ending::Exited(0));
    let worker = with_modules(&format!("{JVM};J:GangWorker::run;C:sem_wait"));
    script.run(1, (0, 10), &worker, &[]);
    script.run(1, (10, 11), "App.main|App.java|1", &[]);
    script.wait(1, (11, 100), &worker, State::blocked_in("futex"));
    let scratch = Scratch::new();
    scratch.write("out.softstep", script.finish());
    assert_eq!(
        scratch.softstep("export -f folded --frames program").rows(),
        ["App.main 1", "[Java runtime] 89", "[garbage collection] 10"]
    );
}

#[test]
fn a_library_is_a_package_a_gem_or_a_shared_object() {
    let scratch = recording(&[
        format!(
            "{PYTHON};apply|/v/site-packages/pandas/core/frame.py|1;get|/usr/lib/python3.11/re.py|1"
        ),
        "call|/g/gems/3.1.0/gems/rack-3.0/lib/rack.rb|1;deflate@/lib/libz.so.1".into(),
        "org.apache.commons.io.Files.copy|Files.java|1;java.util.HashMap.get|HashMap.java|1".into(),
    ]);
    let report = scratch.softstep("report --by library").text();
    let mut names = Vec::from_iter(report.lines().skip(3).map(|line| &line[43..]));
    names.sort();
    let expected = "Python's standard library;[own python code];java.util;libz.so.1;org.apache.commons;pandas;rack-3.0";
    assert_eq!(names.join(";"), expected);
}
