//! `annotate`: which function, which file, and what each line costs.

use std::fs;

use softstep_profile::file::event::{Ending, Event, Fingerprint, Mode};
use softstep_symbols::source::SourceFile;

use crate::script::Script;
use crate::support::{Scratch, assert_has_rows};

const RECORDED_PATH: &str = "/gone/shop/cart/total.py";

const SOURCE: &str = "\
def price(items):
    if items:
        rest = price(items[1:])
        tax = lookup(items[0])
        return rest + tax * 1.2
    return 0

def lookup(item):
    return 1
";

const ROWS: [&str; 7] = [
    "Cart.price: self 60.0 ms (60.0%), total 90.0 ms (90.0%)",
    "1 def price(items):",
    "2 if items:",
    "70.0 ms 70.0% 3 rest = price(items[1:])",
    "30.0 ms 30.0% 4 tax = lookup(items[0])",
    "60.0 ms 60.0% 60.0 ms 60.0% > 5 return rest + tax * 1.2",
    "6 return 0",
];

/// A profile of `SOURCE`, whose recorder read `recorded` in that file.
fn profile(command: &str, recorded: Option<&str>) -> Vec<u8> {
    let mut script = Script::new(command, Mode::Cpu);
    script.process(1, 0, command, (0, 100), Ending::Exited(0));
    let [recurse, call, multiply] = [3, 4, 5].map(|it| format!("Cart.price|{RECORDED_PATH}|{it}"));
    script.run(1, (0, 40), &format!("main;{recurse};{recurse};{multiply}"), &[]);
    script.run(1, (40, 60), &format!("main;{multiply}"), &[]);
    script.run(1, (60, 90), &format!("main;{recurse};{call};lookup|{RECORDED_PATH}|9"), &[]);
    script.run(1, (90, 100), "main;tax::price|/gone/tax.cpp|2", &[]);
    if let Some(text) = recorded {
        script.push(Event::Fingerprint(Fingerprint {
            file: RECORDED_PATH.into(),
            found_at: None,
            checksum: SourceFile::from_bytes(text.into()).checksum(),
            is_newer_than_code: false,
        }));
    }
    script.finish()
}

fn scratch_with(recorded: Option<&str>, files: &[(&str, &[u8])]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("out.softstep", profile("shop", recorded));
    for (name, contents) in files {
        fs::create_dir_all(scratch.path(name).parent().unwrap()).unwrap();
        scratch.write(name, contents);
    }
    scratch
}

#[test]
fn lines_count_recursion_once_however_the_file_was_saved() {
    let variants = [
        SOURCE.into(),
        SOURCE.replace('\n', "\r\n"),
        format!("\u{feff}{SOURCE}"),
        SOURCE.trim_end().into(),
    ];
    for text in variants {
        let scratch = scratch_with(Some(SOURCE), &[("total.py", text.as_bytes())]);
        let run = scratch.softstep("annotate Cart.price");
        assert_eq!(run.stderr, "");
        let rows = run.rows();
        assert_has_rows(&rows, &ROWS);
        assert_eq!(rows.last().unwrap(), ROWS[6]);
    }
}

#[test]
fn tabs_become_spaces_and_no_byte_acts_on_the_terminal() {
    let text = b"def price():\n\tif a:\t# \xe9 \x1b[2J\n\t\tb\n\t\tc\n";
    let shown = scratch_with(None, &[("total.py", text)]).softstep("annotate Cart.price").text();
    assert!(shown.contains("2          if a:   # \u{fffd} \\u{1b}[2J\n"), "{shown}");
    assert!(shown.contains("> 5  (past the end of the file)\n"), "{shown}");
}

#[test]
fn filters_apply_to_the_lines() {
    let scratch = scratch_with(Some(SOURCE), &[("total.py", SOURCE.as_bytes())]);
    let rows = scratch.softstep("annotate Cart.price --function lookup").rows();
    let wanted = ["30.0 ms 100.0% > 4 tax = lookup(items[0])", "5 return rest + tax * 1.2"];
    assert_has_rows(&rows, &wanted);
}

#[test]
fn the_end_of_a_name_matches_and_a_wrong_name_gets_near_ones() {
    let scratch = scratch_with(None, &[]);
    let native = "tax::price: self 10.0 ms (10.0%), total 10.0 ms (10.0%)";
    assert_has_rows(&scratch.softstep("annotate price").rows(), &[ROWS[0], native]);
    let first = scratch.softstep("annotate *ice -n1").rows();
    assert_has_rows(&first, &[ROWS[0], "... and 1 more; --limit 0 shows all"]);
    scratch.softstep("annotate prcie").fails_with("did you mean 'Cart.price', 'tax::price'?");
    scratch.softstep("annotate zebra").fails_with("`softstep report` lists");
}

#[test]
fn without_source_the_costs_remain_with_the_reason() {
    let scratch = scratch_with(None, &[]);
    let reason = format!(
        "No source: {RECORDED_PATH} was not found; name the folder that holds it with --source-path"
    );
    let rows = scratch.softstep("annotate Cart.price --asm").rows();
    assert_has_rows(&rows, &["70.0 ms 70.0% 3", "60.0 ms 60.0% 60.0 ms 60.0% > 5", &reason]);
    assert!(rows.iter().any(|row| row.starts_with("No instructions: it was interpreted")));

    fs::File::create(scratch.path("total.py")).unwrap().set_len(17 << 20).unwrap();
    assert!(scratch.softstep("annotate Cart.price").text().contains("larger than 16 MiB"));
    fs::remove_file(scratch.path("total.py")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, scratch.path("total.py"), rustix::fs::Mode::RWXU)
        .unwrap();
    assert!(scratch.softstep("annotate Cart.price").text().contains("not a regular file"));
    assert_eq!(scratch.softstep("annotate Cart.price --source-path absent").code, Some(2));
}

#[test]
fn among_files_of_one_name_the_fingerprint_decides_and_then_the_path() {
    let edited = SOURCE.replace("1.2", "1.3");
    let files = [("a/total.py", SOURCE.as_bytes()), ("b/c/cart/total.py", edited.as_bytes())];
    let found = |recorded, flags: &str| {
        let text =
            scratch_with(recorded, &files).softstep(&format!("annotate Cart.price{flags}")).text();
        files.map(|(path, _)| text.contains(path))
    };
    assert_eq!(found(Some(SOURCE), ""), [true, false]);
    assert_eq!(found(None, ""), [false, true]);
    assert_eq!(found(Some(SOURCE), " --source-path b"), [false, true]);

    let namesake = scratch_with(None, &[("total.py", b"def other():\n    pass\n")]);
    let text = namesake.softstep("annotate Cart.price").text();
    assert!(text.contains("does not seem to hold this function") && !text.contains("other"));
}

#[test]
fn code_without_a_name_gets_a_moved_file_but_not_another_packages() {
    let mut script = Script::new("app", Mode::Cpu);
    script.process(1, 0, "app", (0, 10), Ending::Exited(0));
    let stack = "<module>|/gone/app.py|1;<lambda>|/gone/json/__init__.py|1;\
        rand::fill::{{closure}}|/gone/rand/src/lib.rs|1";
    script.run(1, (0, 10), stack, &[]);
    let files = ["app.py", "cart/__init__.py", "src/lib.rs"].map(|name| (name, &b"text\n"[..]));
    let scratch = scratch_with(None, &files);
    scratch.write("out.softstep", script.finish());
    let has_source =
        |name| scratch.softstep(&format!("annotate {name}")).text().contains("1  text");
    assert_eq!(["<module>", "<lambda>", "{{closure}}"].map(has_source), [true, false, false]);
}

#[test]
fn a_change_is_certain_only_with_a_fingerprint_which_a_merge_keeps() {
    let edited = SOURCE.replace("1.2", "1.3");
    let files = [("total.py", edited.as_bytes())];
    let warning = |scratch: &Scratch, file: &str| {
        scratch.softstep(&format!("annotate Cart.price {file}")).stderr
    };
    let old = scratch_with(None, &files);
    assert!(warning(&old, "out.softstep").contains("may have changed"));
    fs::File::open(old.path("total.py")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(warning(&old, "out.softstep"), "");

    let scratch = scratch_with(Some(SOURCE), &files);
    assert!(warning(&scratch, "out.softstep").contains("has changed since the recording"));
    scratch.write("later", profile("later", Some(&edited)));
    scratch.softstep("merge -o both out.softstep later").text();
    assert!(warning(&scratch, "both").contains("since some of the profile's recordings"));
}

#[test]
fn a_long_cold_stretch_folds_unless_asked_not_to() {
    let text = format!("int price() {{\n  hot();\n{}}}\nint other;\n", "  cold();\n".repeat(50));
    let scratch = scratch_with(None, &[("tax.cpp", text.as_bytes())]);
    let folded = scratch.softstep("annotate tax::price").rows();
    assert_has_rows(&folded, &["6 cold();", "... 46 lines", "53 }", ""]);
    assert_has_rows(&scratch.softstep("annotate tax::price --unfold").rows(), &["30 cold();"]);
}

#[test]
fn an_import_has_its_lines_too() {
    let scratch = scratch_with(None, &[("total.py", SOURCE.as_bytes())]);
    scratch.softstep("export --format pprof -o cpu.pb.gz").text();
    assert_has_rows(&scratch.softstep("annotate Cart.price cpu.pb.gz").rows(), &ROWS);
}
