//! Frames are named after the code that really ran.

use std::fs;

use crate::python::folder_with_programs;
use crate::support::*;

#[test]
fn libraries_loaded_in_turn_at_one_address_keep_their_own_names() {
    for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let [first, other] = ["in_first", "in_other"].map(|name| {
            program_with("plugins", &format!("gcc -shared -fPIC {flag} -DPLUGIN={name}"))
        });
        let profile =
            Folder::new().profile_of(Setup::Plain, &[&program("plugins"), &first, &other, &first]);
        profile.assert_ms(&["main", "run", "in_first"], 800.0);
        profile.assert_ms(&["main", "run", "in_other"], 400.0);
    }
}

#[test]
fn each_image_of_a_process_has_its_own_addresses() {
    let [first, second] = ["gcc -no-pie", "gcc -no-pie -Dalpha=gamma_"]
        .map(|compiler| program_with("work", compiler));
    let profile = Folder::new()
        .profile_of(Setup::Plain, &[&first, "alpha:400", "exec", &second, "alpha:400"]);
    profile.assert_ms(&["alpha"], 400.0);
    profile.assert_ms(&["gamma_"], 400.0);
}

#[test]
fn a_binary_that_is_written_over_keeps_its_own_names() {
    for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let old = program_with("work", &format!("gcc {flag}"));
        let new = program_with("work", &format!("gcc {flag} -Dalpha=impostor"));
        let folder = Folder::new();
        let script = format!("cp {old} app; ./app alpha:400; cat {new} > app");
        let profile = folder.profile_of(Setup::Plain, &["sh", "-c", &script]);
        assert_eq!(profile.ms_under(&["impostor"]), 0.0);
        profile.overrun.assert_ms("the time", profile.ms_where(|_| true), 400.0, 15.0);
        profile.assert_ms(&["alpha"], 400.0);
    }
}

#[test]
fn a_binary_deleted_before_the_end_is_still_named() {
    let script = format!("cp {} app; ./app alpha:400 system:'sleep 1'; rm app", program("work"));
    Folder::new()
        .profile_of(Setup::Plain, &["sh", "-c", &script])
        .assert_ms(&["main", "alpha"], 400.0);
}

#[test]
fn a_stripped_function_is_one_frame_and_comes_with_advice() {
    let folder = Folder::new();
    folder.run(&["strip", &program("work"), "-o", "app"]).success();
    let symbols = folder.run(&["nm", &program("work")]).success().stdout;
    let alpha = symbols.lines().find_map(|line| line.strip_suffix(" t alpha")).unwrap();
    let summary = folder.record(&[], &["./app", "alpha:400"]).success().stderr;
    folder.profile().assert_ms(&[&format!("app+0x{}", alpha.trim_start_matches('0'))], 400.0);
    assert!(summary.contains("-g"), "{summary}");
}

#[test]
fn inlined_functions_are_frames() {
    let profile = Folder::new().profile_of(Setup::Plain, &[&program("work"), "alpha:400"]);
    assert!(profile.ms_under(&["main", "alpha", "burn", "spin"]) > 300.0);
}

#[test]
fn generated_code_is_named_by_its_perf_map() {
    let folder = Folder::new();
    let map = folder.record(&[], &[&program("jit")]).success().stdout;
    fs::remove_file(map.trim()).unwrap();
    folder.profile().assert_ms(&["JS:*count down.js:1"], 400.0);
}

#[test]
fn a_library_with_no_file_left_keeps_its_static_functions_and_lines() {
    let cases = [
        ("unlink", "--build-id", Setup::Ordinary),
        ("memfd", "--build-id", Setup::OrdinaryRefused(1)),
        ("memfd", "--build-id=none", Setup::Ordinary),
    ];
    for (how, flag, setup) in cases {
        let library =
            program_with("plugins", &format!("gcc -shared -fPIC -Wl,{flag} -DPLUGIN=hidden"));
        let folder = Folder::new();
        let profile = folder.profile_of(setup, &[&program("vanishing"), how, &library]);
        profile.assert_ms(&["main", "run", "hidden", "burn"], 400.0);
        assert!(folder.softstep(&["report", "--by", "line"]).success().stdout.contains("burn.h:"));
    }
}

#[test]
fn one_whose_first_page_was_changed_stays_so_and_keeps_its_exported_names() {
    let library =
        program_with("plugins", "gcc -shared -fPIC -Wl,--build-id=0x5eed -DPLUGIN=hidden");
    let command = [&program("vanishing"), "hooked", &library];
    let profile = Folder::new().profile_of(Setup::Ordinary, &command);
    profile.assert_ms(&["main", "run"], 400.0);
    let leaves = profile.stacks.iter().filter_map(|(stack, _)| stack.last());
    let unnamed =
        std::collections::BTreeSet::from_iter(leaves.filter(|it| it.starts_with("plugin.so+")));
    assert!((1..=2).contains(&unnamed.len()), "{unnamed:?}");
}

#[test]
fn brief_programs_that_are_deleted_or_written_over_at_once_keep_their_names() {
    let folder = Folder::new();
    let mut script = String::new();
    for (index, flag) in ["0x01", "0x02", "none"].iter().enumerate() {
        let built = program_with("work", &format!("gcc -Wl,--build-id={flag}"));
        script += &format!("cp {built} a{index}; ./a{index} alpha:12 raise:9; rm a{index}; ");
        script += &format!("cp {built} b; ./b alpha:12; cp /bin/true b; ");
    }
    let profile = folder.profile_of(Setup::Ordinary, &["sh", "-c", &script]);
    let is_ours =
        |frame: &String| ["a0+", "a1+", "a2+", "b+"].iter().any(|it| frame.starts_with(it));
    assert_eq!(profile.ms_where(|stack| stack.iter().any(is_ours)), 0.0);
    assert!(profile.ms_under(&["main", "alpha"]) > 36.0);
}

#[test]
fn a_debug_file_that_arrives_after_the_recording_names_it() {
    let folder = Folder::new();
    let work = program_with("work", "gcc -Wl,--build-id=0xabcdef01");
    folder.run(&["objcopy", "--only-keep-debug", &work, "later"]).success();
    folder.run(&["strip", &work, "-o", "app"]).success();
    assert_eq!(folder.profile_of(Setup::Plain, &["./app", "alpha:300"]).ms_under(&["alpha"]), 0.0);

    fs::copy(&work, folder.path("app")).unwrap();
    folder.profile().assert_ms(&["main", "alpha", "burn"], 300.0);

    fs::remove_file(folder.path("app")).unwrap();
    folder.run(&["install", "-D", "later", "debug/.build-id/ab/cdef01.debug"]).success();
    let report = folder.run(&["env", "SOFTSTEP_DEBUG_DIRS=debug", SOFTSTEP, "report"]).success();
    assert!(report.stdout.contains("  alpha\n") && !report.stdout.contains("note:"), "{report:?}");
}

#[test]
fn a_jit_dump_names_code_by_what_was_there_at_the_time() {
    let folder = Folder::new();
    let profile = folder.profile_of(Setup::Ordinary, &[&program("jit_dump")]);
    profile.assert_ms(&["first"], 200.0);
    profile.assert_ms(&["second"], 400.0);
    assert!(folder.softstep(&["report", "--by", "line"]).success().stdout.contains("toy.js:42"));
}

/// The self time of each function, in milliseconds.
fn self_times(folder: &Folder, file: &str) -> std::collections::BTreeMap<String, f64> {
    let report = folder.softstep(&["report", file, "-n", "0"]).success().stdout;
    let rows = report.lines().filter_map(|row| {
        Some((row.rsplit_once("%  ")?.1.into(), row.split_whitespace().next()?.parse().ok()?))
    });
    rows.collect()
}

#[test]
fn statics_and_overloads_of_one_name_stay_apart_and_a_function_in_two_files_stays_one() {
    let folder = Folder::new();
    let head = format!(
        "#include \"{SOURCES}/programs/burn.h\"\n#define KEEP __attribute__((noinline))\n\
         #define SPIN(ms) FOR_CPU_MS(ms) for (volatile int i = 0; i < 2000000; i = i + 1);\n"
    );
    for (file, text) in [
        ("a.cc", "static KEEP void step() { SPIN(200) }\nvoid first() { step(); }\n"),
        ("b.cc", "static KEEP void step() { SPIN(400) }\nvoid second() { step(); }\n"),
        ("body.inc", "SPIN(200)\n"),
        (
            "main.cc",
            "KEEP void add(int) { SPIN(200) }\nKEEP void add(double) { SPIN(400) }\n\
             KEEP void split() {\nSPIN(200)\n#include \"body.inc\"\n}\n\
             void first(), second();\nint main() { first(); second(); add(1); add(1.0); split(); }\n",
        ),
    ] {
        folder.write(file, head.clone() + text);
    }
    folder.run(&["g++", "-O1", "-g", "a.cc", "b.cc", "main.cc", "-o", "app"]).success();
    folder.record(&[], &["./app"]).success();
    folder.softstep(&["export", "-o", "out.pb.gz"]).success();
    for file in ["out.softstep", "out.pb.gz"] {
        let times = self_times(&folder, file);
        for (name, ms) in [
            ("step (a.cc)", 200.0),
            ("step (b.cc)", 400.0),
            ("add(int)", 200.0),
            ("add(double)", 400.0),
            ("split", 400.0),
        ] {
            folder.overrun().assert_ms(
                &format!("{name} in {times:?}"),
                times.get(name).copied().unwrap_or(0.0),
                ms,
                10.0,
            );
        }
    }
    let lines = folder.softstep(&["report", "--by", "line"]).success().stdout;
    let has_line =
        |place| lines.lines().any(|row| row.contains("  split /") && row.ends_with(place));
    assert!(has_line("/body.inc:4") && has_line("/main.cc:7"), "{lines}");
}

#[test]
fn python_functions_of_one_name_in_two_modules_stay_apart() {
    need!(installed("python3"));
    let folder = folder_with_programs();
    for (file, ms) in [("mod_a.py", 200), ("mod_b.py", 600)] {
        folder.write(file, format!("from burning import burn\ndef run(): burn({ms})\n"));
    }
    folder
        .record(&[], &["python3", "-c", "import mod_a, mod_b; mod_a.run(); mod_b.run()"])
        .success();
    for (name, ms) in [("run (mod_a.py)", 200.0), ("run (mod_b.py)", 600.0)] {
        let own = Profile::filtered(&folder, "out.softstep", &["--function", name]);
        own.assert_ms(&[], ms);
    }
}

#[test]
fn a_library_that_is_known_by_two_paths_has_each_function_once() {
    let folder = Folder::new();
    let built = program_with("work", "gcc -g0 -Wl,--build-id");
    let script = format!("cp {built} one; cp {built} two; ./one alpha:200; ./two alpha:200");
    folder.record(&[], &["sh", "-c", &script]).success();
    let report = folder.softstep(&["report", "-n", "0"]).success().stdout;
    let rows = Vec::from_iter(report.lines().filter(|row| row.contains("  alpha")));
    assert!(matches!(rows[..], [row] if row.ends_with("  alpha")), "{report}");
}
