//! `annotate` on real programs: hot lines in each language, instructions, and changed source.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::support::*;

/// One row of a listing.
#[derive(Debug)]
struct Row {
    self_ms: f64,
    total_ms: f64,
    text: String,
}

/// A folder with one of the programs in it, under this name.
fn folder_with(program: &str, name: &str) -> Folder {
    let folder = Folder::new();
    fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
    fs::copy(format!("{SOURCES}/programs/hot_lines/{program}"), folder.path(name)).unwrap();
    folder
}

fn annotate(folder: &Folder, arguments: &[&str]) -> Finished {
    folder.softstep(&[&["annotate"], arguments].concat()).success()
}

/// The lines that start with the columns of costs.
fn rows(listing: &str) -> Vec<Row> {
    let ms = |cell: &str| cell.split_whitespace().next().map_or(Some(0.0), |it| it.parse().ok());
    let row = |line: &str| {
        let text = line.get(44..)?.trim().to_owned();
        Some(Row { self_ms: ms(&line[..20])?, total_ms: ms(&line[21..41])?, text })
    };
    listing.lines().filter_map(row).collect()
}

/// Each marked line of `work`, with its two neighbours, must have the CPU time that the program
/// measured around it.
#[track_caller]
fn check_hot_lines(folder: &Folder, command: &[&str]) {
    let measured = folder.record(&[], command).success().stdout;
    let run = annotate(folder, &["work", "-n1"]);
    let rows = rows(&run.stdout);
    let truths = Vec::from_iter(measured.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
    for (mark, truth) in [(" first", truths[0]), (" second", truths[1])] {
        let at = rows.iter().position(|row| row.text.ends_with(mark));
        let near = &rows[at.unwrap_or_else(|| panic!("no{mark} in {run:?}")) - 1..][..3];
        // The total of a line that calls a block or a closure holds the lines of that.
        let totals = near.iter().map(|row| row.total_ms);
        let is_block = near[0].text.contains('|');
        let found = if is_block { totals.fold(0.0, f64::max) } else { totals.sum() };
        eprintln!("{command:?}{mark}: {found:.1} of {truth:.1} ms");
        assert!(found >= 0.9 * truth && found < 1.2 * truth, "{truth} ms{mark}:\n{}", run.stdout);
        assert!(near[1].total_ms > 0.2 * truth, "{truth} ms{mark}:\n{}", run.stdout);
    }
    assert_eq!(run.stderr, "");
}

#[test]
fn hot_lines_in_c_and_the_instructions_of_an_inlined_function() {
    let folder = folder_with("hot.c", "hot.c");
    folder.run(&["gcc", "-O2", "-g", "hot.c", "-o", "hot"]).success();
    check_hot_lines(&folder, &["./hot"]);

    let inlined = annotate(&folder, &["mix", "--asm"]).stdout;
    assert!(inlined.contains("inlined in work") && inlined.contains("% 1000003;"), "{inlined}");
    assert!(!inlined.contains("999983") && inlined.contains("charged to the next instruction"));
    let sum: f64 = rows(&inlined).iter().map(|row| row.self_ms).sum();
    assert_near("mix", sum, folder.profile().ms_under(&["mix"]), 3.0);
}

#[test]
fn hot_lines_in_rust() {
    let folder = folder_with("hot.rs", "hot.rs");
    folder.run(&["rustc", "-O", "-g", "hot.rs"]).success();
    check_hot_lines(&folder, &["./hot"]);
    // Rust calls other crates through the global offset table.
    let listing = annotate(&folder, &["work", "--asm", "--unfold"]).stdout;
    assert!(listing.contains("] <std::io::stdio::_print>"), "{listing}");
}

#[test]
fn hot_lines_in_python() {
    for python in crate::python::cpythons() {
        let folder = folder_with("hot.py", "hot.py");
        check_hot_lines(&folder, &[&python, "hot.py"]);
        // The interpreter's time is the line's own, and yet its loop can be annotated.
        let lines = rows(&annotate(&folder, &["work"]).stdout);
        assert!(lines.iter().map(|row| row.self_ms).sum::<f64>() > 500.0, "{lines:#?}");
        let listing = annotate(&folder, &["_PyEval_EvalFrameDefault", "--asm"]).stdout;
        assert!(rows(&listing).iter().any(|row| row.self_ms > 0.0), "{listing}");
    }
}

#[test]
fn hot_lines_in_ruby() {
    crate::ruby::for_each_ruby(|ruby| {
        let folder = folder_with("hot.rb", "hot.rb");
        check_hot_lines(&folder, &[ruby, &["hot.rb"]].concat());
        let has_note = annotate(&folder, &["count_down"]).stdout.contains("Ruby's JIT compiler");
        assert_eq!(has_note, ruby.contains(&"--yjit"));
    });
}

#[test]
fn hot_lines_in_java_whose_source_is_in_a_module() {
    need!(installed(java::DEBIAN));
    let source = "core/src/main/java/shop/Hot.java";
    let folder = folder_with("Hot.java", source);
    let javac = format!("{}/bin/javac", java::DEBIAN);
    folder.run(&[&javac, "--release", "8", "-Xlint:all", "-Werror", "-d", ".", source]).success();
    for home in sized(&[17, 25][..], &[8, 11, 17, 21, 25]).iter().filter_map(|&it| java::jdk(it)) {
        let java = format!("{home}/bin/java");
        check_hot_lines(&folder, &[&java, "shop.Hot"]);
        // The load's line has the cache misses, although they hold up the next instruction.
        let rows = rows(&annotate(&folder, &["Hot.chase"]).stdout);
        let all: f64 = rows.iter().map(|row| row.total_ms).sum();
        let load = rows.iter().find(|row| row.text.ends_with("// load")).unwrap();
        assert!(load.total_ms > 0.7 * all, "{home}: {rows:#?}");
        // Debian has the JDK's source in a package of its own.
        if home != java::DEBIAN {
            let listing = annotate(&folder, &["Arrays.setAll"]).stdout;
            assert!(listing.contains("void setAll(int[] array"), "{listing}");
        }
    }
}

#[test]
fn instructions_cover_calls_and_cold_parts_of_the_recorded_build_even_if_it_is_stripped() {
    let folder = folder_with("split.c", "split.c");
    folder.run(&["gcc", "-O2", "-g", "split.c", "-o", "split"]).success();
    let profile = folder.profile_of(Setup::Plain, &["./split"]);
    let check = |flags: &[&str]| {
        let listing = annotate(&folder, &[&["work", "--asm"], flags].concat()).stdout;
        assert_eq!(listing.matches("/split at 0x").count(), 2, "{listing}");
        let rows = rows(&listing);
        let sum: f64 = rows.iter().map(|row| row.total_ms).sum();
        assert_near("work", sum, profile.ms_under(&["work"]), 3.0);
        let call = rows
            .into_iter()
            .filter(|row| row.text.contains("call "))
            .max_by(|a, b| a.total_ms.total_cmp(&b.total_ms));
        let call = call.unwrap();
        assert_near("call", call.total_ms, profile.ms_under(&["callee"]), 10.0);
        (call.text, listing)
    };
    let (call, listing) = check(&[]);
    assert!(call.ends_with("<callee>") && listing.contains("split.c:13  callee();"), "{listing}");

    let elsewhere = Folder::new();
    folder.run(&["strip", "split", "-o", elsewhere.path("split").to_str().unwrap()]).success();
    folder.run(&["gcc", "-O1", "-g", "split.c", "-o", "split"]).success();
    let refused = annotate(&folder, &["work", "--asm"]).stdout;
    assert!(refused.contains("is not the build that was recorded"), "{refused}");
    let (call, listing) = check(&["--source-path", elsewhere.path("").to_str().unwrap()]);
    assert!(call.contains("<split+0x"), "{listing}");
}

#[test]
fn an_edit_is_a_change_and_a_touch_is_none() {
    let folder = folder_with("split.c", "split.c");
    folder.run(&["gcc", "-O2", "-g", "split.c", "-o", "split"]).success();
    folder.record(&[], &["./split"]).success();
    let (original, warning) = (folder.read("split.c"), || annotate(&folder, &["work"]).stderr);
    folder.write("split.c", String::from_utf8_lossy(&original).replace("sink++", "sink--"));
    assert!(warning().contains("split.c has changed since the recording"));

    folder.write("split.c", original);
    let later = SystemTime::now() + Duration::from_secs(1);
    fs::File::open(folder.path("split.c")).unwrap().set_modified(later).unwrap();
    assert_eq!(warning(), "");
    folder.record(&[], &["./split"]).success();
    assert!(warning().contains("was written after the program was built or started"));
}

#[test]
fn a_script_that_is_edited_while_it_runs_is_not_taken_for_what_ran() {
    need!(installed("/usr/bin/python3"));
    let folder = Folder::new();
    let script = "import time\ndef work():\n  while time.process_time() < 0.2: pass\n\
        time.sleep(0.05)\nopen(__file__, 'a').write('# More.')\nwork()\n";
    folder.write("app.py", script);
    folder.record(&[], &["/usr/bin/python3", "app.py"]).success();
    // Which of the two warnings it is depends on whether the first sample came before the edit.
    assert!(annotate(&folder, &["work"]).stderr.contains("app.py "));
}
